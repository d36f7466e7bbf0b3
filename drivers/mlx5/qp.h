/* Completion queues and reliable connections, as DEVX objects. None has a receive queue. */
#pragma once

#include "drivers/mlx5/nic.h"
#include "drivers/verbs/wire.h"

/* Bytes of a umem. A ring starts at a multiple of 4 KiB. */
struct mlx5_spot {
	uint32_t umem;
	uint64_t offset;
};

struct mlx5_object {
	struct mlx5dv_devx_obj *devx; /* NULL for none */
	uint32_t number;
};

/* It ignores overruns, so nobody writes its record. */
struct mlx5_cq_options {
	struct mlx5_spot entries, record;
	uint8_t entry_bits;
};

struct mlx5_qp_options {
	struct mlx5_spot ring;
	struct mlx5_spot record; /* unused in a mode that has none */
	uint8_t entry_bits;
	uint32_t cq;

	/* Optional: a queue pair has a record and the common page, unless these say otherwise. */
	enum mlx5_dbr_mode send_dbr_mode;
	uint32_t uar_page;
};

/* The way to a peer, which all the queue pairs to it share. */
struct mlx5_route {
	struct verbs_contact ours, theirs;
	uint8_t gid[16], mac[6];
	uint8_t try_exponent;
};

int mlx5_cq_create(const struct mlx5_nic *nic, const struct mlx5_cq_options *options,
		   struct mlx5_object *ret, struct error *error);

/* Leaves it ready to connect. */
int mlx5_qp_create(const struct mlx5_nic *nic, const struct mlx5_qp_options *options,
		   struct mlx5_object *ret, struct error *error);

/* Checks the peer's address, and on RoCE finds its Ethernet address. */
int mlx5_route_find(const struct mlx5_nic *nic, const struct rma_peer *peer, uint64_t timeout_ns,
		    struct mlx5_route *ret, struct error *error);

int mlx5_qp_connect(const struct mlx5_nic *nic, const struct mlx5_object *qp,
		    const struct mlx5_route *route, uint32_t their_number, struct error *error);

/* From best to worst. */
enum mlx5_health {
	MLX5_IDLE,
	MLX5_BUSY, /* the device has requests that the peer has not acknowledged */
	MLX5_BROKEN,
};

/* Asks the firmware about a connected queue pair. */
enum mlx5_health mlx5_qp_health(const struct mlx5_object *qp);

/* Moves it to the error state: it sends and serves no more, and flushes its requests. */
void mlx5_qp_stop(const struct mlx5_object *qp);

void mlx5_object_destroy(struct mlx5_object *object);
