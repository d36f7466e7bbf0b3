/* The driver's bytes in addresses and keys, little-endian. docs/rma.md has them for other peers. */
#pragma once

#include <assert.h>
#include <endian.h>

#include "drivers/rma/rma.h"
#include "drivers/verbs/port.h"

#define ROCE_PORT 4791
#define PSN_MASK 0xffffffU
#define VERBS_RETRIES 6 /* Soft-RoCE takes 7 to mean for ever */
#define VERBS_HOP_LIMIT 64

/* The GID is the contact's `host` and nothing else, so it is the one that policy judged. */
struct verbs_contact {
	uint32_t qp_number;
	uint32_t psn; /* the first that this end sends */
	uint16_t lid;
	uint8_t gid_type; /* enum ibv_gid_type */
	uint8_t mtu;      /* enum ibv_mtu */
	uint8_t reads;    /* and atomics, that this end serves at a time */
	uint8_t flags;
	uint8_t reserved[2];
};

enum contact_flags {
	CONTACT_RELAYS = 1 << 0, /* it is a gpudxd: it takes the relay's messages */
};

struct verbs_key {
	uint64_t address;
	uint32_t rkey;
	uint32_t flags;
};

/* What the NIC does not do, the relay does. */
enum key_flags {
	KEY_COPIES = 1 << 0,      /* the NIC serves puts and gets */
	KEY_ADDS = 1 << 1,        /* the NIC serves adds */
	KEY_NEEDS_FLUSH = 1 << 2, /* the owner must flush puts before an add may cover them */
};

/* A message with immediate data asks its receiver to flush the NIC's writes to its GPU first. */

static_assert(sizeof(struct verbs_contact) == 16, "it is on the wire");
static_assert(sizeof(struct verbs_key) == 16, "it is on the wire");

/* QPs 0 and 1 manage the fabric, and the last stands for multicast. */
static inline bool verbs_is_connection(uint32_t qp_number)
{
	return qp_number >= 2 && qp_number < 0xffffff;
}

/* Fills in `host` and the start of `bytes`. */
int verbs_write_contact(const struct verbs_port *port, uint32_t qp_number, uint8_t reads,
			uint8_t flags, struct rma_contact *ret, struct error *error);

/* In the host's byte order. */
struct verbs_contact verbs_read_contact(const struct rma_contact *from);

/* Whether the port can connect to the peer's `theirs`. */
int verbs_check_contact(const struct verbs_port *port, const struct rma_peer *p,
			struct error *error);

uint8_t verbs_try_exponent(uint64_t timeout_ns);

struct ibv_ah_attr verbs_path(const struct verbs_port *port, const struct rma_peer *p);

/* Explains an errno value from connecting along that path. */
int verbs_cannot_connect(const struct verbs_port *port, const struct rma_peer *p, int code,
			 struct error *error);
