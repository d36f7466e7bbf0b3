#include "daemon/user.h"

struct user *user_get(struct daemon *daemon, uid_t uid)
{
	struct user *user;

	list_for_each(struct user, known, &daemon->users, link) {
		if (known->uid == uid) {
			known->used[RULE_CONNECTIONS]++;
			return known;
		}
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
	if (--user->used[RULE_CONNECTIONS])
		return;
	list_remove(&user->link);
	free(user);
}
