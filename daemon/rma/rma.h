/*
 * The daemon's side of an RMA queue. To its worker it is a tx task that also serves peers. Only its
 * tenant's jobs change it, one at a time, and between rma_pause() and rma_resume().
 */
#pragma once

#include <gpudx/rma.h>

#include "daemon/gpu.h"
#include "daemon/queue.h"
#include "daemon/region.h"
#include "daemon/rma/indices.h"
#include "daemon/rma/raw.h"
#include "drivers/rma/rma.h"

#define RMA_HANDLE_BYTES 256 /* that the host_memory quota counts */

/* The control plane's part of a window. */
struct handle {
	struct rma *rma;
	struct list link;      /* an attachment's in its region; an export's in its attachment */
	struct list peer_link; /* of an export or an import */
	struct list exports;
	struct region *region; /* of an attachment or an export */
	struct loan *loan;     /* of an export or an import that is mapped */
	bool is_raw;           /* its raw window is on */
	uint8_t generation;    /* outlasts the window */
};

/* Only the pages that are used take memory. */
struct rma_tables {
	struct rma_window windows[GPUDX_RMA_MAX_HANDLES];
	struct rma_grant grants[GPUDX_RMA_MAX_HANDLES];
	struct handle handles[GPUDX_RMA_MAX_HANDLES];
	struct rma_peer peers[GPUDX_RMA_MAX_PEERS];
	struct list peer_handles[GPUDX_RMA_MAX_PEERS];
	struct raw_use sets[GPUDX_RAW_SETS];
	uint64_t rung[GPUDX_RAW_QUEUES]; /* what the worker last passed on */
	uint16_t next_handle[GPUDX_RMA_MAX_HANDLES], next_peer[GPUDX_RMA_MAX_PEERS];
};

struct rma {
	struct rma_queue core;
	struct queue *queue;
	const struct rma_driver *driver;
	struct rma_cost cost;
	bool is_open; /* the driver has it */
	struct rma_tables *tables;
	struct indices handles, peers;

	/* Whoever has the task writes these; `code` comes last. */
	struct proxy_fault fault;
	struct gpudx_address fault_host;

	/* The tenant's struct gpudx_rma_state: for CPU code in the memfd, and for kernels. */
	uint64_t state_offset;
	struct cuda_uuid gpu_uuid;
	uint64_t gpu_state_bytes;
	int gpu_state_fd;
	struct memory gpu_state; /* mapped for raw queues, or the first loan */
	struct cuda_stream *stream;
	struct raw raw;
	struct policy policy; /* the tenant's when the job began, since a reload rewrites that */

	/* The control thread's. */
	bool is_changing; /* a job may be writing to the peers */
	uint32_t charged_peers, charged_handles;
	uint64_t charged_gpu;
	enum doorbell doorbell;
	char why[512];
};

/* admit.c: on the control thread */

/* Picks the device and lays out the queue's memory. Follow it with rma_free(). */
int rma_plan(struct queue *q, const Gpudx__V1__OpenQueue *request, struct error *error);
void rma_free(struct rma *rma);

int rma_judge_peer(const struct rma *rma, uint32_t peer, const struct gpudx_address *host,
		   struct error *error);

/* Its peers, and its raw queues. */
int rma_judge(const struct rma *rma, struct error *error);

/* Brings the tenant's account up to date, after a job. */
void rma_charge(struct rma *rma);

/* run.c: in the thread pool */

/* The queue's memory is mapped. Call rma_close() even if this fails. */
int rma_open(struct rma *rma, struct error *error);
void rma_close(struct rma *rma, bool is_polite);

/* Lets the daemon write the state that kernels use. */
int rma_reach_gpu_state(struct rma *rma, struct error *error);

/* Copies the path to where reports read it. After rma_open(), on the control thread. */
void rma_note_path(struct rma *rma);

/* The bytes of the header and the channels. */
uint64_t rma_shared_bytes(const struct rma *rma);

void rma_pause(struct rma *rma);
void rma_resume(struct rma *rma);

/* For a queue that has ended: a NIC or a mapping would go on serving its peers. */
void rma_cut_off(struct rma *rma);

/* At the daemon's exit, once the workers have stopped: a tenant would keep raw queues alive. */
void rma_leave(struct rma *rma);

/* These two fail with EAGAIN while operations are left. The queue is paused. */
int rma_settle(struct rma *rma, struct error *error);
int rma_recover(struct rma *rma, uint32_t *ret_peer, struct error *error);

/* peers.c and handles.c: the queue is paused, and the arguments have been checked */

int rma_offer(struct rma *rma, uint32_t *ret_peer, struct error *error);
int rma_connect(struct rma *rma, uint32_t peer, const struct rma_contact *theirs,
		struct error *error);
void rma_disconnect(struct rma *rma, uint32_t peer, bool is_polite);
void rma_disconnect_all(struct rma *rma, bool is_polite);

/* The region is mapped. */
int rma_attach(struct rma *rma, struct region *region, uint64_t size, struct rma_window **ret,
	       struct error *error);
int rma_export(struct rma *rma, const struct rma_window *attached, uint32_t peer, uint32_t rights,
	       struct rma_key *ret, struct error *error);
int rma_import(struct rma *rma, uint32_t peer, const struct rma_key *key, struct rma_window **ret,
	       struct error *error);
void rma_drop(struct handle *handle);

/* Drops its attachments, and pauses their queues for that. */
void rma_drop_region(struct region *region);

static inline bool raw_is_on(const struct rma *rma)
{
	return rma->core.doorbell == DOORBELL_GPU;
}

static inline struct handle *rma_handle(const struct rma *rma, const struct rma_window *w)
{
	return &rma->tables->handles[w - rma->tables->windows];
}

static inline struct rma_window *handle_window(const struct handle *h)
{
	return &h->rma->tables->windows[h - h->rma->tables->handles];
}

/* requests.c: on the control thread. Returns an error to be the reply, or sees to it. */
int rma_request(struct tenant *tenant, struct queue *q, struct error *error);
