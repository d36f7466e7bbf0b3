/*
 * An Ethernet interface that the kernel keeps while a driver sends past it. A thread follows the
 * kernel's links, routes and neighbours, and answers the workers, which never wait for it. It needs
 * CAP_NET_ADMIN to have the kernel look for a neighbour.
 */
#pragma once

#include "drivers/driver.h"
#include "drivers/net/envelope.h"

struct netif;

int netif_open(const char *name, struct netif **ret, struct error *error);
/* After its last hops_close(). Takes NULL. */
void netif_close(struct netif *netif);

/* Any thread may call these, and none makes a system call. */
unsigned netif_index(const struct netif *netif);
uint32_t netif_mtu(const struct netif *netif);
bool netif_is_up(const struct netif *netif);

/* A driver's status(), as the kernel has it. An interface that is gone has no link. */
struct device_status netif_status(const struct device *device);

/* How datagrams reach one address. */
struct hop {
	enum drop_cause refusal; /* the rest holds only if this is DROP_NONE */
	uint32_t max_payload;    /* more is DROP_TOO_LARGE: nothing is sent in fragments */
	struct envelope envelope;
};

/* One tx queue's hops, so that no tenant can push out another's. */
struct hops;

/*
 * Datagrams come from `local`: its port, and its address unless that is a wildcard or a group, in
 * which case the route chooses. A `ttl` below 1 means 64, or 1 to a group. Both calls may block.
 */
int hops_open(struct netif *netif, const struct gpudx_address *local, int ttl, struct hops **ret,
	      struct error *error);
void hops_close(struct hops *hops);

/*
 * On the queue's worker, after policy has allowed `peer`. The result lasts until the next call.
 * NULL means that the kernel is being asked: leave the packet in the ring and return POLL_BLOCKED.
 * A silent neighbour is given up after HOP_PATIENCE_MS. This host's own addresses are unreachable.
 */
const struct hop *hops_find(struct hops *hops, const struct gpudx_address *peer);

/* The same, but it asks nothing, and so leaves earlier results as they are. */
const struct hop *hops_known(struct hops *hops, const struct gpudx_address *peer);

#define HOP_PATIENCE_MS 100
/* For a queue's first packet: a new link often loses a request, and the next comes after 1 s. */
#define FIRST_HOP_PATIENCE_MS 1500
