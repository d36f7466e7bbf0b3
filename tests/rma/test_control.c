/* The control calls, on host queues of the device `local`. */
#include <signal.h>

#include <gpudx/frames.h>

#include "tests/rma/control_ends.h"

#define HOST GPUDX_MEMORY_HOST
#define UNMAPPED (GPUDX_RMA_PUT | GPUDX_RMA_ADD)

#define PAIR                                                                                       \
	autoend struct end a = end_open("a", HOST, HOST);                                          \
	autoend struct end b = end_open("b", HOST, HOST);                                          \
	ends_connect(&a, &b)

static void recover(const struct end *e, uint32_t culprit)
{
	uint32_t peer = 12345;

	assert_ok(gpudx_rma_recover(e->q, &peer));
	assert_int_equal(peer, culprit);
	assert_ok(gpudx_rma_status(e->q));
}

TEST(only_an_import_with_all_rights_bypasses_the_daemon)
{
	PAIR;
	gpudx_place mapped = end_share(&a, &b, GPUDX_RMA_ALL, NULL);
	gpudx_place relayed = end_share(&a, &b, UNMAPPED, NULL);

	assert_ok(end_put(&b, mapped + 8, 11));
	assert_int_equal(a.words[1], 11);
	assert_int_equal(stats_of(b.q).packets, 0);
	assert_ok(end_put(&b, relayed + 16, 22));
	assert_int_equal(a.words[2], 22);
	await(stats_of(b.q).packets == 1 && stats_of(b.q).bytes == 8);
	assert_string_equal(info_of(b.q).url, "rma://local");
	assert_string_equal(info_of(b.q).driver, "local");
}

TEST(a_queue_can_be_its_own_peer)
{
	autoend struct end a = end_open("a", HOST, HOST);
	struct gpudx_blob address;

	assert_ok(gpudx_rma_offer(a.q, &a.peer, &address));
	assert_ok(gpudx_rma_connect(a.q, a.peer, &address));
	assert_ok(end_put(&a, end_share(&a, &a, GPUDX_RMA_ALL, NULL), 1));
	assert_ok(end_put(&a, end_share(&a, &a, UNMAPPED, NULL) + 8, 2));
	assert_true(a.words[0] == 1 && a.words[1] == 2);
}

TEST(bad_options_are_refused)
{
	struct gpudx_queue *q;

	assert_fails(gpudx_rma_open(tenant, "rma://nic9", NULL, &q), ENODEV,
		     "no RMA device 'nic9'");
	assert_fails(gpudx_rma_open(tenant, "rma://kernel", NULL, &q), ENODEV, "no RMA device");
	assert_fails(gpudx_rma_open(tenant, "rma://local:5", NULL, &q), EINVAL, "rma://DEVICE");
	assert_fails(gpudx_rma_open(tenant, "udp://127.0.0.1:9", NULL, &q), EINVAL, "rma://DEVICE");
	assert_fails(gpudx_rma_open(tenant, NULL, NULL, &q), EINVAL, "such as rma://");
	assert_fails(gpudx_rma_open(NULL, "rma://", NULL, &q), EINVAL, "gpudx_connect");
	assert_fails(gpudx_rma_open(tenant, "rma://", RMA_OPTIONS(.slots = 100), &q), EINVAL,
		     "power of two");
	assert_fails(gpudx_rma_open(tenant, "rma://", RMA_OPTIONS(.channels = 257), &q), EINVAL,
		     "at most 256 channels");
	assert_fails(gpudx_rma_open(tenant, "rma://",
				    RMA_OPTIONS(.channels = 256, .slots = 1 << 20), &q),
		     EINVAL, "over 2 GiB");
	assert_fails(gpudx_rma_open(tenant, "rma://", RMA_OPTIONS(.peer_timeout_ns = 5000), &q),
		     EINVAL, "10 ms to 20 s, not 5000 ns");
	assert_fails(gpudx_rx_open(tenant, "rma://", NULL, &q), EPROTONOSUPPORT, "gpudx_rma_open");
	assert_int_equal(daemon_usage().host_bytes, 0);
	assert_ok(gpudx_rma_open(tenant, "RMA://Local", NULL, &q));
}

