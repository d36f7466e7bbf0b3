/* The unmodified libefa on the model: what works, and each status that a device would report. */
#include <endian.h>
#include <poll.h>
#include <string.h>

#include "tests/direct/efa_model/rig.h"

#define ROUND 48
#define CELL 512
#define MAIL (RIG_BYTES / 2)
#define HIGH_ID UINT64_C(0xfedcba9876540000)

enum kind {
	SEND,
	SEND_INLINE,
	READ,
	WRITE,
	WRITE_INLINE
};

struct request {
	enum kind kind;
	uint64_t id;
	uint8_t *local, *remote;
	uint32_t size, local_key, remote_key, qp, queue_key;
	struct ibv_ah *ah;
	bool has_immediate; /* the id's low half */
};

static struct request usual(const struct rig *rig, enum kind kind)
{
	return (struct request){ .kind = kind,
				 .id = HIGH_ID,
				 .local = rig->near.bytes,
				 .remote = rig->far.bytes,
				 .size = 16,
				 .local_key = rig->near.mr->lkey,
				 .remote_key = rig->far.mr->rkey,
				 .qp = rig->far.qp->qp_num,
				 .queue_key = rig->far.key,
				 .ah = rig->near.ah };
}

static void post(const struct rig *rig, struct request r)
{
	struct ibv_qp_ex *qp = rig->near.post;
	uint32_t half = r.size / 2, immediate = htobe32((uint32_t)r.id);
	struct ibv_sge halves[] = { { (uintptr_t)r.local, half, r.local_key },
				    { (uintptr_t)r.local + half, r.size - half, r.local_key } };

	ibv_wr_start(qp);
	qp->wr_id = r.id;
	if (r.kind == READ)
		ibv_wr_rdma_read(qp, r.remote_key, (uintptr_t)r.remote);
	else if (r.kind >= WRITE && r.has_immediate)
		ibv_wr_rdma_write_imm(qp, r.remote_key, (uintptr_t)r.remote, immediate);
	else if (r.kind >= WRITE)
		ibv_wr_rdma_write(qp, r.remote_key, (uintptr_t)r.remote);
	else if (r.has_immediate)
		ibv_wr_send_imm(qp, immediate);
	else
		ibv_wr_send(qp);
	if (r.kind == SEND_INLINE || r.kind == WRITE_INLINE)
		ibv_wr_set_inline_data(qp, r.local, r.size);
	else if (r.kind == SEND)
		ibv_wr_set_sge_list(qp, 2, halves);
	else
		ibv_wr_set_sge(qp, r.local_key, (uintptr_t)r.local, r.size);
	ibv_wr_set_ud_addr(qp, r.ah, r.qp, r.queue_key);
	assert_int_equal(ibv_wr_complete(qp), 0);
}

static unsigned status_of(const struct rig *rig, struct request r)
{
	post(rig, r);
	settle();

	struct ibv_wc completion = next_completion(rig->near.cq);
	assert_true(completion.wr_id == r.id);
	assert_true((completion.status == IBV_WC_SUCCESS) == (completion.vendor_err == 0));
	return completion.vendor_err;
}

static void check_mail(const struct rig *rig, const struct request *requests, unsigned count)
{
	struct efadv_ah_attr sender;

	assert_int_equal(efadv_query_ah(rig->far.ah, &sender, sizeof(sender)), 0);
	while (count--) {
		struct ibv_wc got = next_completion(rig->far.receive_cq);
		const struct request *sent = &requests[be32toh(got.imm_data) & 0xffff];

		assert_int_equal(got.status, IBV_WC_SUCCESS);
		assert_int_equal(got.byte_len, sent->size);
		assert_int_equal(got.src_qp, rig->near.qp->qp_num);
		assert_int_equal(got.slid, sender.ahn);
		assert_memory_equal(rig->far.bytes + got.wr_id, sent->local, sent->size);
	}
}

