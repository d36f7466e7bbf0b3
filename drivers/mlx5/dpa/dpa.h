/*
 * The daemon's side of a queue whose proxy runs on the DPA. The queue's own proxy and links are
 * then only copies of what the thread last said. Once the thread is lost, orders do nothing.
 */
#pragma once

#include "drivers/mlx5/dpa/mailbox.h"
#include "drivers/mlx5/dpa/process.h"
#include "drivers/mlx5/queue.h"

#define DPA_LINK_BYTES (sizeof(struct dpa_link) + NIC_PAGE) /* with room to align it */

struct dpa {
	struct dpa_process *process;
	struct dpa_names names;
	uint64_t thread; /* the address of its struct dpa_thread */
	struct dpa_mailbox *mailbox;
	struct registration mailbox_registration, header_registration;
	uint64_t turns, end_count; /* as last seen */
	uint64_t silent_ns;
	bool is_lost;
	struct mlx5_peer *parting; /* whose link dpa_wait() keeps a copy of */
};

/* supervise.c */

/* Sets `m->dpa` and the queue's `offload`, or says why the queue cannot have a DPA. */
int dpa_open(struct mlx5_queue *m, struct error *why);
void dpa_close(struct mlx5_queue *m);

/* Waits for the answer. Returns `otherwise` if the thread is lost. */
uint64_t dpa_order(struct mlx5_queue *m, const struct dpa_order *order, uint64_t otherwise);

int dpa_failed(const char *call, struct error *error);

/* links.c: what the driver does to a link or a window, when the thread has them */

int dpa_make_link(struct mlx5_queue *m, struct mlx5_peer *p, struct error *error);
void dpa_connect_link(struct mlx5_queue *m, const struct mlx5_peer *p);
void dpa_greet(struct mlx5_queue *m, const struct mlx5_link *link, enum mlx5_greeting greeting);
void dpa_end_link(struct mlx5_queue *m, const struct mlx5_link *link, enum rma_fault why);

/* These two enclose a connected link's last moments. The second ends it. */
void dpa_begin_parting(struct mlx5_queue *m, struct mlx5_peer *p);
void dpa_end_parting(struct mlx5_queue *m);
void dpa_wait(struct mlx5_queue *m);

/* Once its queue pair has gone. */
void dpa_free_link(struct mlx5_queue *m, struct mlx5_peer *p);

/* The window at that place becomes `w`, or free if that is NULL. */
void dpa_set_window(struct mlx5_queue *m, uint64_t place, const struct rma_window *w);
struct mlx5_link *dpa_find_user(struct mlx5_queue *m, const struct rma_window *w);
