/*
 * An RMA queue on a ConnectX. For each peer it has a *link*, on which the back end posts, and up to
 * 16 *lanes*: the raw queues, on which kernels do.
 */
#pragma once

#include <gpudx/rma.h>

#include "dataplane/rma/mlx5.h"
#include "drivers/mlx5/qp.h"

#define MOST_LANES 16
#define LANE_ENTRY_BITS 10 /* at most */
#define NIC_PAGE 4096

/* The driver's bytes in an address, little-endian. Those in a key are a struct verbs_key. */
struct mlx5_contact {
	struct verbs_contact link;
	uint64_t word; /* for greetings */
	uint32_t word_key;
	uint8_t lane_count;
	uint8_t posts_to_lanes;
	uint8_t reserved[2];
	uint32_t lanes[MOST_LANES];
};

static_assert(sizeof(struct mlx5_contact) == sizeof(((struct rma_contact *)0)->bytes),
	      "it is on the wire");

/* The part of a link that the NIC reaches, in pages of its own. */
struct link_memory {
	char ring[GPUDX_MLX5_ENTRY_BYTES << MLX5_LINK_ENTRY_BITS];
	char completions[GPUDX_MLX5_ENTRY_BYTES << MLX5_LINK_ENTRY_BITS];
	uint32_t record[16], cq_record[16];
	uint32_t idle_records[MOST_LANES][16]; /* of lanes that only serve */
	uint64_t heard;
};

/* A queue pair that is rung, with what is its alone. */
struct sender {
	struct mlx5_object qp, cq;
	struct mlx5_page *page;
};

struct lanes {
	uint32_t count;
	struct sender senders[MOST_LANES]; /* where only the peer posts, just their `qp` */
	void *registers[MOST_LANES];
	struct memory *memory; /* NULL where only the peer posts */
	struct mlx5dv_devx_umem *umem;
	struct raw_area areas[1 + MOST_LANES];
	struct raw_queue queues[MOST_LANES];
};

struct mlx5_peer {
	struct mlx5_link link;
	struct sender sender;
	struct link_memory *memory;
	struct mlx5dv_devx_umem *umem;
	struct registration heard;
	uint64_t word; /* where the peer's greetings go */
	uint32_t word_key;
	uint64_t dpa_memory; /* with a DPA, what holds its struct dpa_link */
	struct flexio_mkey *dpa_key;
	bool has_exported, is_parting;
	struct lanes lanes;
};

struct mlx5_queue {
	struct mlx5_backend backend;
	bool (*reap)(struct rma_backend *backend); /* its progress(), which ours wraps */
	struct rma_queue *q;
	struct mlx5_nic nic;
	struct dpa *dpa; /* NULL if a worker posts */
	void *scratch;   /* where all adds leave their results, which nobody reads */
	struct registration scratch_registration;
	bool has_host_lanes;
	uint64_t busy_at, watched_at;
	struct mlx5_link *links[GPUDX_RMA_MAX_PEERS];
};

static inline struct mlx5_peer *peer_of(const struct rma_queue *q, uint32_t peer)
{
	return q->peers[peer].state;
}

/* driver.c */

/* Adds to the queue's `why`. */
void queue_explain(struct rma_queue *q, const char *what, const char *cause);

/* For control calls: makes progress, and pauses if there was none. False after the deadline. */
bool queue_wait(struct mlx5_queue *m, uint64_t deadline);

/* mlx5_link_greet() and mlx5_link_end(), on whichever processor has the link. */
void queue_greet(struct mlx5_queue *m, struct mlx5_link *link, enum mlx5_greeting greeting);
void queue_end_link(struct mlx5_queue *m, struct mlx5_link *link, enum rma_fault why);

/* All but the pointers, for a send queue of that size. */
struct gpudx_raw_geometry queue_geometry(const struct mlx5_queue *m, uint32_t qp_number,
					 uint8_t entry_bits);

/* peers.c */

int peer_offer(struct rma_queue *q, uint32_t peer, struct error *error);
int peer_connect(struct rma_queue *q, uint32_t peer, struct error *error);
void peer_disconnect(struct rma_queue *q, uint32_t peer, bool is_polite);

/* Makes the CQ, and then the queue pair on a page of its own. It sets those two of `qp`. */
int sender_create(struct mlx5_nic *nic, const struct mlx5_cq_options *cq,
		  struct mlx5_qp_options *qp, struct sender *s, struct error *error);
void sender_destroy(struct mlx5_nic *nic, struct sender *s);

/* lanes.c */

extern const struct raw_driver lanes_driver;

int lanes_create(struct mlx5_queue *m, struct mlx5_peer *p, struct error *error);

/* Connects as many as both ends have, if either posts to them, and destroys the rest. */
int lanes_connect(struct mlx5_queue *m, struct lanes *lanes, const struct mlx5_route *route,
		  const struct mlx5_contact *theirs, struct error *error);

/* That of the worst. */
enum mlx5_health lanes_health(const struct lanes *lanes);

void lanes_stop(const struct lanes *lanes);

/* Destroys those past the first `count`. */
void lanes_keep(struct mlx5_queue *m, struct lanes *lanes, uint32_t count);
void lanes_free_memory(struct mlx5_queue *m, struct lanes *lanes);

/* windows.c */

/* Whether running kernels see what the NIC writes there, and in order. */
int check_gpu_memory(const struct memory *memory, struct error *error);

int window_attach(struct rma_queue *q, struct rma_window *w, struct error *error);
int window_export(struct rma_queue *q, struct rma_window *w, struct rma_key *key,
		  struct error *error);
int window_import(struct rma_queue *q, struct rma_window *w, const struct rma_key *key,
		  struct error *error);
void window_drop(struct rma_queue *q, struct rma_window *w);