/* Returns how many completions were out of order. */
static unsigned run_round(const struct rig *rig, struct end_options options, uint64_t *random)
{
	enum kind last = !is_new_libefa() ? READ : options.flags ? WRITE_INLINE : WRITE;
	static uint8_t near[MAIL], far[MAIL];
	struct request requests[ROUND];
	unsigned sends = 0, late = 0;
	uint64_t seen = 0;

	for (size_t i = 0; i < MAIL; i++) {
		uint64_t bits = next_random(random);

		rig->near.bytes[i] = near[i] = (uint8_t)bits;
		rig->far.bytes[i] = far[i] = (uint8_t)(bits >> 8);
	}
	for (size_t i = 0; i < ROUND; i++) {
		struct request *r = &requests[i];
		size_t local = i * CELL + i % 7, remote = i * CELL + i % 8;

		*r = usual(rig, next_random(random) % (last + 1));
		bool is_inline = r->kind == SEND_INLINE || r->kind == WRITE_INLINE;
		r->id += i;
		r->local += local;
		r->remote += remote;
		r->size = next_random(random) % (is_inline ? options.max_inline + 1 : CELL - 8);
		r->has_immediate = r->kind < READ;
		if (r->kind < READ)
			end_receive(&rig->far, MAIL + i * CELL, MAIL + i * CELL, CELL);
		else if (r->kind == READ)
			memcpy(near + local, far + remote, r->size);
		else
			memcpy(far + remote, near + local, r->size);
		sends += r->kind < READ;
		post(rig, *r);
	}
	settle();
	for (unsigned i = 0; i < ROUND; i++) {
		struct ibv_wc done = next_completion(rig->near.cq);

		assert_int_equal(done.status, IBV_WC_SUCCESS);
		assert_true(done.wr_id - HIGH_ID < ROUND);
		seen |= UINT64_C(1) << (done.wr_id - HIGH_ID);
		late += done.wr_id != HIGH_ID + i;
	}
	assert_true(seen == (UINT64_C(1) << ROUND) - 1);
	assert_memory_equal(rig->near.bytes, near, MAIL);
	assert_memory_equal(rig->far.bytes, far, MAIL);
	check_mail(rig, requests, sends);
	return late;
}

static unsigned run_traffic(const char *traits, struct end_options options)
{
	uint64_t random = 1;
	unsigned late = 0;
	struct rig rig;

	rig_open(&rig, traits, options);
	for (unsigned i = 0; i < 12; i++)
		late += run_round(&rig, options, &random);
	assert_int_equal(efa_model_counts(efa_model_of_devices()).overtaken > 0, late > 0);
	rig_close(&rig);
	return late;
}

static void traffic_arrives_out_of_order(void **state)
{
	struct end_options narrow = { .max_inline = 24 };

	(void)state;
	assert_true(run_traffic("", narrow) > 0);
	assert_true(run_traffic("v1 seed=2", narrow) > 0);
	assert_true(run_traffic("odd sub_cqs=2 cq_doorbell=0", narrow) > 0);
	assert_int_equal(run_traffic("reorder=0", narrow), 0);
	if (!is_new_libefa())
		return;
	run_traffic("", (struct end_options){ .max_inline = 80, .flags = RIG_INLINE_WRITE });
	run_traffic("odd wide_ids=0", (struct end_options){ .max_inline = 56,
							    .flags = RIG_INLINE_WRITE,
							    .has_external_cq = true });
}

#define EXPECT(status, kind, change)                                                               \
	do {                                                                                       \
		struct request r = usual(&rig, kind);                                              \
		change;                                                                            \
		assert_int_equal(status_of(&rig, r), status);                                      \
	} while (0)

static void keys_and_bounds_hold(void **state)
{
	struct rig rig;

	(void)state;
	rig_open(&rig, "max_rdma=1000", (struct end_options){ 0 });

	struct ibv_mr *near = ibv_reg_mr(rig.near.pd, rig.near.bytes, RIG_BYTES, 0);
	struct ibv_mr *far = ibv_reg_mr(rig.far.pd, rig.far.bytes, 64, IBV_ACCESS_LOCAL_WRITE);
	uint32_t stale = far->rkey;

	memset(rig.near.bytes, 1, RIG_BYTES);
	for (enum kind kind = READ; kind <= (is_new_libefa() ? WRITE : READ); kind++) {
		EXPECT(5, kind, r.local_key ^= 0x10000);
		EXPECT(5, kind, (r.local_key = rig.far.mr->lkey, r.local = rig.far.bytes));
		EXPECT(5, kind, r.local += RIG_BYTES - 15);
		EXPECT(6, kind, r.size = 1001);
		EXPECT(7, kind, r.remote_key ^= 0x1000000);
		EXPECT(7, kind, (r.remote_key = rig.near.mr->rkey, r.remote = rig.near.bytes));
		EXPECT(7, kind, r.remote += RIG_BYTES - 15);
		EXPECT(7, kind, r.remote--);
		EXPECT(7, kind, r.remote_key = far->rkey);
	}
	EXPECT(5, READ, r.local_key = near->lkey);
	EXPECT(6, SEND, r.size = 4097);
	for (size_t i = 0; i < RIG_BYTES; i++)
		assert_true(rig.near.bytes[i] == 1 && rig.far.bytes[i] == 0);

	assert_int_equal(ibv_dereg_mr(near), 0);
	assert_int_equal(ibv_dereg_mr(far), 0);
	EXPECT(7, READ, r.remote_key = stale);
	EXPECT(0, READ, (r.remote += RIG_BYTES - 1000, r.size = 1000));
	assert_null(ibv_reg_mr(rig.far.pd, rig.far.bytes, 64,
			       IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_ATOMIC));
	rig_close(&rig);
}

