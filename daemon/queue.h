/* A queue's life: a ring, a driver's channel on it, and a worker that polls that. */
#pragma once

#include "daemon/daemon.h"
#include "daemon/worker.h"
#include "proto/gpudx.pb-c.h"

struct queue {
	struct task task;
	uint64_t id; /* 0 until it is listed */
	struct tenant *tenant;
	struct list link, tenant_link;
	struct device_slot *device;
	struct worker_slot *worker;
	bool require_direct;

	int memfd;
	void *memory;
	int bell, tenant_bell; /* the second is closed once it has been sent */
	bool running;          /* the channel is open, and the worker has it */

	/* Only until it has started. */
	struct url *url;
	struct queue *from;
};

static inline struct ring *queue_ring(struct queue *q)
{
	return &q->task.channel.ring;
}

/* Checks a request, and picks a device and a worker. `from` may be NULL. */
int queue_new(struct daemon *daemon, const Gpudx__V1__OpenQueue *request, struct queue *from,
	      struct queue **ret, struct error *error);

/* In the thread pool. Call queue_stop() even if this fails. */
int queue_start(struct queue *q, uid_t user, struct error *error);

/* In the thread pool: stops the device, ends the tenant's waits with `code`, and unmaps. */
void queue_stop(struct queue *q, int code);

/* Brings the counters up to date. The queue must be listed. */
void queue_refresh(struct queue *q);

/* Takes it out of the daemon's list, as must be done before queue_stop(). */
void queue_unlist(struct queue *q);

/* After queue_stop(). Adds its counters to its device's. */
void queue_free(struct queue *q);
