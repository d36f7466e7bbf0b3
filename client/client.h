/* The library's objects. */
#pragma once

#include <pthread.h>

#include <gpudx/detail/ring.h>
#include <gpudx/gpudx.h>

#include "client/gpu.h"
#include "common/list.h"
#include "common/url.h"
#include "proto/rpc.h"

struct gpudx_tenant {
	pthread_mutex_t rma_lock; /* over RMA queues' mappings; taken before the next */
	pthread_mutex_t rpc_lock;
	struct rpc rpc;
	pthread_t watcher;
	struct list link; /* among the process's */

	pthread_mutex_t lock; /* over the rest; never held while waiting */
	struct list queues, regions;
	int ended; /* the errno value with which the connection ended */
};

struct gpudx_queue {
	struct gpudx_descriptor ring; /* with host addresses; `data` is NULL if on the GPU */
	int bell;
	bool on_gpu;
	bool has_poller; /* gpudx_queue_fd() was called */
	bool orphaned;   /* the connection has ended */
	_Alignas(128) struct gpudx_claim claim;

	_Alignas(128) pthread_mutex_t sleep_lock;
	pthread_cond_t woken;
	bool has_sleeper;

	struct gpudx_tenant *tenant; /* a file's may be NULL */
	struct list link;
	struct file *file; /* or `opened` */
	Gpudx__V1__Reply *opened;
	/* To open it again. */
	Gpudx__V1__OpenQueue request;
	char url[URL_ROOM];
	uint64_t first_id, from_first_id;
	const char *data; /* "staged" or "direct" */
	char doorbell[8];
	size_t own_why; /* how much of `why` is the library's */
	char why[640];
	struct gpu_ring gpu;
	struct rma *rma; /* NULL for a packet queue */
};

struct gpudx_region {
	struct gpudx_tenant *tenant;
	struct list link;
	uint64_t id;
	size_t size, asked_size;
	void *data;
	bool on_gpu;
	struct gpu gpu;
	struct gpu_mapping mapping;

	/* Under the tenant's `rma_lock`. */
	struct list reaches; /* its entries in RMA queues' mappings */
	bool is_pinned;      /* host memory, for `gpu` */
};

/* This thread's latest failure. */
struct error *last_error(void);

/* Stores a wait's status as the latest failure, and returns it. */
int fail_with_status(int status);

/* The same, with what the queue knows about it, such as where a file is damaged. */
int queue_fail(struct gpudx_queue *q, int status);

/* rpc_call(), from any thread. */
int tenant_call(struct gpudx_tenant *tenant, Gpudx__V1__Request *request,
		Gpudx__V1__Reply__KindCase expected, Gpudx__V1__Reply **ret, struct wire_fds *fds);

/* Sends a request that names an id and cannot usefully fail. It leaves last_error() alone. */
void tenant_give_back(struct gpudx_tenant *tenant, Gpudx__V1__Request__KindCase kind, uint64_t id);

/* The `size` that a caller's struct starts with, if it is plausible. */
int given_size(const void *sized, const char *name);

/* Copies options. A shorter struct is an older header's; a longer may ask nothing new. */
int read_sized(void *to, size_t known, const void *given, const char *name);

/* Fills as much of the caller's struct as it has, with zeros past what we know. */
int write_sized(void *to, const void *from, size_t known, const char *name);
void fill_sized(void *to, size_t size, const void *from, size_t known);

/* Claims up to `max` slots for CPU code, on any queue, without waiting. */
struct gpudx_span queue_claim(struct gpudx_queue *q, unsigned max);

/* Asks for a byte on `bell` at the next progress. Returns false if that has come already. */
bool queue_arm(struct gpudx_queue *q);

/* Lets the GPU's kernels read the ring through `q->gpu.descriptor`, if they can't yet. */
int queue_pin(struct gpudx_queue *q, const struct gpu *gpu, struct error *error);

/* Ends every wait on the queue with the errno value, unless they have ended already. */
void queue_end(struct gpudx_queue *q, int code);

/* Gives a tx queue a second to send what it holds, even after gpudx_queue_stop(). */
void queue_drain(struct gpudx_queue *tx);

/* The same for the operations of an RMA queue. */
void rma_drain(struct gpudx_queue *q);

/* Takes the daemon's word on the path. `data` must last. */
void queue_note_path(struct gpudx_queue *q, const char *data, const char *doorbell,
		     const char *why);

/* Asks the daemon how the queue is doing. */
int queue_ask(struct gpudx_queue *q, Gpudx__V1__Reply **ret);

/* Fails for a queue of CPU code's. */
int queue_check_for_kernels(const struct gpudx_queue *q);

/* Fails for an RMA queue. */
int queue_check_packets(const struct gpudx_queue *q);

void regions_destroy(struct gpudx_tenant *tenant);