TEST(each_kind_of_queue_refuses_the_calls_of_the_other)
{
	struct gpudx_queue *rx = open_rx("udp://127.0.0.1:0", OPTIONS(SMALL_RING)), *q, *tx;
	struct gpudx_rma_descriptor for_rma;
	struct gpudx_descriptor for_packets;
	struct gpudx_stream *stream;
	struct gpudx_packet packet;
	struct gpudx_blob blob;
	uint32_t peer;

	assert_ok(gpudx_rma_open(tenant, "rma://", NULL, &q));
	assert_fails(gpudx_recv(q, &packet, 1, 0), EINVAL, "no packets");
	assert_fails(gpudx_reserve(q, &packet, 1, 0), EINVAL, "no packets");
	assert_fails(gpudx_flush(q, 0), EINVAL, "no packets");
	assert_fails(gpudx_queue_fd(q), EINVAL, "no packets");
	assert_fails(gpudx_queue_get_descriptor(q, GPUDX_DESCRIPTOR_VERSION, &for_packets), EINVAL,
		     "no packets");
	assert_fails(gpudx_stream_open(&q, 1,
				       &(struct gpudx_stream_options){
					       .size = sizeof(struct gpudx_stream_options),
					       .format = "vdif" },
				       &stream),
		     EINVAL, "rx queues");
	assert_fails(gpudx_tx_open(tenant, NULL, OPTIONS(.from = q), &tx), EINVAL, "an rx queue");
	assert_fails(gpudx_rma_get_descriptor(q, GPUDX_RMA_DESCRIPTOR_VERSION, &for_rma), EINVAL,
		     "for CPU code");
	assert_fails(gpudx_rma_offer(rx, &peer, &blob), EINVAL, "carries packets");
	assert_fails(gpudx_rma_drop(rx, 1), EINVAL, "carries packets");
	assert_fails(gpudx_rma_status(rx), EINVAL, "carries packets");
	gpudx_queue_stop(q);
	assert_fails(gpudx_rma_status(q), ECANCELED, "stopped");
}

TEST(calls_out_of_order_are_refused)
{
	PAIR;
	gpudx_place export, import = end_share(&a, &b, GPUDX_RMA_ALL, &export), place;
	struct gpudx_blob blob;
	uint32_t lonely;

	assert_ok(gpudx_rma_offer(a.q, &lonely, &blob));
	assert_fails(gpudx_rma_connect(a.q, a.peer, &blob), EISCONN, "already");
	assert_fails(gpudx_rma_connect(a.q, 77, &blob), ENOENT, "no peer 77");
	assert_fails(gpudx_rma_disconnect(a.q, NO_PEER), ENOENT, "no peer");
	assert_fails(gpudx_rma_export(a.q, a.mine, lonely, 1, &blob, NULL), ENOTCONN,
		     "connect peer");
	assert_fails(gpudx_rma_export(a.q, a.mine, a.peer, 0, &blob, NULL), EINVAL, "rights");
	assert_fails(gpudx_rma_export(a.q, a.mine, a.peer, 8, &blob, NULL), EINVAL, "rights");
	assert_fails(gpudx_rma_export(a.q, a.mine + 8, a.peer, 1, &blob, NULL), EBADF,
		     "first byte");
	assert_fails(gpudx_rma_export(a.q, export, a.peer, 1, &blob, NULL), EBADF, "an attachment");
	assert_fails(gpudx_rma_export(b.q, import, b.peer, 1, &blob, NULL), EBADF, "an attachment");
	assert_fails(gpudx_rma_attach(a.q, b.region, &place), EINVAL, "different tenants");
	assert_fails(gpudx_rma_drop(a.q, 0), EBADF, "first byte");
	assert_ok(gpudx_rma_disconnect(a.q, lonely));
	assert_ok(end_put(&b, import, 5));
}

