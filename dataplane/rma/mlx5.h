/*
 * A back end on mlx5 send queues, with a *link* to each peer. Like the proxy it needs no C library,
 * so a worker and a DPA thread run the same code. Every pointer here is that processor's.
 *
 * Whatever the NIC reaches, a tenant with raw queues can reach too. So these structures lie outside
 * it, and completions are checked before they are believed.
 */
#pragma once

#include <gpudx/detail/mlx5.h>

#include "dataplane/rma/proxy.h"

#define MLX5_LINK_ENTRY_BITS 8     /* at most */
#define MLX5_LEAST_MESSAGE_BITS 24 /* so that any operation fits in a ring */

/* What the two ends write into each other's `heard`. */
enum mlx5_greeting {
	MLX5_HELLO = 1, /* the heartbeat */
	MLX5_GOODBYE,
};

/* What a WQE stands for. */
struct mlx5_work {
	rma_ticket ticket;
	uint32_t size;
	uint16_t windows[2]; /* the indices of those that an operation uses; they may be the same */
	bool is_operation, ends_operation;
};

struct mlx5_link {
	/* The owner fills these in, and zeroes the rest. */
	struct gpudx_raw_geometry geometry;
	uint32_t peer;
	uint32_t their_key;
	uint64_t their_word;
	const uint64_t *heard;
	bool is_watched; /* the peer is known to have connected; the owner may set it later */

	struct gpudx_mlx5_sender sender;
	uint32_t retired;
	enum rma_fault end; /* what operations now meet, or 0 */
	bool is_listed;
	struct mlx5_link *next_busy;
	uint32_t unsignalled_works;
	uint64_t bytes, unsignalled_bytes;
	uint64_t added_word; /* the place of the latest add, until the link is next idle */
	uint64_t quiet_ns, left_ns;
	struct mlx5_work works[1 << MLX5_LINK_ENTRY_BITS];
};

/* A window's `address` and `key` are the NIC's: local for an attachment, and otherwise remote. */
struct mlx5_backend {
	struct rma_backend calls;
	struct proxy *proxy;
	struct mlx5_link **links; /* by peer; NULL unless connected */
	uint32_t link_count;
	uint64_t timeout_ns;
	struct mlx5_link *busy; /* those with works */
};

/* Each processor defines these two. */

/* Tells the NIC of the entries before `sender.next`, and sets `sender.rung` to that. */
void mlx5_link_ring(struct mlx5_link *link);

/*
 * Once for each link, when `end` has been set: keeps the NIC from working on it. Unless `end` is
 * FAULT_GONE, the peer is lost, and this faults the queue.
 */
void mlx5_link_halt(struct mlx5_backend *b, struct mlx5_link *link);

/* The rest of `b` must be zeros. */
void mlx5_backend_start(struct mlx5_backend *b, struct proxy *proxy, struct mlx5_link **links,
			uint64_t timeout_ns);

/* How often to call mlx5_backend_watch(). */
uint64_t mlx5_backend_period(const struct mlx5_backend *b);

/* Sends heartbeats, and ends the links of peers that are silent or have left. */
void mlx5_backend_watch(struct mlx5_backend *b, uint64_t passed_ns);

/* Queues a greeting behind the link's operations, unless it has ended or is full. */
void mlx5_link_greet(struct mlx5_backend *b, struct mlx5_link *link, enum mlx5_greeting greeting);

/* Ends the link, if it has not ended, and fails its works. The owner may then free it. */
void mlx5_link_end(struct mlx5_backend *b, struct mlx5_link *link, enum rma_fault why);

/* What a completion's syndrome means, on any queue pair to the link's peer. */
enum rma_fault mlx5_link_fault(const struct mlx5_link *link, uint32_t syndrome);

/* A link with a work that uses the window, or NULL. */
struct mlx5_link *mlx5_backend_user(const struct mlx5_backend *b, const struct rma_window *w);

static inline bool mlx5_link_is_idle(const struct mlx5_link *link)
{
	return link->retired == link->sender.next;
}

static inline bool mlx5_link_has_left(const struct mlx5_link *link)
{
	return gpudx_sys_load64(link->heard) == MLX5_GOODBYE;
}