static void move_to_error(const struct end *end)
{
	struct ibv_qp_attr error = { .qp_state = IBV_QPS_ERR };

	assert_int_equal(ibv_modify_qp(end->qp, &error, IBV_QP_STATE), 0);
}

static void routes_must_lead_somewhere(void **state)
{
	struct rig rig;

	(void)state;
	rig_open(&rig, "", (struct end_options){ 0 });

	struct ibv_ah *nowhere = end_address(&rig.near, &(union ibv_gid){ .raw = { 0xfe, 0x80 } });
	struct request gone = usual(&rig, READ);

	EXPECT(4, READ, r.ah = rig.far.ah);
	EXPECT(9, READ, r.queue_key++);
	EXPECT(9, READ, (r.qp = rig.near.qp->qp_num, r.queue_key = rig.near.key));
	EXPECT(15, READ, r.ah = nowhere);
	assert_int_equal(ibv_destroy_ah(nowhere), 0);
	for (unsigned device = 0; device < 2; device++) {
		efa_model_cut(efa_model_of_devices(), device, true);
		EXPECT(13, READ, );
		efa_model_cut(efa_model_of_devices(), device, false);
		EXPECT(0, READ, );
	}

	assert_int_equal(ibv_destroy_ah(rig.far.ah), 0);
	rig.far.ah = NULL;
	EXPECT(14, READ, );
	end_receive(&rig.far, 1, 0, 16);
	EXPECT(0, SEND, );
	assert_int_equal(next_completion(rig.far.receive_cq).slid, 0xffff);

	end_receive(&rig.far, 2, 0, 16);
	move_to_error(&rig.far);
	EXPECT(9, READ, );
	assert_int_equal(next_completion(rig.far.receive_cq).status, IBV_WC_WR_FLUSH_ERR);
	assert_int_equal(ibv_destroy_qp(rig.far.qp), 0);
	rig.far.qp = NULL;
	assert_int_equal(status_of(&rig, gone), 9);

	post(&rig, gone);
	move_to_error(&rig.near);
	settle();
	assert_int_equal(next_completion(rig.near.cq).status, IBV_WC_WR_FLUSH_ERR);
	rig_close(&rig);
}

static void a_send_needs_a_receive(void **state)
{
	struct ibv_wc none;
	struct rig rig;

	(void)state;
	rig_open(&rig, "", (struct end_options){ 0 });
	post(&rig, usual(&rig, SEND));
	settle();
	assert_int_equal(ibv_poll_cq(rig.near.cq, 1, &none), 0);
	end_receive(&rig.far, 1, 0, 15);
	settle();
	assert_int_equal(next_completion(rig.near.cq).vendor_err, 11);
	assert_int_equal(next_completion(rig.far.receive_cq).status, IBV_WC_LOC_LEN_ERR);
	rig_close(&rig);
}

static void states_follow_the_kernel(void **state)
{
	struct ibv_qp_attr next = { .port_num = 1, .rnr_retry = 2 };
	const struct {
		enum ibv_qp_state state;
		int mask, error;
	} steps[] = {
		{ IBV_QPS_RESET, 0, 0 },
		{ IBV_QPS_RTS, IBV_QP_SQ_PSN, EINVAL },
		{ IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT, EINVAL },
		{ IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY, 0 },
		{ IBV_QPS_RTR, IBV_QP_RNR_RETRY, EINVAL },
		{ IBV_QPS_RTR, 0, 0 },
		{ IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_RNR_RETRY, 0 },
	};
	struct rig rig;

	(void)state;
	rig_open(&rig, "", (struct end_options){ 0 });
	for (size_t i = 0; i < ARRAY_SIZE(steps); i++) {
		next.qp_state = steps[i].state;
		assert_int_equal(ibv_modify_qp(rig.near.qp, &next, IBV_QP_STATE | steps[i].mask),
				 steps[i].error);
	}
	EXPECT(10, SEND, );
	rig_close(&rig);
}

static void requests_fail_on_demand(void **state)
{
	struct rig rig;

	(void)state;
	rig_open(&rig, "fail_at=2 fail_every=3 fail_status=8", (struct end_options){ 0 });
	for (unsigned n = 1; n <= 7; n++)
		EXPECT(n == 2 || n % 3 == 0 ? 8 : 0, READ, );
	efa_model_fail(efa_model_of_devices(), 1, 12);
	EXPECT(12, READ, );
	EXPECT(0, READ, );
	rig_close(&rig);
}