TEST(bad_blobs_are_refused_and_leave_the_peer_usable)
{
	PAIR;
	struct gpudx_blob address, key, bad = { { 0 } };
	uint32_t peer, old_peer = b.peer;
	gpudx_place place;

	assert_ok(gpudx_rma_offer(a.q, &peer, &address));
	assert_ok(gpudx_rma_export(a.q, a.mine, a.peer, GPUDX_RMA_ALL, &key, NULL));
	assert_fails(gpudx_rma_connect(a.q, peer, &bad), EBADMSG, "not a gpudx address");
	assert_fails(gpudx_rma_connect(a.q, peer, &key), EINVAL, "not an address");
	assert_fails(gpudx_rma_import(b.q, b.peer, &address, &place), EINVAL, "not a key");
	assert_fails(gpudx_rma_import(a.q, a.peer, &key, &place), EKEYREJECTED, "swap keys");
	memcpy(&bad, &key, 200);
	assert_fails(gpudx_rma_import(b.q, b.peer, &bad, &place), EBADMSG, "cut short");
	for (size_t i = 0; i < sizeof(bad); i++) {
		bad = key;
		bad.bytes[i] ^= 1 << i % 8;
		assert_fails(gpudx_rma_import(b.q, b.peer, &bad, &place), EBADMSG, "key");
	}
	assert_ok(gpudx_rma_connect(a.q, peer, &address));
	assert_ok(gpudx_rma_import(b.q, b.peer, &key, &place));

	/* The same two numbers, but a new pair. */
	assert_ok(gpudx_rma_disconnect(a.q, a.peer));
	assert_ok(gpudx_rma_disconnect(b.q, b.peer));
	ends_connect(&a, &b);
	assert_int_equal(b.peer, old_peer);
	assert_fails(gpudx_rma_import(b.q, b.peer, &key, &place), EKEYREJECTED,
		     "earlier connection");
}

TEST(a_fault_has_a_sentence_and_is_recovered)
{
	PAIR;
	gpudx_place all = end_share(&a, &b, GPUDX_RMA_ALL, NULL);
	gpudx_place readable = end_share(&a, &b, GPUDX_RMA_GET, NULL);

	assert_fails(end_put(&b, all + END_BYTES - 7, 1), ERANGE, "8 bytes at offset 9993");
	assert_fails(gpudx_rma_status(b.q), ERANGE, "; peer 0");
	recover(&b, b.peer);
	assert_fails(end_put(&b, readable, 1), EPERM, "lacks the right");
	recover(&b, b.peer);
	assert_fails(end_put(&b, b.mine, 1), EBADF, "wrong side");
	recover(&b, NO_PEER);
	recover(&b, NO_PEER);
	assert_ok(end_put(&b, all + END_BYTES - 8, 7));
	assert_true(a.words[0] == 0 && a.words[END_BYTES / 8 - 1] == 7);
	assert_ok(gpudx_rma_status(a.q));
}

enum ending {
	DROP_EXPORT,
	DROP_ATTACHMENT,
	DESTROY_REGION,
	DISCONNECT,
	CLOSE,
	EVICT,
	ENDINGS,
};

static int end_by(enum ending ending, struct end *owner, gpudx_place export)
{
	switch (ending) {
	case DROP_EXPORT:
	case DROP_ATTACHMENT:
		assert_ok(gpudx_rma_drop(owner->q, ending == DROP_EXPORT ? export : owner->mine));
		return EKEYREVOKED;
	case DESTROY_REGION:
		gpudx_region_destroy(owner->region);
		owner->words = NULL;
		return EKEYREVOKED;
	case DISCONNECT:
		assert_ok(gpudx_rma_disconnect(owner->q, owner->peer));
		return ENOTCONN;
	case CLOSE:
		gpudx_queue_close(owner->q);
		return ENOTCONN;
	default:
		daemon_evict("a");
		assert_fails(gpudx_rma_status(owner->q), ECONNABORTED, "evicted");
		return EHOSTUNREACH;
	}
}

TEST(nothing_reaches_a_region_once_its_export_has_ended)
{
	for (int round = 0; round < 2 * ENDINGS; round++) {
		PAIR;
		gpudx_place export,
			theirs = end_share(&a, &b, round % 2 ? UNMAPPED : GPUDX_RMA_ALL, &export);
		int code;

		assert_ok(end_put(&b, theirs, 1));
		code = end_by(round / 2, &a, export);
		await(gpudx_rma_status(b.q) == (code == EHOSTUNREACH ? -code : 0));
		assert_fails(end_put(&b, theirs, 2), code, "peer 0");
		assert_true(!a.words || a.words[0] == 1);
		recover(&b, b.peer);
		assert_ok(gpudx_rma_disconnect(b.q, b.peer));
		assert_fails(gpudx_rma_drop(b.q, theirs), EBADF, "first byte");
	}
}

