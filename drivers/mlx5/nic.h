/*
 * A DEVX context on a ConnectX, with its protection domain: one for each queue. A tenant with raw
 * queues gets the context's descriptor, so nothing in it may be secret, or trusted.
 */
#pragma once

#include <infiniband/mlx5dv.h>

#include "drivers/verbs/memory.h"

/* The values of send_dbr_mode. */
enum mlx5_dbr_mode {
	MLX5_DBR_VALID,
	MLX5_NO_DBR_EXT, /* no doorbell record; a CPU or GPU rings */
	MLX5_NO_DBR_INT, /* no doorbell record; the DPA rings */
};

/* Sizes are powers of two, given as their exponents. */
struct mlx5_caps {
	bool has_mode[3]; /* by enum mlx5_dbr_mode */
	uint8_t entry_bits, completion_bits, message_bits;
	uint8_t sent_read_bits, served_read_bits; /* reads and atomics at a time */
	bool has_clock_formats;
	uint16_t least_udp_port;
};

/* A page of doorbell registers. */
struct mlx5_page {
	struct mlx5dv_devx_uar *uar;
	struct mlx5_page *next, *next_free;
};

struct mlx5_nic {
	struct verbs_port port;
	struct mlx5_caps caps;
	uint32_t pd_number, event_queue;
	struct mlx5_page *common_page; /* for what has none of its own */
	struct mlx5_page *pages, *free_pages;
	uint32_t page_count;
};

/* Refuses a device that lacks what the driver needs. */
int mlx5_nic_open(const struct device *device, struct mlx5_nic *nic, struct error *error);

/* Takes one that is zeroed or half open. */
void mlx5_nic_close(struct mlx5_nic *nic);

/* A page that nothing else uses, or else, when the queue can have no more, the common one. */
struct mlx5_page *mlx5_page_take(struct mlx5_nic *nic);
void mlx5_page_give_back(struct mlx5_nic *nic, struct mlx5_page *page);

/* Where in the page a queue pair of that mode is rung. */
void *mlx5_page_register(const struct mlx5_page *page, enum mlx5_dbr_mode mode);

/* Lets the device keep rings in host memory, or in a GPU's: by dma-buf, else by peermem. */
int mlx5_umem_register(const struct mlx5_nic *nic, const struct memory *memory,
		       struct mlx5dv_devx_umem **ret, struct error *error);

/* Explains a command that has failed with `code`, an errno value, and has left `answer`. */
int mlx5_refused(const struct mlx5_nic *nic, const char *what, int code, const uint8_t *answer,
		 struct error *error);
