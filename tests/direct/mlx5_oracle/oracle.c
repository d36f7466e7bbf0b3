/* <gpudx/detail/mlx5.h> against the unmodified libmlx5, which posts to the ConnectX model. */
#include <infiniband/mlx5dv.h>

#include <gpudx/detail/mlx5.h>

#include "tests/harness/check.h"
#include "tests/models/mlx5/connectx.h"

#define REQUESTS 70000 /* more than the index counts */
#define MOST_BATCH 24
#define DATA_BYTES 0x20000U
#define SCRATCH_BYTES (8U << GPUDX_MLX5_MAX_ENTRY_BITS)
#define ADDRESS 0x71e2d3c4b5a00000 /* the NIC's, with every byte in use */
#define DUMP_OPCODE 0x23           /* MLX5_OPCODE_DUMP in Linux's mlx5/device.h */

static struct rig {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_mr *regions[3]; /* local, remote and scratch */
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct mlx5dv_qp theirs;
	uint32_t register_offset;

	/* Ours has a ring, a record and a register of its own, and reads the same completions. */
	struct gpudx_raw_geometry g;
	struct gpudx_mlx5_sender sender;
	uint32_t record[2];
	uint64_t doorbell;
} rig;

static uint64_t seed;

static uint64_t draw(void)
{
	uint64_t x = seed += 0x9e3779b97f4a7c15;

	x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
	return x ^ x >> 31;
}

static uint64_t address_of(unsigned region)
{
	return ADDRESS + ((uint64_t)region << 56);
}

