/* The driver's bytes in addresses and keys, little-endian. docs/rma.md has them for other peers. */
#pragma once

#include <assert.h>
#include <endian.h>

#include "drivers/rma/rma.h"

#define ROCE_PORT 4791
#define PSN_MASK 0xffffffU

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
