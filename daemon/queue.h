/* A queue's life: a ring, a driver's channel on it, and a worker that polls that. */
#pragma once

#include "common/cuda.h"
#include "daemon/tenant.h"
#include "daemon/worker.h"

/* The live part of a queue's record. */
struct queue_live {
	struct ring_saved ring;
	_Alignas(64) uint8_t channel[CHANNEL_SAVED_BYTES];
};

/* A driver's descriptor in the store. Queues of one tenant may share it. */
struct kept_fd {
	struct kept kept;
	unsigned references;
};

/* A ring's data area in GPU memory. */
struct gpu_data {
	uint64_t bytes; /* 0 once it is known that the data lies in the memfd */
	struct cuda_uuid uuid;
	int fd;
	struct memory memory;
	struct error why_not;
	struct error no_fallback; /* set if the host quota has no room for the data */
};

struct queue {
	struct task task;
	uint64_t id;
	uint64_t serial; /* of the request that made it */
	struct tenant *tenant;
	struct list link, tenant_link;
	struct rma *rma; /* NULL for a packet queue */
	struct device_slot *device;
	struct worker_slot *worker;
	uint32_t near_cpu;
	bool require_direct;
	bool has_url;
	bool has_address;
	bool with_other_users;        /* it asks for a fan-out that they may take too */
	struct gpudx_address address; /* the URL's: what policy judges */
	uint32_t source_port;         /* tx: that of the rx queue that it sends from, or 0 */
	char *refusal;                /* why a reload ended it */

	int memfd;
	void *memory;
	int bell, tenant_bell; /* the second is closed once it has been sent */
	bool opened, attached; /* the channel; the task */
	struct gpu_data gpu;
	struct error no_stage; /* set if the host quota has no room for the driver's stage */
	uint64_t charged_host, charged_gpu;

	struct record record;
	struct kept kept_ring, kept_bell;
	struct kept_fd *kept_fd;

	/* Only until it has started. */
	struct url *url;
	struct queue *from;
};

static inline struct ring *queue_ring(struct queue *q)
{
	return &q->task.channel.ring;
}

static inline enum direction queue_direction(const struct queue *q)
{
	return q->task.channel.ring.geometry.direction;
}

#define RMA_KIND 2U

/* RX, TX or RMA_KIND. A device may have all three, and keeps a total for each. */
static inline unsigned queue_kind(const struct queue *q)
{
	return q->rma ? RMA_KIND : queue_direction(q);
}

/* queue.c: on the control thread */

/* Checks the tenant's request, picks a device and a worker, and charges. `from` may be NULL. */
int queue_new(struct tenant *tenant, struct queue *from, struct queue **ret, struct error *error);

/* The same from a record, which it takes over; then it resumes and lists the queue. */
int queue_resume(struct tenant *tenant, uint64_t id, const Gpudx__State__Queue *facts,
		 struct record *record, struct error *error);

void queue_list(struct queue *q);

/* Brings a listed queue into line with its tenant's policy, which may end it. */
void queue_apply_policy(struct queue *q);

/* `code` is its task's `ended`. */
const char *queue_why_ended(const struct queue *q, int code);

/* Brings a listed queue's counters up to date. */
void queue_refresh(struct queue *q);

/* Takes it out of the daemon's list, as must be done before queue_stop(). */
void queue_unlist(struct queue *q);

/* After queue_stop(). Adds its counters to its tenant's and its device's. */
void queue_free(struct queue *q);

/* queue_memory.c */

/* On the control thread. Until a queue has started, it pays for each place that it may take. */
int queue_plan_memory(struct queue *q, const Gpudx__V1__OpenQueue *request, struct error *error);
void queue_charge_memory(struct queue *q);
void queue_refund_memory(struct queue *q);

/* In the thread pool. Call the second even if the first fails. */
int queue_map_gpu_data(struct queue *q, struct error *error);
void queue_drop_gpu_data(struct queue *q);

/* queue_run.c: these block, so they run in the thread pool, or before the loop does */

/* Call queue_stop() even if one of these two fails. */
int queue_start(struct queue *q, struct error *error);
int queue_restart(struct queue *q, const Gpudx__State__Queue *facts, struct error *error);

/* Stops the device, ends the tenant's waits with `code`, and unmaps. Follow it with a settling. */
void queue_stop(struct queue *q, int code);

/* Ends the waits on a ring that no queue has taken up. */
void queue_abandon(uint64_t id);
