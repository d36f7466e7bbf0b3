/*
 * An interface as the daemon holds it: the program, and an AF_XDP socket on each hardware queue.
 * A hardware queue carries every tenant's packets, so its frames are in memory that no tenant maps.
 */
#pragma once

#include <xdp/xsk.h>

#include "drivers/net/netif.h"
#include "drivers/net/sorter.h"
#include "drivers/xdp/program.h"

#define TX_FRAMES 1024U

/* From best to worst. */
enum xdp_mode {
	MODE_AUTO,
	MODE_ZERO_COPY,
	MODE_COPY,
	MODE_GENERIC,
};

struct hardware_queue {
	uint8_t *frames; /* TX_FRAMES to send from, then those to receive into */
	struct xsk_umem *umem;
	struct xsk_socket *socket;
	int fd;

	struct xsk_ring_prod fill;
	struct xsk_ring_cons rx;

	_Alignas(64) struct turn tx_turn;
	struct xsk_ring_prod tx;
	struct xsk_ring_cons completions;
	uint32_t spare_count;
	uint32_t spare[TX_FRAMES]; /* offsets in `frames` */
};

struct port {
	struct sorter sorter; /* its turn is for every fill and rx ring */
	unsigned references;
	unsigned iface;
	struct netif *netif;
	struct program program;
	enum xdp_mode mode;
	bool is_gone; /* the interface was removed; any thread reads it */
	uint32_t frame_bytes, rx_frames;
	uint32_t queue_count, tx_queue_count, senders;
	struct hardware_queue *queues;

	pthread_mutex_t counting;
	uint64_t nic_drops, nic_drops_at; /* under `counting` */
	uint64_t missed;                  /* what the kernel last said */
};

int port_open(const char *name, enum xdp_mode mode, uint32_t rx_frames, struct port **ret,
	      struct error *error);
struct port *port_get(struct port *port);
void port_put(struct port *port);

/* Looks whether the interface is still there, and sets `is_gone` if not. */
bool port_exists(struct port *port);

/* Frames that the NIC or the kernel had no room for, whoever they were meant for. */
uint64_t port_drops(struct port *port);
