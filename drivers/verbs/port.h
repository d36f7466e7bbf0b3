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
	unsigned more_access;     /* that every registration asks for */
	bool has_short_addresses; /* it is known to take only those that a process might have */
};

/* The devices of one vendor, for a driver that opens them in its own way. */
struct verbs_family {
	const char *name, *how; /* for errors */
	bool (*includes)(struct ibv_device *device);
	struct ibv_context *(*open)(struct ibv_device *device);
};

int verbs_check_name(const char *value, struct error *error);
int verbs_check_port(const char *value, struct error *error);
int verbs_check_byte(const char *value, struct error *error);
int verbs_check_service_level(const char *value, struct error *error);

/* The keys that opening a port reads. */
/* clang-format off */
#define VERBS_PORT_KEYS \
	{ "rdma_device", verbs_check_name }, \
	{ "rdma_port", verbs_check_port }, \
	{ "gid_index", verbs_check_byte }, \
	{ "pkey_index", verbs_check_byte }, \
	{ "traffic_class", verbs_check_byte }, \
	{ "service_level", verbs_check_service_level }
/* clang-format on */

extern const struct driver_key verbs_port_keys[];

/* Looks the hardware up afresh: it may come, go or change its address under a running daemon. */
int verbs_port_open(const struct device *device, struct verbs_port *port, struct error *error);
int verbs_port_open_among(const struct verbs_family *family, const struct device *device,
			  struct verbs_port *port, struct error *error);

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
