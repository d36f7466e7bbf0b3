/* What a model that runs in order, and never lies, cannot show. The test plays the NIC. */
#include <infiniband/mlx5dv.h>

#include "dataplane/rma/mlx5.h"
#include "tests/harness/check.h"

#define ENTRIES 128
#define TIMEOUT_NS 800000000
#define PLACE(index) ((uint64_t)(index) << GPUDX_PLACE_INDEX_SHIFT | UINT64_C(1) << 40)
#define MINE PLACE(0)
#define THEIRS PLACE(1)

static struct rig {
	struct {
		struct mlx5_wqe_ctrl_seg control;
		struct mlx5_wqe_raddr_seg remote;
		struct mlx5_wqe_data_seg data, unused;
	} ring[ENTRIES];
	struct mlx5_cqe64 completions[ENTRIES];
	unsigned completed, halts;
	uint64_t heard;
	struct rma_window windows[2];
	struct gpudx_rma_header header;
	struct proxy_channel channel;
	struct proxy proxy;
	struct mlx5_link link, *links[1];
	struct mlx5_backend backend;
} rig;

void mlx5_link_ring(struct mlx5_link *link)
{
	link->sender.rung = link->sender.next;
}

void mlx5_link_halt(struct mlx5_backend *b, struct mlx5_link *link)
{
	(void)b, (void)link;
	rig.halts++;
}

static int set_up(void **state)
{
	(void)state;
	memset(&rig, 0, sizeof(rig));
	rig.windows[0] = (struct rma_window){ .place = MINE, .address = 0x1000 };
	rig.windows[1] = (struct rma_window){ .place = THEIRS, .address = 0x2000 };
	rig.proxy = (struct proxy){ .header = &rig.header,
				    .channels = &rig.channel,
				    .windows = rig.windows };
	rig.link.geometry = (struct gpudx_raw_geometry){ .ring = (char *)rig.ring,
							 .completions = (char *)rig.completions,
							 .entry_bits = 7,
							 .completion_bits = 7 };
	rig.link.heard = &rig.heard;
	rig.links[0] = &rig.link;
	mlx5_backend_start(&rig.backend, &rig.proxy, rig.links, TIMEOUT_NS);
	rig.backend.link_count = 1;
	return 0;
}

static bool post(struct rma_op op)
{
	bool is_taken;

	rig.proxy.unfinished++;
	is_taken = rig.backend.calls.post(&rig.backend.calls, &op, 1, 0);
	rig.proxy.unfinished -= !is_taken;
	return is_taken;
}

static bool add(uint64_t offset)
{
	return post((struct rma_op){ .kind = RMA_ADD, .signal = THEIRS + offset });
}

static void complete(uint16_t index)
{
	struct mlx5_cqe64 *entry = &rig.completions[rig.completed++];

	entry->sop_drop_qpn = htobe32(7);
	entry->wqe_counter = htobe16(index);
	assert_true(rig.backend.calls.progress(&rig.backend.calls));
}

static void pass(uint64_t ns)
{
	for (uint64_t period = mlx5_backend_period(&rig.backend), at = 0; at < ns; at += period)
		mlx5_backend_watch(&rig.backend, period);
}

static void the_largest_put_goes_in_pieces_and_ends_with_its_add(void **state)
{
	uint64_t sent = 0;
	unsigned i = 0;

	(void)state;
	assert_true(post((struct rma_op){
		.size = 1 << 30, .local = MINE, .remote = THEIRS, .signal = THEIRS }));
	for (; (uint8_t)be32toh(rig.ring[i].control.opmod_idx_opcode) == MLX5_OPCODE_RDMA_WRITE;
	     i++) {
		assert_int_equal(be64toh(rig.ring[i].data.addr), 0x1000 + sent);
		assert_int_equal(be64toh(rig.ring[i].remote.raddr), 0x2000 + sent);
		assert_int_equal(rig.ring[i].control.fm_ce_se, MLX5_WQE_CTRL_CQ_UPDATE);
		sent += be32toh(rig.ring[i].data.byte_count);
	}
	assert_int_equal(sent, 1 << 30);
	assert_int_equal((uint8_t)be32toh(rig.ring[i].control.opmod_idx_opcode),
			 MLX5_OPCODE_ATOMIC_FA);
	assert_false(add(0));
	complete((uint16_t)(i - 1));
	assert_int_equal(rig.proxy.unfinished, 1);
	assert_null(mlx5_backend_user(&rig.backend, &rig.windows[0]));
	assert_non_null(mlx5_backend_user(&rig.backend, &rig.windows[1]));
	complete((uint16_t)i);
	assert_int_equal(rig.proxy.unfinished, 0);
}

static void an_add_to_another_word_is_fenced(void **state)
{
	static const struct {
		uint64_t offset;
		bool is_fenced;
	} adds[] = { { 0, false }, { 0, false }, { 8, true }, { 8, false }, { 0, true } };

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(adds); i++) {
		assert_true(add(adds[i].offset));
		assert_int_equal(!!(rig.ring[i].control.fm_ce_se & MLX5_WQE_CTRL_FENCE),
				 adds[i].is_fenced);
	}
}

static void a_full_ring_has_room_for_a_goodbye(void **state)
{
	uint32_t next;

	(void)state;
	while (add(0))
		;
	next = rig.link.sender.next;
	mlx5_link_greet(&rig.backend, &rig.link, MLX5_GOODBYE);
	assert_in_range(rig.link.sender.next, next + 1, ENTRIES);
}

static void a_completion_for_what_was_never_posted_ends_the_link(void **state)
{
	(void)state;
	assert_true(add(0));
	complete(1);
	assert_int_equal(rig.proxy.fault.code, FAULT_DEVICE);
	assert_int_equal(rig.proxy.unfinished, 0);
	assert_int_equal(rig.halts, 1);
}

/* The NIC may take far longer to give up. */
static void silence_ends_the_link_within_the_timeout(void **state)
{
	(void)state;
	pass(2 * (uint64_t)TIMEOUT_NS);
	assert_int_equal(rig.link.sender.next, 0);
	rig.heard = MLX5_HELLO;
	pass(TIMEOUT_NS / 2);
	complete(0);
	pass(TIMEOUT_NS / 4 * 3);
	assert_int_equal(rig.link.end, 0);
	pass(TIMEOUT_NS / 4);
	assert_int_equal(rig.link.end, FAULT_UNREACHABLE);
}

static void a_goodbye_may_overtake_a_completion(void **state)
{
	(void)state;
	assert_true(add(0));
	rig.heard = MLX5_GOODBYE;
	pass(1);
	complete(0);
	pass(TIMEOUT_NS);
	assert_int_equal(rig.link.end, FAULT_GONE);
	assert_int_equal(rig.proxy.fault.code, 0);
}

int main(void)
{
	static const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup(the_largest_put_goes_in_pieces_and_ends_with_its_add,
				       set_up),
		cmocka_unit_test_setup(an_add_to_another_word_is_fenced, set_up),
		cmocka_unit_test_setup(a_full_ring_has_room_for_a_goodbye, set_up),
		cmocka_unit_test_setup(a_completion_for_what_was_never_posted_ends_the_link,
				       set_up),
		cmocka_unit_test_setup(silence_ends_the_link_within_the_timeout, set_up),
		cmocka_unit_test_setup(a_goodbye_may_overtake_a_completion, set_up),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
