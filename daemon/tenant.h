/*
 * A connection, and all that it holds. It has one request in hand at most: nothing more is read
 * from it until that one has its reply.
 */
#pragma once

#include "daemon/config/policy.h"
#include "daemon/daemon.h"
#include "daemon/log.h"
#include "proto/wire.h"

struct tenant;

/* The blocking part of a request. */
struct job {
	uv_work_t work;
	int (*run)(struct tenant *tenant);   /* in the thread pool; on failure it sets `error` */
	void (*done)(struct tenant *tenant); /* back on the control thread */
	uint64_t reloads;                    /* the daemon's reload_applied when it began */
	bool may_stall;                      /* on a peer */
	int result;
	struct error error;
	union {
		struct queue *queue;
		struct region *region;
		struct gpu *gpus;
		struct rma_call *rma_call;
	};
};

/* The live part of a tenant's record. */
struct tenant_live {
	uint64_t serial;           /* of the latest request */
	uint64_t in_hand;          /* the serial of one that may have been read and not answered */
	struct counters closed[2]; /* of its queues that are gone, by direction */
};

struct tenant {
	struct daemon *daemon;
	uint64_t id; /* 0 until it says hello */
	char name[65];
	struct ucred peer;
	uint64_t since;
	struct list connection_link, link;
	struct user *user;
	struct policy policy;

	struct list queues, regions;
	_Atomic uint64_t used[RULE_LIMITS]; /* its part of the user's */
	unsigned region_count;

	struct record record;
	struct kept kept_connection;
	struct tenant_live *live; /* in the record, or else `unrecorded` */
	struct tenant_live unrecorded;
	bool just_restored; /* no request has come since */

	int fd;
	uv_poll_t readable;
	Gpudx__V1__Request *request; /* the one in hand */
	uint64_t request_since;
	bool may_repeat; /* that request may be one that the last daemon carried out */
	struct job job;
	bool wants_sweep, is_sweeping;
	bool sent_fds;          /* with the latest reply */
	bool left_reply_unread; /* that one, when it was dropped */
	uv_timer_t linger;
	int dropped;            /* the errno value for its queues, once it is on its way out */
	struct tenant *evictor; /* gets its reply when this one is gone */
};

/* Takes over a connection, without serving it yet. On failure it closes `fd` and returns NULL. */
struct tenant *tenant_new(struct daemon *daemon, int fd);

/* Serves a new connection, or tells it why not. */
void tenant_accept(struct daemon *daemon, int fd);

/* Starts reading requests. */
void tenant_listen(struct tenant *tenant);

/* Works out its policy from the daemon's configuration. */
int tenant_resolve_policy(struct tenant *tenant, struct error *error);

/* Passes on the result of a policy check, and counts and logs a refusal. */
int tenant_judged(struct tenant *tenant, enum rule rule, int result, const struct error *error);

/* Checks a quota; and adds to what the tenant and its user hold, or takes from it. */
int tenant_may_take(struct tenant *tenant, enum rule rule, uint64_t more, struct error *error);
void tenant_charge(struct tenant *tenant, enum rule rule, int64_t amount);

/* The same for places in the descriptor store, beyond those of the connections themselves. */
int tenant_may_keep(struct tenant *tenant, unsigned more, struct error *error);
void tenant_charge_kept(struct tenant *tenant, int amount);

/* Each request gets exactly one of these, now or from a job's done(). `fds` may be NULL. */
void tenant_reply(struct tenant *tenant, Gpudx__V1__Reply *reply, const struct wire_fds *fds);
void tenant_reply_done(struct tenant *tenant);
void tenant_reply_error(struct tenant *tenant, const struct error *error);

/* After a crash: asks again for a request that the last daemon read and did not answer. */
void tenant_ask_again(struct tenant *tenant);

void tenant_start_job(struct tenant *tenant, int (*run)(struct tenant *),
		      void (*done)(struct tenant *));

/* Cuts off the peers of its RMA queues that have ended, as soon as it has no request in hand. */
void tenant_sweep(struct tenant *tenant);

/* Tells the tenant why, hangs up, and frees all that it holds. The freeing happens later. */
void tenant_drop(struct tenant *tenant, int code, const char *format, ...) PRINTF_LIKE(3, 4);

/* Whether `viewer` may see and evict `tenant`. */
static inline bool tenant_may_manage(const struct tenant *viewer, const struct tenant *tenant)
{
	return viewer->policy.administrator || viewer->peer.uid == tenant->peer.uid;
}

#define LOG_SUBJECT(tenant) (&(struct log_subject){ (tenant)->peer, (tenant)->id, (tenant)->name })
