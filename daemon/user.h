/* What all of one user's connections hold together. Quotas and the send rate bind that. */
#pragma once

#include "daemon/config/rules.h"
#include "daemon/daemon.h"
#include "daemon/worker.h"

struct user {
	struct list link;
	uid_t uid;
	_Atomic uint64_t used[RULE_LIMITS]; /* a job may charge for a NIC's rings */
	uint64_t kept;                      /* places in the descriptor store */
	struct account account;
};

/* Counts one more connection. NULL if memory is short. */
struct user *user_get(struct daemon *daemon, uid_t uid);
void user_put(struct user *user);

/* After a reload: a wait that was earned at an old rate must not outlast it. */
void users_restart_pace(struct daemon *daemon);