static void a_channel_wakes_its_reader(void **state)
{
	struct ibv_cq *cq;
	struct rig rig;
	void *context;

	(void)state;
	rig_open(&rig, "threads=2", (struct end_options){ .has_channel = true });

	struct pollfd channel = { rig.far.channel->fd, POLLIN, 0 };
	for (unsigned i = 0; i < 10; i++) {
		end_receive(&rig.far, i, 0, 16);
		assert_int_equal(ibv_req_notify_cq(rig.far.receive_cq, 0), 0);
		post(&rig, usual(&rig, SEND));
		assert_int_equal(poll(&channel, 1, 20000), 1);
		/* The last one stays unread, which must not keep the queue from ending. */
		if (i == 9)
			break;
		assert_int_equal(ibv_get_cq_event(rig.far.channel, &cq, &context), 0);
		assert_ptr_equal(context, &rig.far);
		ibv_ack_cq_events(cq, 1);
		assert_int_equal(next_completion(cq).wr_id, i);
	}
	rig_close(&rig);
}

static void a_write_can_carry_an_immediate(void **state)
{
	(void)state;
	for (uint16_t flags = 0; flags <= RIG_UNSOLICITED; flags++) {
		struct rig rig;

		rig_open(&rig, "", (struct end_options){ .flags = flags });
		if (!flags)
			end_receive(&rig.far, 1, 0, 0);
		rig.near.bytes[RIG_BYTES - 1] = 9;
		EXPECT(0, WRITE, (r.has_immediate = true, r.size = RIG_BYTES));

		struct ibv_wc got = next_completion(rig.far.receive_cq);
		assert_int_equal(got.opcode, IBV_WC_RECV_RDMA_WITH_IMM);
		assert_int_equal(got.byte_len, RIG_BYTES);
		assert_int_equal(be32toh(got.imm_data), (uint32_t)HIGH_ID);
		assert_int_equal(rig.far.bytes[RIG_BYTES - 1], 9);
		rig_close(&rig);
	}
}

static void sizes_come_from_the_traits(void **state)
{
	struct efa_model_traits odd = efa_model_traits("odd");
	struct efadv_device_attr device;
	struct ibv_port_attr port;
	struct rig rig;

	(void)state;
	rig_open(&rig, "odd", (struct end_options){ .depth = 8, .flags = RIG_INLINE_WRITE });
	assert_int_equal(efadv_query_device(rig.near.context, &device, sizeof(device)), 0);
	assert_int_equal(device.max_rdma_size, 1000003);
	assert_int_equal(device.inline_buf_size, 24);
	assert_int_equal(ibv_query_port(rig.near.context, 1, &port), 0);
	assert_int_equal(port.active_mtu, IBV_MTU_2048);

	struct ring_attributes ring = end_send_ring(&rig.near);
	assert_true(ring.entry_bytes == 128 && ring.depth == 64 && ring.has_wide_ids);
	assert_int_equal((uintptr_t)ring.bytes % 4096, 1152);
	assert_int_equal(ring.max_batch, 3);
	assert_int_equal(ring.max_batch, efa_model_max_batch(&odd, 64, 128));
	assert_non_null(end_completion_ring(&rig.near).doorbell);
	rig_close(&rig);

	rig_open(&rig, "v1", (struct end_options){ .has_external_cq = true });
	ring = end_send_ring(&rig.near);
	assert_true(ring.entry_bytes == 64 && !ring.has_wide_ids);
	assert_null(end_completion_ring(&rig.near).doorbell);
	rig_close(&rig);
}

/* With "new", libefa must be one that shows its rings. */
int main(int argc, char **argv)
{
	const struct CMUnitTest any[] = {
		cmocka_unit_test(traffic_arrives_out_of_order),
		cmocka_unit_test(keys_and_bounds_hold),
		cmocka_unit_test(routes_must_lead_somewhere),
		cmocka_unit_test(a_send_needs_a_receive),
		cmocka_unit_test(states_follow_the_kernel),
		cmocka_unit_test(requests_fail_on_demand),
		cmocka_unit_test(a_channel_wakes_its_reader),
	};
	const struct CMUnitTest newer[] = {
		cmocka_unit_test(a_write_can_carry_an_immediate),
		cmocka_unit_test(sizes_come_from_the_traits),
	};
	int failures = cmocka_run_group_tests(any, NULL, NULL);

	if (argc > 1 && strcmp(argv[1], "new") == 0)
		failures += is_new_libefa() ? cmocka_run_group_tests(newer, NULL, NULL) : 1;
	return failures;
}
