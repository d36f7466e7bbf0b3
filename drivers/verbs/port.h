/* The RDMA port and the GID that a [device] section names, with a protection domain of its own. */
#pragma once

#include <infiniband/verbs.h>

#include "drivers/driver.h"

struct verbs_port {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_device_attr limits;
	struct ibv_port_attr link;
	struct ibv_gid_entry gid; /* with its index, and the port's number */
	uint16_t pkey_index;
	uint8_t traffic_class, service_level;
	unsigned more_access; /* that every registration asks for */
};

extern const struct driver_key verbs_port_keys[];

/* Looks the hardware up afresh: it may come, go or change its address under a running daemon. */
int verbs_port_open(const struct device *device, struct verbs_port *port, struct error *error);

/* For raw packets: the link may be down, and a port that is named needs no GID. */
int verbs_port_open_ethernet(const struct device *device, struct verbs_port *port,
			     struct error *error);

/* Takes a port that is zeroed or half open. */
void verbs_port_close(struct verbs_port *port);

static inline const char *verbs_port_name(const struct verbs_port *port)
{
	return ibv_get_device_name(port->context->device);
}

static inline bool verbs_port_is_roce(const struct verbs_port *port)
{
	return port->link.link_layer == IBV_LINK_LAYER_ETHERNET;
}
