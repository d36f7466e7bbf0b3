/* What the driver makes of a receive's completion. It needs no device. */
#include "drivers/verbs/rc.h"
#include "tests/harness/check.h"

static uint32_t received;

void relay_received(struct relay *relay, struct relay_buffer *buffer, uint32_t size)
{
	(void)relay, (void)buffer;
	received = size;
}

void proxy_fault(struct proxy *proxy, enum rma_fault code, uint32_t peer)
{
	(void)proxy;
	failf("fault %d of peer %u", code, peer);
}

void link_break(struct rc_queue *rc, struct link *link, enum rma_fault why)
{
	proxy_fault(&rc->q->proxy, why, link->peer);
}

bool memory_flush(struct cuda_context *context)
{
	return context;
}

static uint32_t size_of_arrival(enum ibv_wc_opcode opcode)
{
	struct rc_queue rc = { 0 };

	received = UINT32_MAX;
	message_arrived(
		&rc,
		&(struct ibv_wc){ .opcode = opcode, .byte_len = 64, .wc_flags = IBV_WC_WITH_IMM });
	return received;
}

TEST(a_write_with_immediate_data_replays_no_message)
{
	assert_int_equal(size_of_arrival(IBV_WC_RECV), 64);
	assert_int_equal(size_of_arrival(IBV_WC_RECV_RDMA_WITH_IMM), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_write_with_immediate_data_replays_no_message),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
