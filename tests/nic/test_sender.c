/* The sender, under a NIC that takes part of a list, reads the ring late, and times its sends. */
#include <sys/mman.h>

#include "drivers/net/sender.h"
#include "tests/harness/check.h"

#define SLOTS 16
#define LEAD (5 * GPUDX_SECOND)

static struct channel channel;
static struct ring_saved saved;
static struct sender sender;
static struct departure list[SLOTS];
static uint32_t reserved;

/* In place of the kernel's routes: one hop leads everywhere. */
const struct hop *hops_known(struct hops *hops, const struct gpudx_address *peer)
{
	static const struct hop hop = { DROP_NONE, 1000, { .size = 42 } };

	(void)hops, (void)peer;
	return &hop;
}

const struct hop *hops_find(struct hops *hops, const struct gpudx_address *peer)
{
	return hops_known(hops, peer);
}

int hops_open(struct netif *netif, const struct gpudx_address *local, int ttl, struct hops **ret,
	      struct error *error)
{
	(void)netif, (void)local, (void)ttl, (void)error;
	*ret = NULL;
	return 0;
}

void hops_close(struct hops *hops)
{
	(void)hops;
}

static int start(void **state)
{
	struct udp_options options = { 0 };
	struct ring_geometry g;
	struct error error;

	(void)state;
	channel = (struct channel){ .budget = UINT32_MAX };
	reserved = RING_FIRST_SEQ;
	assert_int_equal(ring_plan(&g, TX, SLOTS, 2048, 0, &error), 0);
	ring_init(&channel.ring, &g,
		  mmap(NULL, g.size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
		  &saved, -1);
	channel.ring.shared.slot_bits = g.slot_bits;
	channel.ring.shared.stride = channel.ring.shared.max_packet = g.stride;
	address_parse("127.0.0.1", &options.address);
	options.address.port = 9;
	return sender_open(&sender, NULL, &channel, &(struct channel_request){ 0 }, &options, 1500,
			   &error);
}

static int stop(void **state)
{
	(void)state;
	sender_close(&sender);
	return munmap(channel.ring.shared.header, channel.ring.geometry.size);
}

static void *send_at(uint32_t size, uint64_t time_ns)
{
	struct gpudx_packet packet = gpudx_tx_packet(&channel.ring.shared, reserved++);

	packet.size = size;
	packet.time_ns = time_ns;
	gpudx_tx_send(&channel.ring.shared, &packet);
	return packet.data;
}

TEST(what_was_not_posted_is_listed_again_and_each_drop_counted_once)
{
	void *data[] = { send_at(1001, 0), send_at(10, 0),   send_at(10, 0),
			 send_at(10, 0),   send_at(1001, 0), send_at(20, 0) };

	for (uint32_t posted = 0; posted < 3; posted++) {
		uint32_t first = 1 + posted / 2;

		assert_int_equal(sender_gather(&sender, list, SLOTS), 4 - first);
		for (uint32_t i = first; i < 4; i++)
			assert_ptr_equal(list[i - first].data, data[i]);
		sender_posted(&sender, list, posted, 0);
	}
	assert_int_equal(sender_gather(&sender, list, SLOTS), 1);
	assert_ptr_equal(list->data, data[5]);
	sender_posted(&sender, list, 1, 0);
	assert_int_equal(channel.ring.counters.packets, 4);
	assert_int_equal(channel.ring.counters.bytes, 50);
	assert_int_equal(channel.ring.counters.drops[DROP_TOO_LARGE], 2);
}

TEST(a_slot_stays_the_nics_until_it_has_finished)
{
	const uint32_t *limit = &channel.ring.shared.header->limit;

	send_at(10, 0);
	sender_posted(&sender, list, sender_gather(&sender, list, SLOTS), 0);
	assert_int_equal(sender_finish(&sender, list->position), POLL_BUSY);
	assert_int_equal(sender_gather(&sender, list + 1, SLOTS - 1), 0);
	assert_int_equal(sender_finish(&sender, list->position), POLL_BLOCKED);
	assert_int_equal(*limit, RING_FIRST_SEQ + SLOTS);
	assert_int_equal(sender_finish(&sender, sender.next), POLL_BUSY);
	assert_int_equal(*limit, RING_FIRST_SEQ + SLOTS + 1);
	assert_int_equal(sender_finish(&sender, sender.next), POLL_IDLE);
}

TEST(a_nic_that_can_wait_gets_a_packet_within_its_lead)
{
	uint64_t now = ring_clock();

	channel.ring.lead_ns = LEAD;
	send_at(10, now - 1);
	send_at(10, now + LEAD);
	send_at(10, 0);
	send_at(10, now + GPUDX_SEND_HORIZON);
	send_at(10, 0);
	assert_int_equal(sender_gather(&sender, list, SLOTS), 3);
	assert_int_equal(list[0].time_ns, 0);
	assert_int_equal(list[1].time_ns, now + LEAD);
	assert_int_equal(list[2].time_ns, 0);
	assert_in_range(channel.ring.timing.hold_ns, 1, GPUDX_SEND_HORIZON - LEAD);
}

#define sender_test(name) cmocka_unit_test_setup_teardown(name, start, stop)

int main(void)
{
	const struct CMUnitTest tests[] = {
		sender_test(what_was_not_posted_is_listed_again_and_each_drop_counted_once),
		sender_test(a_slot_stays_the_nics_until_it_has_finished),
		sender_test(a_nic_that_can_wait_gets_a_packet_within_its_lead),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
