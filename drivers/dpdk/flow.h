/*
 * Flow rules, all of one shape: UDP to an address and port. Each call needs the port's `control`.
 */
#pragma once

#include "drivers/dpdk/port.h"

/* Where rules overlap, the first of these wins. */
enum flow_rank {
	FLOW_OWN,
	FLOW_SHARED,
};

/* Sends what matches to one hardware queue, or to several by RSS. Returns NULL with an error. */
struct rte_flow *flow_create(const struct port *port, const struct gpudx_address *to,
			     enum flow_rank rank, const uint16_t *queues, uint32_t count,
			     struct error *error);

/* Fails if the port's driver has no flow rules at all. The queue need not have started. */
int flow_check(const struct port *port, const struct gpudx_address *to, uint16_t queue,
	       struct error *error);

/* Takes NULL too, and leaves NULL. */
void flow_destroy(struct port *port, struct rte_flow **flow);
