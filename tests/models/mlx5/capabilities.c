/* What the firmware says of itself. */
#include "tests/models/mlx5/command.h"

#define OP_MOD FIELD(0x30, 16)
#define ANSWER(at, bits) FIELD(0x80 + (at), bits)

enum page {
	PAGE_GENERAL,
	PAGE_ATOMIC = 3,
	PAGE_ROCE,
	PAGE_GENERAL_2 = 0x20
};

unsigned log_most_ring(enum connectx_doorbell doorbell)
{
	if (uverbs_has("small-queues"))
		return doorbell == CONNECTX_RECORD ? 8 : 6;
	return MOST_LOG_RING;
}

bool has_doorbell(enum connectx_doorbell doorbell)
{
	return doorbell == CONNECTX_RECORD ||
	       (doorbell <= CONNECTX_INTERNAL && !uverbs_has("no-cap-2") &&
		!uverbs_has(doorbell == CONNECTX_INTERNAL ? "no-dbr-int" : "no-dbr-ext"));
}

static void put_general(uint8_t *out)
{
	field_put(out, ANSWER(0x20, 1), !uverbs_has("no-cap-2"));        /* hca_cap_2 */
	field_put(out, ANSWER(0x88, 8), log_most_ring(CONNECTX_RECORD)); /* log_max_qp_sz */
	field_put(out, ANSWER(0x9b, 5), 14);                             /* log_max_qp */
	field_put(out, ANSWER(0xc8, 8), LOG_MOST_CQ);                    /* log_max_cq_sz */
	field_put(out, ANSWER(0xdb, 5), 14);                             /* log_max_cq */
	field_put(out, ANSWER(0x14a, 6), LOG_MOST_READS);                /* log_max_ra_req_qp */
	field_put(out, ANSWER(0x15a, 6), LOG_MOST_READS);                /* log_max_ra_res_qp */
	field_put(out, ANSWER(0x1b6, 2), is_roce());                     /* port_type */
	field_put(out, ANSWER(0x1b8, 8), 1);                             /* num_ports */
	field_put(out, ANSWER(0x1c3, 5), LOG_MOST_MESSAGE);              /* log_max_msg */
	field_put(out, ANSWER(0x1fc, 4), 1);                             /* cqe_version */
	field_put(out, ANSWER(0x21d, 1), is_roce());                     /* roce */
	field_put(out, ANSWER(0x21e, 1), !uverbs_has("no-atomics"));     /* atomic */
	field_put(out, ANSWER(0x220, 1), !uverbs_has("no-cq-oi"));       /* cq_oi */
	field_put(out, ANSWER(0x23f, 1), 1);                             /* rc */
	field_put(out, ANSWER(0x240, 1), 1);                             /* uar_4k */
	field_put(out, ANSWER(0x258, 8), 12);                            /* log_pg_sz */
	field_put(out, ANSWER(0x260, 1), 1);                             /* bf */
	field_put(out, ANSWER(0x26b, 5), 9);                             /* log_bf_reg_size */
	field_put(out, ANSWER(0x290, 16), MOST_WQE_BYTES);               /* max_wqe_sz_sq */
	field_put(out, ANSWER(0x440, 2), 2); /* sq_ts_format: either clock */
}

bool query_capabilities(struct command *command)
{
	uint64_t page = take(command, OP_MOD) >> 1;
	uint8_t *out = command->out;

	if (!is_all_taken(command))
		return false;
	if (page == PAGE_GENERAL) {
		put_general(out);
	} else if (page == PAGE_GENERAL_2 && !uverbs_has("no-cap-2")) {
		field_put(out, ANSWER(0x2e0, 1), has_doorbell(CONNECTX_INTERNAL));
		field_put(out, ANSWER(0x2e1, 1), has_doorbell(CONNECTX_NO_RECORD));
		/* log_max_send_dbr_less_qp_sq */
		field_put(out, ANSWER(0x2e3, 5), log_most_ring(CONNECTX_NO_RECORD));
	} else if (page == PAGE_ATOMIC && !uverbs_has("no-atomics")) {
		field_put(out, ANSWER(0x40, 2), 1);  /* atomic_req_8B_endianness_mode: the host's */
		field_put(out, ANSWER(0x46, 1), 1);  /* and it is supported */
		field_put(out, ANSWER(0x90, 16), 3); /* atomic_operations: swap and add */
		field_put(out, ANSWER(0xb0, 16), 8); /* atomic_size_qp */
	} else if (page == PAGE_ROCE && is_roce()) {
		field_put(out, ANSWER(0x4, 1), 1);        /* sw_r_roce_src_udp_port */
		field_put(out, ANSWER(0x1e, 2), 2);       /* qp_ts_format: either clock */
		field_put(out, ANSWER(0xc0, 16), 0xffff); /* r_roce_max_src_udp_port */
		field_put(out, ANSWER(0xd0, 16), 0xc000); /* r_roce_min_src_udp_port */
	} else {
		return refuse(command, BAD_PARAM, "it has no page %#x", (unsigned)page);
	}
	return true;
}

bool query_roce_address(struct command *command)
{
	unsigned device = command->context->device,
		 index = (unsigned)take(command, FIELD(0x40, 16));
	struct ib_uverbs_gid_entry entry;

	take(command, FIELD(0x5c, 4)); /* vhca_port_num */
	if (!is_all_taken(command))
		return false;
	if (!is_roce() || !uverbs_gid(device, index, &entry))
		return refuse(command, BAD_PARAM, "there is no RoCE address %u", index);
	memcpy(command->out + 0x10, entry.gid, sizeof(entry.gid));
	uverbs_mac(device, command->out + ANSWER(0x90, 48).at / 8);
	field_put(command->out, ANSWER(0xd4, 4), entry.gid[0] != 0); /* roce_l3_type: IPv6 */
	field_put(command->out, ANSWER(0xd8, 8),                     /* roce_version */
		  entry.gid_type == IB_UVERBS_GID_TYPE_ROCE_V2 ? 2 : 0);
	return true;
}
