#include "tests/harness/host.h"

void assert_packet(const struct gpudx_packet *packet, uint32_t number, size_t size)
{
	if (packet->size != size)
		failf("packet %u has %u bytes, not %zu", number, packet->size, size);
	if (!pattern_matches(packet->data, number, size))
		failf("packet %u of %zu bytes differs; it starts as packet %u", number, size,
		      pattern_number(packet->data));
}

struct gpudx_packet hold_packet(struct gpudx_queue *rx, uint32_t number, size_t size)
{
	struct gpudx_packet packet;

	assert_int_equal(gpudx_recv(rx, &packet, 1, PATIENCE), 1);
	assert_packet(&packet, number, size);
	return packet;
}

struct gpudx_packet expect_packet(struct gpudx_queue *rx, uint32_t number, size_t size)
{
	struct gpudx_packet packet = hold_packet(rx, number, size);

	gpudx_release(rx, &packet, 1);
	return packet;
}

void assert_no_packet(struct gpudx_queue *rx)
{
	assert_int_equal(gpudx_recv(rx, &(struct gpudx_packet){ 0 }, 1, 0), -ETIMEDOUT);
}

struct gpudx_packet make_packet(struct gpudx_queue *tx, uint32_t number, size_t size)
{
	struct gpudx_packet packet;

	assert_int_equal(gpudx_reserve(tx, &packet, 1, PATIENCE), 1);
	assert_true(size <= packet.size);
	assert_int_equal((uintptr_t)packet.data % 16, 0);
	assert_address(packet.peer, OWN_DESTINATION);
	pattern_fill(packet.data, number, size);
	packet.size = (uint32_t)size;
	return packet;
}

void send_packet(struct gpudx_queue *tx, uint32_t number, size_t size, struct gpudx_address peer)
{
	struct gpudx_packet packet = make_packet(tx, number, size);

	packet.peer = peer;
	assert_ok(gpudx_send(tx, &packet, 1));
}

void send_together(struct gpudx_queue *tx, const uint32_t *sizes, unsigned count)
{
	/* Nothing can leave before the first. */
	struct gpudx_packet first = make_packet(tx, 0, sizes[0]);

	for (unsigned i = 1; i < count; i++)
		send_packet(tx, i, sizes[i], OWN_DESTINATION);
	assert_ok(gpudx_send(tx, &first, 1));
}

struct gpudx_queue_stats flushed_stats(struct gpudx_queue *tx)
{
	assert_ok(gpudx_flush(tx, PATIENCE));
	return stats_of(tx);
}
