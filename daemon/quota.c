/* Where a tenant meets its policy. */
#include <inttypes.h>

#include "daemon/tenant.h"
#include "daemon/user.h"

int tenant_resolve_policy(struct tenant *t, struct error *error)
{
	autofree gid_t *gids = NULL;
	socklen_t size = 0;

	/* The groups that it had when it connected. The first call only asks how many. */
	getsockopt(t->fd, SOL_SOCKET, SO_PEERGROUPS, &(gid_t){ 0 }, &size);
	gids = malloc(size + sizeof(*gids));
	if (!gids || getsockopt(t->fd, SOL_SOCKET, SO_PEERGROUPS, gids + 1, &size) < 0)
		return fail_errno(error, "the daemon cannot read this connection's groups");
	gids[0] = t->peer.gid;
	policy_resolve(t->daemon->config,
		       &(struct identity){ t->peer.uid, gids, 1 + size / sizeof(*gids) }, geteuid(),
		       &t->policy);
	return 0;
}

int tenant_judged(struct tenant *t, enum rule rule, int result, const struct error *error)
{
	if (result < 0) {
		t->daemon->stats.refusals[rule]++;
		log_limited(LOG_NOTICE, LOG_SUBJECT(t), "refused: %s", error->message);
	}
	return result;
}

int tenant_may_take(struct tenant *t, enum rule rule, uint64_t more, struct error *error)
{
	return tenant_judged(t, rule,
			     policy_check_quota(&t->policy, rule, t->user->used[rule], more, error),
			     error);
}

void tenant_charge(struct tenant *t, enum rule rule, int64_t amount)
{
	t->used[rule] += (uint64_t)amount;
	t->user->used[rule] += (uint64_t)amount;
}

int tenant_may_keep(struct tenant *t, unsigned more, struct error *error)
{
	uint64_t held = t->user->kept + 2 * t->user->used[RULE_CONNECTIONS];
	uint64_t most = fdstore_capacity() / 4;

	if (t->policy.administrator || !fdstore_enabled() || held + more <= most)
		return 0;
	return fail(error, EDQUOT,
		    "uid %u has its quarter of the daemon's descriptor store (%" PRIu64
		    " places: 2 a connection or region, 4 a queue): close some",
		    t->peer.uid, most);
}

void tenant_charge_kept(struct tenant *t, int amount)
{
	t->user->kept += (uint64_t)amount;
}