static void connect_to_itself(void)
{
	struct ibv_qp_attr a = { .qp_state = IBV_QPS_INIT,
				 .port_num = 1,
				 .qp_access_flags = CONNECTX_ANY_ACCESS,
				 .path_mtu = IBV_MTU_1024,
				 .dest_qp_num = rig.qp->qp_num,
				 .max_dest_rd_atomic = 16,
				 .max_rd_atomic = 16,
				 .timeout = 14,
				 .retry_cnt = 7,
				 .ah_attr = { .is_global = 1, .port_num = 1, .grh.hop_limit = 1 } };
	struct ibv_port_attr port;

	assert_int_equal(ibv_query_port(rig.context, 1, &port), 0);
	assert_int_equal(ibv_query_gid(rig.context, 1, 0, &a.ah_attr.grh.dgid), 0);
	a.ah_attr.dlid = port.lid;
	assert_int_equal(
		ibv_modify_qp(rig.qp, &a,
			      IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
		0);
	a.qp_state = IBV_QPS_RTR;
	assert_int_equal(ibv_modify_qp(rig.qp, &a,
				       IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU |
					       IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
					       IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER),
			 0);
	a.qp_state = IBV_QPS_RTS;
	assert_int_equal(ibv_modify_qp(rig.qp, &a,
				       IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
					       IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
					       IBV_QP_MAX_QP_RD_ATOMIC),
			 0);
}

static void mirror_the_queue(void)
{
	struct mlx5dv_cq cq = { 0 };
	struct mlx5dv_obj objects = { .qp = { rig.qp, &rig.theirs }, .cq = { rig.cq, &cq } };

	assert_int_equal(mlx5dv_init_obj(&objects, MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ), 0);
	assert_int_equal(rig.theirs.sq.stride, GPUDX_MLX5_ENTRY_BYTES);
	assert_int_equal(cq.cqe_size, GPUDX_MLX5_ENTRY_BYTES);
	rig.g = (struct gpudx_raw_geometry){
		.ring = calloc(rig.theirs.sq.wqe_cnt, GPUDX_MLX5_ENTRY_BYTES),
		.completions = cq.buf,
		.doorbell = &rig.doorbell,
		.record = rig.record,
		.scratch_address = address_of(2),
		.scratch_key = rig.regions[2]->lkey,
		.number = rig.qp->qp_num,
		.entry_bits = (uint8_t)__builtin_ctz(rig.theirs.sq.wqe_cnt),
		.completion_bits = (uint8_t)__builtin_ctz(cq.cqe_cnt),
	};
}

static int set_up(void **state)
{
	static _Alignas(4096) char memory[3][SCRATCH_BYTES];
	struct ibv_device **devices = ibv_get_device_list(NULL);

	(void)state;
	assert_non_null(devices);
	rig = (struct rig){ .context = ibv_open_device(devices[0]) };
	ibv_free_device_list(devices);
	assert_non_null(rig.context);
	rig.pd = ibv_alloc_pd(rig.context);
	for (unsigned i = 0; i < 3; i++) {
		rig.regions[i] = ibv_reg_mr_iova2(rig.pd, memory[i], sizeof(memory[i]),
						  address_of(i), CONNECTX_ANY_ACCESS);
		assert_non_null(rig.regions[i]);
	}
	rig.cq = ibv_create_cq(rig.context, 100, NULL, NULL, 0);
	assert_non_null(rig.cq);
	rig.qp = ibv_create_qp(rig.pd, &(struct ibv_qp_init_attr){ .send_cq = rig.cq,
								   .recv_cq = rig.cq,
								   .cap = { .max_send_wr = 64,
									    .max_send_sge = 1,
									    .max_inline_data = 8 },
								   .qp_type = IBV_QPT_RC });
	assert_non_null(rig.qp);
	connect_to_itself();
	mirror_the_queue();
	connectx_pause(true);
	return 0;
}

static int tear_down(void **state)
{
	(void)state;
	free(rig.g.ring);
	ibv_destroy_qp(rig.qp);
	ibv_destroy_cq(rig.cq);
	for (unsigned i = 0; i < 3; i++)
		ibv_dereg_mr(rig.regions[i]);
	ibv_dealloc_pd(rig.pd);
	return ibv_close_device(rig.context);
}

static struct gpudx_raw_request any_request(void)
{
	struct gpudx_raw_request r = { .op = draw() % 4,
				       .size = (uint32_t)(draw() % DATA_BYTES >> draw() % 20),
				       .local = address_of(0) + draw() % DATA_BYTES,
				       .remote = address_of(1) + draw() % DATA_BYTES,
				       .local_key = rig.regions[0]->lkey,
				       .remote_key = rig.regions[1]->rkey };

	if (r.op == GPUDX_RAW_WRITE_VALUE || r.op == GPUDX_RAW_ADD) {
		r.local = draw();
		r.size = r.op == GPUDX_RAW_ADD ? 8 : 1 + draw() % 8;
	}
	if (r.op == GPUDX_RAW_ADD)
		r.remote &= ~UINT64_C(7);
	return r;
}

/* The same request in libibverbs' terms. */
static void translate(const struct gpudx_raw_request *r, uint32_t index, struct ibv_send_wr *wr,
		      struct ibv_sge *sge)
{
	*sge = (struct ibv_sge){ r->local, r->size, r->local_key };
	*wr = (struct ibv_send_wr){ .wr_id = index,
				    .sg_list = sge,
				    .num_sge = 1,
				    .opcode = r->op == GPUDX_RAW_READ ? IBV_WR_RDMA_READ
								      : IBV_WR_RDMA_WRITE,
				    .wr.rdma = { r->remote, r->remote_key } };
	if (r->op == GPUDX_RAW_WRITE_VALUE) {
		sge->addr = (uintptr_t)&r->local;
		wr->send_flags = IBV_SEND_INLINE;
	} else if (r->op == GPUDX_RAW_ADD) {
		sge->addr = address_of(2) + UINT64_C(8) * (index % rig.theirs.sq.wqe_cnt);
		sge->lkey = rig.regions[2]->lkey;
		wr->opcode = IBV_WR_ATOMIC_FETCH_AND_ADD;
		wr->wr.atomic.remote_addr = r->remote;
		wr->wr.atomic.compare_add = r->local;
		wr->wr.atomic.rkey = r->remote_key;
	}
}

/* Both post the requests with one ring. The last is signalled, and some others. */
static void post_and_compare(const struct gpudx_raw_request *requests, unsigned count)
{
	struct ibv_send_wr wrs[MOST_BATCH], *bad;
	struct ibv_sge sges[MOST_BATCH];
	size_t offsets[MOST_BATCH];

	for (unsigned i = 0; i < count; i++) {
		bool is_signalled = i + 1 == count || draw() % 4 == 0, is_fenced = draw() % 8 == 0;

		translate(&requests[i], rig.sender.next, &wrs[i], &sges[i]);
		wrs[i].send_flags |=
			(is_signalled ? IBV_SEND_SIGNALED : 0) | (is_fenced ? IBV_SEND_FENCE : 0);
		wrs[i].next = i + 1 < count ? &wrs[i + 1] : NULL;
		/* libmlx5 leaves the bytes that a NIC ignores as they were. */
		offsets[i] = (size_t)(rig.sender.next % rig.theirs.sq.wqe_cnt) * 64;
		memset((char *)rig.theirs.sq.buf + offsets[i], 0, 64);
		gpudx_mlx5_push(&rig.g, &rig.sender, &requests[i],
				(is_signalled ? GPUDX_MLX5_SIGNAL : 0) |
					(is_fenced ? GPUDX_MLX5_FENCE : 0));
	}
	assert_int_equal(ibv_post_send(rig.qp, wrs, &bad), 0);
	gpudx_mlx5_ring(&rig.g, &rig.sender);

	for (unsigned i = 0; i < count; i++)
		assert_memory_equal(rig.g.ring + offsets[i], (char *)rig.theirs.sq.buf + offsets[i],
				    64);
	assert_memory_equal(rig.record, rig.theirs.dbrec, sizeof(rig.record));
	assert_memory_equal(&rig.doorbell, (char *)rig.theirs.bf.reg + rig.register_offset, 8);
	rig.register_offset ^= rig.theirs.bf.size;
}

/* Returns the first status that is not success, or else that. */
static enum ibv_wc_status reap_and_compare(void)
{
	struct gpudx_mlx5_progress *p = &rig.sender.progress;
	struct ibv_wc wc;

	assert_false(gpudx_mlx5_take(&rig.g, p));
	connectx_step();
	for (;;) {
		bool has_come = gpudx_mlx5_take(&rig.g, p);

		assert_int_equal(ibv_poll_cq(rig.cq, 1, &wc), has_come);
		if (!has_come)
			return IBV_WC_SUCCESS;
		assert_int_equal(p->has_failed, wc.status != IBV_WC_SUCCESS);
		assert_int_equal(p->finished, wc.wr_id + !p->has_failed);
		if (p->has_failed)
			return wc.status;
	}
}

static void run_requests(uint32_t total)
{
	while (rig.sender.next < total) {
		struct gpudx_raw_request requests[MOST_BATCH];
		unsigned count = 1 + draw() % MOST_BATCH;

		for (unsigned i = 0; i < count; i++)
			requests[i] = any_request();
		post_and_compare(requests, count);
		assert_int_equal(gpudx_mlx5_room(&rig.g, &rig.sender),
				 rig.theirs.sq.wqe_cnt - count);
		assert_int_equal(reap_and_compare(), IBV_WC_SUCCESS);
	}
}

static void requests_and_completions_match(void **state)
{
	(void)state;
	run_requests(REQUESTS);
}

static void fail_with(struct gpudx_raw_request bad, enum ibv_wc_status status, uint8_t syndrome)
{
	struct gpudx_raw_request requests[] = { any_request(), bad, any_request() };

	run_requests(1000);
	post_and_compare(requests, ARRAY_SIZE(requests));
	assert_int_equal(reap_and_compare(), status);
	assert_int_equal(rig.sender.progress.syndrome, syndrome);
	assert_int_equal(rig.sender.progress.finished, rig.sender.next - 2);
	/* The flush that follows must not hide the cause. */
	assert_false(gpudx_mlx5_take(&rig.g, &rig.sender.progress));
}

static void a_remote_error_matches(void **state)
{
	(void)state;
	fail_with((struct gpudx_raw_request){ GPUDX_RAW_WRITE, 8, address_of(0), address_of(1),
					      rig.regions[0]->lkey, 0xb1b2b3b4, 0 },
		  IBV_WC_REM_ACCESS_ERR, MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR);
}

static void a_local_error_matches(void **state)
{
	(void)state;
	fail_with((struct gpudx_raw_request){ GPUDX_RAW_WRITE, 0x31323334, address_of(0),
					      address_of(1), 0xd1d2d3d4, rig.regions[1]->rkey, 0 },
		  IBV_WC_LOC_PROT_ERR, MLX5_CQE_SYNDROME_LOCAL_PROT_ERR);
}

/* No verb makes these, so they are held against rdma-core's builders of segments. */
static void markers_and_bare_doorbells_match(void **state)
{
	(void)state;
	for (int i = 0; i < 2000; i++) {
		struct {
			struct mlx5_wqe_ctrl_seg control;
			struct mlx5_wqe_data_seg data;
			uint8_t rest[32];
		} theirs = { 0 };
		uint64_t ours[8], doorbell;
		struct gpudx_raw_geometry g = { .ring = (char *)ours,
						.doorbell = &doorbell,
						.scratch_address = draw(),
						.scratch_key = (uint32_t)draw(),
						.number = draw() % (1 << 24) };
		struct gpudx_mlx5_sender s = { .next = (uint32_t)draw() };
		bool is_dump = i % 2;

		mlx5dv_set_ctrl_seg(&theirs.control, (uint16_t)s.next,
				    is_dump ? DUMP_OPCODE : MLX5_OPCODE_NOP, 0, g.number,
				    MLX5_WQE_CTRL_CQ_UPDATE, 1 + is_dump, 0, 0);
		if (is_dump)
			mlx5dv_set_data_seg(&theirs.data, 1, g.scratch_key, g.scratch_address);
		gpudx_mlx5_push(&g, &s,
				&(struct gpudx_raw_request){ .op = is_dump ? GPUDX_MLX5_DUMP
									   : GPUDX_MLX5_NOP },
				GPUDX_MLX5_SIGNAL);
		assert_memory_equal(ours, &theirs, sizeof(ours));

		gpudx_mlx5_ring(&g, &s);
		mlx5dv_set_ctrl_seg(&theirs.control, (uint16_t)s.next, 0, 0, g.number, 0, 0, 0, 0);
		assert_memory_equal(&doorbell, &theirs, sizeof(doorbell));
		assert_int_equal(gpudx_mlx5_doorbell_index(doorbell), (uint16_t)s.next);
	}
}

int main(void)
{
	static const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(requests_and_completions_match, set_up, tear_down),
		cmocka_unit_test_setup_teardown(a_remote_error_matches, set_up, tear_down),
		cmocka_unit_test_setup_teardown(a_local_error_matches, set_up, tear_down),
		cmocka_unit_test(markers_and_bare_doorbells_match),
	};

	return cmocka_run_group_tests_name("mlx5 oracle", tests, NULL, NULL);
}
