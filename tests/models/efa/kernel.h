/* The driver's parts of the commands, after the kernel's efa-abi.h, which Debian has too old. */
#pragma once

#include "common/util.h"
#include "tests/models/efa/device.h"
#include "tests/models/uverbs/uverbs.h"

#define MOST_SEND_PARTS 2
#define MOST_RECEIVE_PARTS 3

struct context_reply {
	uint32_t mask, commands_with_data;
	uint16_t sub_cqs, max_inline;
	uint32_t ring_bytes;
	uint16_t batch, min_depth, max_inline_wide, reserved;
};

enum capability {
	CAN_READ = 1 << 0,
	CAN_LIMIT_RNR = 1 << 1,
	CAN_NOTIFY = 1 << 2,
	CAN_WRITE = 1 << 5,
	CAN_TAKE_UNSOLICITED = 1 << 6,
	CAN_USE_EXTERNAL_CQ = 1 << 7,
	CAN_USE_WIDE_IDS = 1 << 9,
};

struct device_reply {
	uint32_t mask, max_sends, max_receives;
	uint16_t max_send_parts, max_receive_parts;
	uint32_t max_rdma, capabilities;
};

/* For a domain, and for an address handle. */
struct number_reply {
	uint32_t mask;
	uint16_t number, reserved;
};

struct cq_request {
	uint32_t mask, entry_bytes;
	uint16_t sub_cqs;
	uint8_t has_channel : 1, wants_address : 1, has_wide_ids : 1, unknown : 5;
};

struct cq_reply {
	uint32_t has_doorbell, reserved_a;
	uint64_t ring_page, ring_bytes;
	uint16_t number, reserved_b;
	uint32_t doorbell_offset;
	uint64_t doorbell_page;
};

struct qp_request {
	uint32_t mask, receive_ring_bytes, ring_bytes, type;
	uint16_t takes_unsolicited : 1, has_wide_ids : 1, unknown : 14;
};

struct qp_reply {
	uint32_t mask, receive_doorbell_offset, doorbell_offset, ring_offset;
	uint64_t receive_ring_page, receive_ring_bytes, receive_doorbell_page, doorbell_page,
		ring_page;
	uint16_t send_sub_cq, receive_sub_cq;
};

#pragma GCC visibility push(hidden)

/* device.c */
const struct efa_model_traits *device_traits(void);
struct efa_model_pd *device_pd(const struct uverbs_object *pd);

/* queues.c */
int create_channel(struct uverbs_call *call);
int create_cq(struct uverbs_call *call);
int destroy_cq(struct uverbs_call *call);
int create_qp(struct uverbs_call *call);
int modify_qp(struct uverbs_call *call);
int query_qp(struct uverbs_call *call);

#pragma GCC visibility pop
