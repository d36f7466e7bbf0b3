/* Two ends on the EFA model, made through whichever libefa the program finds. */
#pragma once

#include <infiniband/efadv.h>
#include <setjmp.h>
#include <stdarg.h>

#include "common/util.h"
#include "tests/models/efa/device.h"

#include <cmocka.h>

#define RIG_BYTES (64 * KiB)
#define RIG_INLINE_WRITE 2
#define RIG_UNSOLICITED 1

/* The structures of rdma-core 65, since the headers here may be older. */
struct ring_attributes {
	uint64_t mask;
	uint8_t *bytes;
	uint32_t entry_bytes, depth, *doorbell, max_batch;
	uint16_t has_wide_ids, reserved;
};

struct end_options {
	uint32_t depth, max_inline;
	uint16_t flags;
	bool has_channel, has_external_cq;
};

struct end {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq, *receive_cq;
	struct ibv_qp *qp;
	struct ibv_qp_ex *post;
	struct ibv_ah *ah; /* for the other end */
	struct ibv_mr *mr;
	uint8_t *bytes, *external;
	uint32_t key;
};

struct rig {
	struct end near, far;
};

/* Whether libefa can show its rings, and write. */
bool is_new_libefa(void);

/* The model has no threads unless the traits say so. */
void rig_open(struct rig *rig, const char *traits, struct end_options options);
void rig_close(struct rig *rig);

struct ibv_ah *end_address(const struct end *end, const union ibv_gid *gid);
struct ring_attributes end_send_ring(const struct end *end);
struct ring_attributes end_completion_ring(const struct end *end);
void end_receive(const struct end *end, uint64_t id, size_t offset, uint32_t size);

/* Lets the model do all that it can, or a lot if that has no end. */
void settle(void);
struct ibv_wc next_completion(struct ibv_cq *cq);

static inline uint64_t next_random(uint64_t *state)
{
	uint64_t z = *state += 0x9e3779b97f4a7c15;

	z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
	z = (z ^ z >> 27) * 0x94d049bb133111eb;
	return z ^ z >> 31;
}
