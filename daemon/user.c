#include "daemon/user.h"

/* One who is ahead of their send rate is kept, or coming back would earn a new burst. */
static void forget_if_done(struct user *user)
{
	if (user->used[RULE_CONNECTIONS] ||
	    gpudx_dev_load64(&user->account.paid_until) > gpudx_now())
		return;
	list_remove(&user->link);
	free(user);
}

struct user *user_get(struct daemon *daemon, uid_t uid)
{
	struct user *user;

	list_for_each(struct user, known, &daemon->users, link) {
		if (known->uid == uid) {
			known->used[RULE_CONNECTIONS]++;
			return known;
		}
		forget_if_done(known);
	}
	user = aligned_alloc(_Alignof(struct user), sizeof(*user));
	if (!user)
		return NULL;
	*user = (struct user){ .uid = uid, .used[RULE_CONNECTIONS] = 1 };
	list_append(&daemon->users, &user->link);
	return user;
}

void user_put(struct user *user)
{
	user->used[RULE_CONNECTIONS]--;
	forget_if_done(user);
}

void users_restart_pace(struct daemon *daemon)
{
	list_for_each(struct user, user, &daemon->users, link)
		gpudx_dev_store64(&user->account.paid_until, 0);
}