TEST(closing_lets_operations_finish)
{
	PAIR;
	gpudx_place theirs = end_share(&a, &b, UNMAPPED, NULL);

	for (int i = 0; i < 4000; i++)
		assert_ok(gpudx_add(b.q, theirs, 1, &(struct gpudx_how){ .flags = GPUDX_DEFER }));
	gpudx_queue_close(b.q);
	assert_int_equal(a.words[0], 4000);
	assert_ok(gpudx_rma_status(a.q));
}

TEST(a_dropped_place_stays_dead)
{
	PAIR;
	gpudx_place seen[600], first = end_share(&a, &b, GPUDX_RMA_ALL, NULL);
	uint32_t highest = 0;

	assert_ok(gpudx_rma_drop(b.q, first));
	for (size_t i = 0; i < ARRAY_SIZE(seen); i++) {
		assert_ok(gpudx_rma_attach(b.q, b.region, &seen[i]));
		assert_ok(gpudx_rma_drop(b.q, seen[i]));
		assert_true(seen[i] && seen[i] != first);
		for (size_t j = 0; j < i; j++)
			assert_true(seen[i] != seen[j] &&
				    (i - j > 200 || (seen[i] ^ seen[j]) >> 47));
		highest = MAX(highest, (uint32_t)(seen[i] >> 47));
	}
	assert_in_range(highest, 200, 300);
	assert_fails(end_put(&b, first, 1), EBADF, "dropped");
}

TEST(a_thousand_peers_cost_in_proportion_and_leave_nothing)
{
	unsigned idle = holdings_of(daemon_pid), ours = holdings_of(getpid());
	autoend struct end a = end_open("a", HOST, HOST);
	autoend struct end b = end_open("b", HOST, HOST);
	uint64_t base = daemon_usage().host_bytes, hundred = 0;

	for (uint64_t i = 0; i < 1000; i++) {
		ends_connect(&a, &b);
		assert_int_equal(a.peer, i);
		assert_ok(end_put(&b,
				  end_share(&a, &b, i % 2 ? UNMAPPED : GPUDX_RMA_ALL, NULL) + 8 * i,
				  i + 1));
		if (i == 99)
			hundred = daemon_usage().host_bytes - base;
	}
	for (uint64_t i = 0; i < 1000; i++)
		assert_int_equal(a.words[i], i + 1);
	assert_true(hundred > 0);
	assert_int_equal(daemon_usage().host_bytes - base, 10 * hundred);
	end_close(&a);
	end_close(&b);
	await(daemon_usage().host_bytes == 0 && holdings_of(daemon_pid) <= idle);
	assert_int_equal(holdings_of(getpid()), ours);
}

TEST(a_stopped_or_killed_daemon_ends_the_queue)
{
	for (int killed = 0; killed < 2; killed++) {
		PAIR;
		gpudx_place theirs = end_share(&a, &b, UNMAPPED, NULL);

		daemon_signal(killed ? SIGKILL : SIGTERM);
		await(gpudx_rma_status(b.q) == (killed ? -ECONNRESET : -ESHUTDOWN));
		assert_fails(end_put(&b, theirs, 1), killed ? ECONNRESET : ESHUTDOWN, "daemon");
		daemon_restart(1, NULL);
	}
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		daemon_test(only_an_import_with_all_rights_bypasses_the_daemon),
		daemon_test(a_queue_can_be_its_own_peer),
		daemon_test(bad_options_are_refused),
		daemon_test(each_kind_of_queue_refuses_the_calls_of_the_other),
		daemon_test(calls_out_of_order_are_refused),
		daemon_test(bad_blobs_are_refused_and_leave_the_peer_usable),
		daemon_test(a_fault_has_a_sentence_and_is_recovered),
		daemon_test(nothing_reaches_a_region_once_its_export_has_ended),
		daemon_test(closing_lets_operations_finish),
		daemon_test(a_dropped_place_stays_dead),
		daemon_test(a_thousand_peers_cost_in_proportion_and_leave_nothing),
		daemon_test(a_stopped_or_killed_daemon_ends_the_queue),
	};

	(void)argc;
	return run_tests_matching(argv, tests, NULL);
}
