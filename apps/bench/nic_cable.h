/*
 * The link of the cases that use DPDK. Its near port is the daemon's or a baseline's, in seat 1. It
 * is virtual, or with --nic a real one whose cable leads to a second port of this host.
 */
#pragma once

#include <pthread.h>
#include <sys/types.h>

#include "bench.h"
#include "nic_config.h"
#include "nic_dpdk/calls.h"

/* Set by cable_open(). */
extern const struct dpdk_calls *dpdk;

enum traffic {
	TRAFFIC_SMALL, /* a feed */
	TRAFFIC_LARGE,
	TRAFFIC_CALLS, /* the case itself uses the far port */
};

struct cable {
	bool is_dedicated;
	struct nic_device device;
	uint32_t mtu;
	in_addr_t address;
	char host[32];     /* "udp://ADDRESS" */
	struct feed *feed; /* NULL with TRAFFIC_CALLS */
	int old_namespace;

	pid_t daemon;
	char *old_socket;
	struct port *near, *far;
	pthread_t sender;
	bool is_stopping;
};

/* If it returns false, it has reported the case as skipped. */
bool cable_open(struct cable *cable, enum traffic traffic, bool is_dedicated);
void cable_close(struct cable *cable);

/* A run takes one of these two, then cable_connect() once the near port is in use, then
 * cable_stop(). */
void cable_start_daemon(struct cable *cable);
void cable_open_near(struct cable *cable);

/* A feed starts at packet `first`, with none allowed yet. */
void cable_connect(struct cable *cable, uint32_t first);
void cable_stop(struct cable *cable);

/* A queue for the feed. `*window` is how many packets it holds for certain. */
struct gpudx_queue *cable_open_queue(const struct cable *cable, struct gpudx_tenant *tenant,
				     const struct gpudx_queue_options *options, uint32_t *window);

/* What a row should say about the link. */
const char *cable_note(const struct cable *cable);
