/* An EFA device with a context and a protection domain of its own, and its SRD queue pairs. */
#pragma once

#include "drivers/efa/library.h"
#include "drivers/verbs/port.h"

struct efa_port {
	struct verbs_port verbs;
	struct efa_library library;
	struct efa_device_info info;
};

struct efa_qp_wish {
	struct ibv_cq *cq;
	uint32_t sends, receives, inline_bytes;
	bool has_inline_writes;
};

struct efa_qp {
	struct ibv_qp *verbs; /* NULL for none */
	uint32_t key;         /* random: whoever sends to it must show this */
	struct efa_ring ring; /* of sends */
	struct efa_ring receives;
};

/* `name` may be NULL for the first that is active. It refuses a device that lacks RDMA. */
int efa_port_open(const struct device *device, const char *name, struct efa_port *port,
		  struct error *error);

/* Takes a port that is zeroed or half open. */
void efa_port_close(struct efa_port *port);

static inline const char *efa_port_name(const struct efa_port *port)
{
	return verbs_port_name(&port->verbs);
}

/* The greatest power of two up to `wanted` that the device allows, or 0. */
uint32_t efa_send_depth(const struct efa_port *port, uint32_t wanted, bool has_inline_writes);
uint32_t efa_receive_depth(const struct efa_port *port, uint32_t wanted);

/* It is ready to send and receive. */
int efa_qp_open(const struct efa_port *port, const struct efa_qp_wish *wish, struct efa_qp *ret,
		struct error *error);
void efa_qp_close(struct efa_qp *qp);

/* Takes NULL. */
void efa_cq_close(const struct efa_port *port, struct ibv_cq *cq);

/* The port may then send to that device, and accepts its RDMA. `ret_number` may be NULL. */
int efa_meet(const struct efa_port *port, const uint8_t gid[16], struct ibv_ah **ret,
	     uint16_t *ret_number, struct error *error);
