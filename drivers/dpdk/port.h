/*
 * An ethdev port, configured and started once. Its first hardware queues are shared: they carry
 * every tenant's packets, in memory that no tenant maps. The spare ones after them are set up but
 * stopped, so that a tenant's queue can take one while the port runs.
 */
#pragma once

#include <net/ethernet.h>
#include <pthread.h>
#include <rte_ethdev.h>

#include "drivers/driver.h"

#define MAX_SHARED_QUEUES 16
#define MAX_SPARE_QUEUES 16
#define NO_INLINE_FLAG "mlx5_fine_granularity_inline"

enum side {
	SIDE_TAP,        /* the kernel hears only what the daemon passes to a TAP */
	SIDE_BIFURCATED, /* the kernel keeps the NIC, and the port gets what flow rules name */
	SIDE_BESIDE,     /* a virtual port; the interface only lends its addresses and routes */
};

/* How an rx queue gets a hardware queue over its own ring. */
enum steering {
	STEERING_AUTO,      /* a spare one, if the port can set that up while it runs */
	STEERING_RESTART,   /* a spare one, by restarting the port */
	STEERING_DEDICATED, /* the only one, by restarting the port */
	STEERING_OFF,
};

/* What a hardware queue has in place of the shared pool. */
struct rx_plan {
	struct rte_eth_rxconf conf;
	struct rte_mempool *pool; /* NULL if `conf` names several */
	uint16_t descriptors;
};

struct port_spec {
	const char *devargs;
	const char *interface;
	bool has_tap;
	enum steering steering;
	uint32_t mtu;
	uint16_t queues, descriptors;
};

struct port {
	uint16_t id;
	char name[RTE_ETH_NAME_MAX_LEN];
	enum side side;
	enum steering steering;
	bool is_virtual;              /* a peer on this host may leave its checksums unfinished */
	struct rte_eth_dev_info info; /* as of the configured port */
	struct rte_eth_conf conf;     /* has the offloads that are on for every queue */
	struct rte_ether_addr mac;
	uint32_t mtu;
	int node; /* NUMA, or SOCKET_ID_ANY */
	struct rte_mempool *pool;

	/* By direction. Spare queues are numbered from `shared`. The kernel sends on the last
	 * shared one. */
	uint16_t shared[2], spare[2], descriptors[2], spare_descriptors[2];

	/* DPDK's control calls are not thread-safe: hold this for each, flow rules included. */
	pthread_mutex_t control;
	uint32_t spares_taken[2]; /* bits, under `control` */
	const struct rx_plan *rx_plans[MAX_SHARED_QUEUES + MAX_SPARE_QUEUES];
	bool is_lent; /* a tenant has the shared rx queue; only a restart changes this */

	bool is_gone; /* the device was removed; any thread reads it */
};

/* Both block. Open after eal_start(), and close even if that failed. */
int port_open(struct port *port, const struct port_spec *spec, struct error *error);
void port_close(struct port *port);

/* With `control`. Returns the number of a stopped hardware queue, or -1 if none is free. */
int port_take_spare(struct port *port, enum direction direction);
void port_return_spare(struct port *port, enum direction direction, uint16_t queue);

/*
 * With `control`. Gives a spare queue a plan and starts it, or with NULL stops it and gives it the
 * shared pool. If the port refuses a plan, it goes on without, or else is gone.
 */
int port_change_rx(struct port *port, uint16_t queue, const struct rx_plan *plan);

/* With `control`, and no bursts. Puts `rx_plans` into effect. */
int port_restart(struct port *port);

/*
 * Whether RSS spreads the frames that no rule names. It could then reach a tenant's queue: bnxt,
 * for one, adds each queue to the table as it starts.
 */
static inline bool port_spreads_unruled(const struct port *port)
{
	return port->shared[RX] > 1 && port->side != SIDE_BIFURCATED;
}

static inline void port_mark_gone(struct port *port)
{
	__atomic_store_n(&port->is_gone, true, __ATOMIC_RELAXED);
}

static inline bool port_is_gone(const struct port *port)
{
	return __atomic_load_n(&port->is_gone, __ATOMIC_RELAXED);
}
