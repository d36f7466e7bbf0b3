/*
 * A connection, and all that it holds. It has one request in hand at most: nothing more is read
 * from it until that one has its reply.
 */
#pragma once

#include "daemon/daemon.h"
#include "proto/wire.h"

struct tenant;

/* The blocking part of a request. */
struct job {
	uv_work_t work;
	int (*run)(struct tenant *tenant);   /* in the thread pool; on failure it sets `error` */
	void (*done)(struct tenant *tenant); /* back on the control thread */
	int result;
	struct error error;
	union {
		struct queue *queue;
		struct region *region;
		struct gpu *gpus;
	};
};

struct tenant {
	struct daemon *daemon;
	uint64_t id; /* 0 until it says hello */
	char name[65];
	struct ucred peer;
	uint64_t since;
	struct list connection_link, link;

	struct list queues, regions;
	struct usage usage;

	int fd;
	uv_poll_t readable;
	Gpudx__V1__Request *request; /* the one in hand */
	struct job job;
	int dropped;            /* the errno value for its queues, once it is on its way out */
	struct tenant *evictor; /* gets its reply when this one is gone */
};

/* Takes over a new connection. */
void tenant_accept(struct daemon *daemon, int fd);

/* Each request gets exactly one of these, now or from a job's done(). `fds` may be NULL. */
void tenant_reply(struct tenant *tenant, Gpudx__V1__Reply *reply, const struct wire_fds *fds);
void tenant_reply_done(struct tenant *tenant);
void tenant_reply_error(struct tenant *tenant, const struct error *error);

void tenant_start_job(struct tenant *tenant, int (*run)(struct tenant *),
		      void (*done)(struct tenant *));

/* Tells the tenant why, hangs up, and frees all that it holds. The freeing happens later. */
void tenant_drop(struct tenant *tenant, int code, const char *format, ...) PRINTF_LIKE(3, 4);

/* Whether `viewer` may see and evict `tenant`. */
bool tenant_may_manage(const struct tenant *viewer, const struct tenant *tenant);
