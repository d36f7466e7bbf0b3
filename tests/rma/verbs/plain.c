#include "tests/rma/verbs/plain.h"

#include <zlib.h>

#include "tests/harness/check.h"

#define GID_INDEX 1 /* Soft-RoCE's first for IPv4 */
#define FIRST_PSN 0xfffff0
#define READS 4
#define ALL_REMOTE (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)

static uint64_t get(const uint8_t *blob, size_t at, size_t size)
{
	uint64_t value = 0;

	while (size--)
		value = value << 8 | blob[at + size];
	return value;
}

static void put(uint8_t *blob, size_t at, size_t size, uint64_t value)
{
	for (size_t i = 0; i < size; i++)
		blob[at + i] = (uint8_t)(value >> 8 * i);
}

void plain_set(uint8_t blob[BLOB_BYTES], size_t at, size_t size, uint64_t value)
{
	put(blob, at, size, value);
	put(blob, 252, 4, crc32(0, blob, 252));
}

static void start_blob(uint8_t *blob, unsigned kind)
{
	static const uint8_t start[] = "GDXR\1\0\0\0verbs";

	memset(blob, 0, BLOB_BYTES);
	memcpy(blob, start, sizeof(start));
	plain_set(blob, 6, 2, kind);
}

static struct ibv_context *open_named(const char *name)
{
	struct ibv_device **all = ibv_get_device_list(NULL);
	struct ibv_context *context = NULL;

	for (struct ibv_device **d = all; d && *d; d++)
		if (strcmp(ibv_get_device_name(*d), name) == 0)
			context = ibv_open_device(*d);
	if (!context)
		failf("cannot open %s", name);
	ibv_free_device_list(all);
	return context;
}

void plain_open(struct plain *p, const char *device, size_t size)
{
	struct ibv_qp_init_attr shape = { .cap = { 4, 1, 1, 1, 0 }, .qp_type = IBV_QPT_RC };
	struct ibv_qp_attr start = { .qp_state = IBV_QPS_INIT,
				     .port_num = 1,
				     .qp_access_flags = ALL_REMOTE };
	static uint64_t secret = 0x5ec2e7;
	union ibv_gid gid;

	p->context = open_named(device);
	assert_non_null(p->bytes = calloc(1, size));
	assert_non_null(p->pd = ibv_alloc_pd(p->context));
	assert_non_null(
		p->mr = ibv_reg_mr(p->pd, p->bytes, size, ALL_REMOTE | IBV_ACCESS_LOCAL_WRITE));
	assert_non_null(p->cq = ibv_create_cq(p->context, 8, NULL, NULL, 0));
	shape.send_cq = shape.recv_cq = p->cq;
	assert_non_null(p->qp = ibv_create_qp(p->pd, &shape));
	assert_false(ibv_modify_qp(p->qp, &start,
				   IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
					   IBV_QP_ACCESS_FLAGS));
	assert_false(ibv_query_gid(p->context, 1, GID_INDEX, &gid));

	start_blob(p->address, 1);
	memcpy(p->address + 56, gid.raw, sizeof(gid.raw));
	plain_set(p->address, 32, 8, ++secret);
	plain_set(p->address, 52, 4, 4791);
	plain_set(p->address, 96, 4, p->qp->qp_num);
	plain_set(p->address, 100, 4, FIRST_PSN);
	plain_set(p->address, 106, 1, 2);
	plain_set(p->address, 107, 1, IBV_MTU_1024);
	plain_set(p->address, 108, 1, READS);
}

void plain_connect(struct plain *p, const uint8_t address[BLOB_BYTES])
{
	struct ibv_qp_attr a = {
		.qp_state = IBV_QPS_RTR,
		.path_mtu = (enum ibv_mtu)MIN(address[107], IBV_MTU_1024),
		.dest_qp_num = (uint32_t)get(address, 96, 4),
		.rq_psn = (uint32_t)get(address, 100, 4),
		.max_dest_rd_atomic = READS,
		.min_rnr_timer = 12,
		.ah_attr = { .is_global = 1,
			     .grh = { .sgid_index = GID_INDEX, .hop_limit = 1 },
			     .port_num = 1 },
		.sq_psn = FIRST_PSN,
		.timeout = 17,
		.retry_cnt = 6,
		.max_rd_atomic = MIN(address[108], READS),
	};

	assert_int_equal(get(address, 252, 4), crc32(0, address, 252));
	memcpy(p->their_address, address, BLOB_BYTES);
	memcpy(a.ah_attr.grh.dgid.raw, address + 56, 16);
	assert_false(ibv_modify_qp(p->qp, &a,
				   IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
					   IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
					   IBV_QP_MIN_RNR_TIMER));
	a.qp_state = IBV_QPS_RTS;
	assert_false(ibv_modify_qp(p->qp, &a,
				   IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT |
					   IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
					   IBV_QP_MAX_QP_RD_ATOMIC));
}

void plain_close(struct plain *p)
{
	assert_false(ibv_destroy_qp(p->qp) || ibv_destroy_cq(p->cq) || ibv_dereg_mr(p->mr) ||
		     ibv_dealloc_pd(p->pd) || ibv_close_device(p->context));
	free(p->bytes);
}

void plain_export(const struct plain *p, uint32_t rkey, uint8_t key[BLOB_BYTES])
{
	start_blob(key, 2);
	plain_set(key, 32, 8, get(p->address, 32, 8));
	plain_set(key, 40, 8, get(p->their_address, 32, 8));
	plain_set(key, 48, 8, p->mr->length);
	plain_set(key, 56, 4, 7);
	plain_set(key, 96, 8, (uintptr_t)p->bytes);
	plain_set(key, 104, 4, rkey);
	plain_set(key, 108, 4, 3);
}

struct plain_target plain_import(const uint8_t key[BLOB_BYTES])
{
	assert_true(get(key, 108, 4) & 1);
	return (struct plain_target){ get(key, 96, 8), (uint32_t)get(key, 104, 4) };
}

enum ibv_wc_status plain_do(struct plain *p, enum ibv_wr_opcode opcode, struct plain_target target,
			    uint64_t offset, uint32_t size)
{
	bool is_add = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
	struct ibv_sge part = { (uintptr_t)p->bytes, is_add ? 8 : size, p->mr->lkey };
	struct ibv_send_wr *refused, request = {
		.sg_list = &part, .num_sge = 1, .opcode = opcode, .send_flags = IBV_SEND_SIGNALED
	};
	struct ibv_wc completion;

	if (is_add) {
		request.wr.atomic.remote_addr = target.address + offset;
		request.wr.atomic.rkey = target.rkey;
		request.wr.atomic.compare_add = size;
	} else {
		request.wr.rdma.remote_addr = target.address + offset;
		request.wr.rdma.rkey = target.rkey;
	}
	assert_false(ibv_post_send(p->qp, &request, &refused));
	await(ibv_poll_cq(p->cq, 1, &completion) == 1);
	return completion.status;
}
