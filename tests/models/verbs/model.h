/*
 * Preloaded into gpudxd, this stands in for libibverbs with one Ethernet NIC, "model0", that has
 * raw packet queue pairs and behaves as mlx5's sources say. Its port is the interface that
 * GPUDX_VERBS_WIRE names, whose peer must offload nothing. A call that breaks a rule of the verbs
 * aborts the process, and so does anything left open at exit. GPU memory is that of
 * tests/models/cuda.
 *
 * GPUDX_VERBS_TRAITS holds words that make it another NIC:
 *   no-raw, no-capability, infiniband, no-gids, no-steering   a driver must refuse or survive
 *   no-sums, no-clock, no-counters, no-pacing, no-dma-buf     it must do without
 *   peermem      registers GPU memory by address
 *   lags         its writes reach a GPU only at a flush, which GPUs then say they need
 *   stops        a frame that is too long stops the queue pair
 *   wild-clock   its clock is not the host's
 *   faulty       a frame, in or out, that ends in "FATAL" kills the device, and in "FAULT" fails
 *
 * It writes what a test cannot see on the wire to standard error, after "verbs model: ".
 */
#pragma once

#include <infiniband/verbs.h>
#include <net/ethernet.h>
#include <stdio.h>

#include "common/list.h"
#include "common/util.h"

#define REQUIRE(condition)                                                                         \
	do {                                                                                       \
		if (!(condition)) {                                                                \
			fprintf(stderr, "verbs model: %s needs %s\n", __func__, #condition);       \
			abort();                                                                   \
		}                                                                                  \
	} while (0)

#define MOST_REQUESTS 32768
#define MOST_PARTS 2
#define MOST_FRAME 16384
#define NO_TAG (-1)

/* One lock covers everything. This holds it to the end of the block. */
#define LOCKED __attribute__((cleanup(model_unlock))) int locked_ = model_lock()
int model_lock(void);
void model_unlock(const int *unused);

bool has(const char *trait);
unsigned wire_index(void);

/* Zeroed, and counted until it is freed. */
void *object_new(size_t size);
void object_free(void *object);

struct context {
	struct verbs_context verbs;
	unsigned children, events_unacknowledged;
	bool is_dead;
};

static inline struct context *context_of(struct ibv_context *context)
{
	return CONTAINER_OF(context, struct context, verbs.context);
}

struct domain {
	struct ibv_pd verbs;
	unsigned queue_pairs;
	struct list regions;
};

struct completion {
	const struct queue_pair *qp;
	uint64_t id, stamp;
	uint64_t frees; /* a send's: how many of its queue pair's requests are then over */
	enum ibv_wc_status status;
	uint32_t size, flags;
};

struct request {
	uint64_t id;
	struct ibv_sge parts[MOST_PARTS];
	int part_count;
	unsigned flags;
};

/* Requests are posted, then done by the NIC, and their places are free once that is polled. */
struct work_queue {
	struct request *requests;
	uint32_t depth;
	uint64_t posted, done, freed;
};

struct queue_pair {
	struct ibv_qp verbs;
	struct work_queue sends, receives;
	bool has_failed; /* `verbs.state` does not know */
	unsigned flows;
	int socket;
	struct list link;
};

/* memory.c: copies as the NIC would, after checking the key, the bounds and the right. */
void memory_check(struct ibv_pd *pd, const struct ibv_sge *part, bool to_write);
void memory_write(struct ibv_pd *pd, const struct ibv_sge *part, const void *from, uint32_t size);
void memory_read(struct ibv_pd *pd, const struct ibv_sge *part, void *to);

/* completions.c */
struct ibv_cq_ex *cq_create(struct ibv_context *context, struct ibv_cq_init_attr_ex *shape);
int cq_arm(struct ibv_cq *verbs, int solicited_only);
void cq_attach(struct ibv_cq *verbs, int change);
void cq_push(struct ibv_cq *verbs, struct completion completion);
void cq_forget(struct ibv_cq *verbs, const struct queue_pair *qp);

/* queues.c */
int qp_post_send(struct ibv_qp *verbs, struct ibv_send_wr *first, struct ibv_send_wr **refused);
int qp_post_recv(struct ibv_qp *verbs, struct ibv_recv_wr *first, struct ibv_recv_wr **refused);
int qp_limit_rate(struct ibv_qp *verbs, struct ibv_qp_rate_limit_attr *limit);
void qp_receive(struct queue_pair *qp, const uint8_t *frame, uint32_t size);
void qp_send_some(const struct ibv_cq *cq);

/* flows.c */
struct ibv_flow *flow_create(struct ibv_qp *qp, struct ibv_flow_attr *rule);
int flow_destroy(struct ibv_flow *verbs);
struct ibv_counters *counters_create(struct ibv_context *context,
				     struct ibv_counters_init_attr *shape);
int counters_attach(struct ibv_counters *verbs, struct ibv_counter_attach_attr *point,
		    struct ibv_flow *flow);
int counters_read(struct ibv_counters *verbs, uint64_t *values, uint32_t count, uint32_t flags);
int counters_destroy(struct ibv_counters *verbs);

/* wire.c */
struct match {
	bool v4;
	uint8_t mac[ETH_ALEN], to[16], from[16]; /* an IPv4 address is in the first four */
	bool has_from;
	uint16_t port;
};

/* Returns a socket for the frames that match, which the kernel no longer gets. */
int wire_divert(const struct match *match, uint16_t id);
void wire_restore(uint16_t id);
/* As it would be on a cable: with its tag. 0 if none waits. */
uint32_t wire_read(int socket, uint8_t frame[MOST_FRAME], int *tag);
int wire_open_sender(void);

/* sums.c. Both leave alone what is not a whole UDP datagram. */
void sums_fill(uint8_t *frame, uint32_t size);
bool sums_are_good_v4(const uint8_t *frame, uint32_t size);

void device_die(struct ibv_context *context);
