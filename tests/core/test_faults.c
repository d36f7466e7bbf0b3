/* Clients that misbehave, beside a neighbour who must not notice. */
#include <netinet/in.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <gpudx/detail/ring.h>

#include "tests/harness/neighbour.h"

#define autorpc __attribute__((cleanup(rpc_close)))

static struct error error;

static int call(struct rpc *rpc, Gpudx__V1__Request request, Gpudx__V1__Reply__KindCase expected)
{
	return rpc_call(rpc, &request, expected, NULL, NULL, &error);
}

static struct rpc connect_raw(bool as_tenant)
{
	struct rpc rpc;

	assert_int_equal(rpc_connect(&rpc, NULL, &error), 0);
	if (as_tenant)
		assert_int_equal(call(&rpc, REQUEST(HELLO, .hello = MESSAGE(Hello, hello)),
				      GPUDX__V1__REPLY__KIND_WELCOME),
				 0);
	return rpc;
}

static bool has_hung_up(int fd)
{
	return poll(&(struct pollfd){ fd, POLLRDHUP, 0 }, 1, 0) == 1;
}

static void send_with_fds(int fd, const void *data, size_t size, unsigned count)
{
	autoclose int passenger = memfd_create("passenger", MFD_CLOEXEC);
	struct cmsghdr control[80] = { { CMSG_LEN(count * sizeof(int)), SOL_SOCKET, SCM_RIGHTS } };
	struct msghdr message = {
		.msg_iov = &(struct iovec){ (void *)data, size },
		.msg_iovlen = 1,
		.msg_control = control,
		.msg_controllen = count ? CMSG_SPACE(count * sizeof(int)) : 0,
	};

	for (unsigned i = 0; i < count; i++)
		memcpy((char *)(control + 1) + i * sizeof(int), &passenger, sizeof(int));
	assert_errno_ok(sendmsg(fd, &message, MSG_NOSIGNAL));
}

/* serial = 1, get_status = {} */
static const uint8_t status_request[] = { 0x08, 0x01, 0x42, 0x00 };

/* The message must cost the client its connection. `words` are the daemon's last. */
static void check_fatal(const void *data, size_t size, unsigned fds, const char *words)
{
	autorpc struct rpc rpc = connect_raw(true);

	send_with_fds(rpc.fd, data, size, fds);
	await(has_hung_up(rpc.fd));
	rpc_hung_up(&rpc);
	assert_contains(rpc.ended.message, words);
}

TEST(malformed_messages_end_that_connection_alone)
{
	static uint8_t huge[WIRE_MAX_MESSAGE + 1];
	unsigned before = holdings_of(daemon_pid);

	check_fatal("\xff\xff\xff\xff garbage", 12, 0, "not a gpudx.v1.Request");
	check_fatal(status_request, 3, 0, "not a gpudx.v1.Request");
	check_fatal("", 0, 0, "gone");
	check_fatal(huge, sizeof(huge), 0, "64 KiB");
	check_fatal(status_request, sizeof(status_request), 1, "descriptor");
	check_fatal(status_request, sizeof(status_request), 253, "descriptor");
	check_fatal("", 0, 2, "descriptor");
	await(holdings_of(daemon_pid) == before);
}

static Gpudx__V1__OpenQueue usual_queue(Gpudx__V1__Direction direction, const char *url)
{
	return *MESSAGE(OpenQueue, open_queue, .ring_version = GPUDX_DESCRIPTOR_VERSION,
			.direction = direction, .url = (char *)url, .slots = 256,
			.max_packet = direction == GPUDX__V1__DIRECTION__TX ? 1000 : 0,
			.ring_bytes = 256 * KiB);
}

TEST(damaged_requests_get_an_answer_or_a_hang_up)
{
	/* No damage can make the URL name another host: only the fields after it are touched. */
	Gpudx__V1__OpenQueue open = usual_queue(GPUDX__V1__DIRECTION__RX, ANY_PORT);
	unsigned before = holdings_of(daemon_pid), answered = 0;
	uint8_t good[128], bad[128];
	size_t size = gpudx__v1__request__pack(
		&REQUEST(OPEN_QUEUE, .serial = 2, .open_queue = &open), good);
	size_t url = (size_t)((uint8_t *)memmem(good, size, "udp:", 4) - good);

	for (uint32_t seed = 0; seed < 400; seed++) {
		autorpc struct rpc rpc = connect_raw(seed % 8);
		size_t at = scramble(seed) % (size - strlen(ANY_PORT));

		memcpy(bad, good, size);
		bad[at < url ? at : at + strlen(ANY_PORT)] = (uint8_t)scramble(~seed);
		send_with_fds(rpc.fd, bad, size, 0);
		assert_int_equal(poll(&(struct pollfd){ rpc.fd, POLLIN, 0 }, 1, 20000), 1);
		answered += !has_hung_up(rpc.fd);
	}
	assert_true(answered > 0);
	await(holdings_of(daemon_pid) == before);
}

static int try_open(struct rpc *rpc, Gpudx__V1__OpenQueue open)
{
	return call(rpc, REQUEST(OPEN_QUEUE, .open_queue = &open),
		    GPUDX__V1__REPLY__KIND_OPENED_QUEUE);
}

#define assert_refused(rpc, direction_, field, value)                                              \
	do {                                                                                       \
		Gpudx__V1__OpenQueue open = usual_queue(direction_, "udp://127.0.0.1:9");          \
		open.field = value;                                                                \
		assert_true(try_open(rpc, open) < 0);                                              \
		assert_int_equal((rpc)->ended.code, 0);                                            \
	} while (0)

TEST(absurd_requests_are_refused_and_cost_nothing)
{
	autorpc struct rpc rpc = connect_raw(true), stranger = connect_raw(false);
	Gpudx__V1__Id *theirs = MESSAGE(Id, id, .id = info_of(neighbour_rx()).id);
	Gpudx__V1__Reply__KindCase done = GPUDX__V1__REPLY__KIND_DONE;

	for (Gpudx__V1__Direction direction = 0; direction < 2; direction++) {
		assert_refused(&rpc, direction, ring_version, 2);
		assert_refused(&rpc, direction, direction, 7);
		assert_refused(&rpc, direction, memory, 7);
		assert_refused(&rpc, direction, slots, UINT32_MAX);
		assert_refused(&rpc, direction, url, "udp://localhost:9");
		assert_refused(&rpc, direction, url, "");
		assert_refused(&rpc, direction, from, theirs->id);
	}
	assert_refused(&rpc, GPUDX__V1__DIRECTION__RX, ring_bytes, UINT64_MAX);
	assert_refused(&rpc, GPUDX__V1__DIRECTION__TX, max_packet, UINT32_MAX);
	assert_true(try_open(&stranger, usual_queue(GPUDX__V1__DIRECTION__RX, ANY_PORT)) < 0);

	assert_true(call(&rpc, REQUEST(CLOSE_QUEUE, .close_queue = theirs), done) < 0);
	assert_true(call(&rpc, REQUEST(DESTROY_REGION, .destroy_region = theirs), done) < 0);
	assert_true(call(&rpc, REQUEST(GET_QUEUE, .get_queue = theirs),
			 GPUDX__V1__REPLY__KIND_QUEUE) < 0);
	assert_true(call(&rpc, REQUEST(EVICT, .evict = MESSAGE(Id, id, .id = 999)), done) < 0);
	assert_true(call(&rpc, REQUEST(HELLO, .hello = MESSAGE(Hello, hello)),
			 GPUDX__V1__REPLY__KIND_WELCOME) < 0);
	assert_true(call(&rpc, REQUEST(_NOT_SET), done) < 0);
	assert_int_equal(rpc.ended.code, 0);
	assert_int_equal(daemon_usage().queues, 2);
}

TEST(a_client_that_never_reads_is_cut_off)
{
	unsigned before = holdings_of(daemon_pid);
	autorpc struct rpc rpc = connect_raw(true);
	Gpudx__V1__Request region =
		REQUEST(CREATE_REGION, .serial = 2,
			.create_region = MESSAGE(CreateRegion, create_region, .size = 4096));

	/* The unread replies to these hold descriptors. */
	for (int i = 0; i < 20; i++)
		wire_send(rpc.fd, &region.base, NULL);
	for (uint64_t deadline = gpudx_now() + PATIENCE; !has_hung_up(rpc.fd);) {
		assert_true(gpudx_now() < deadline);
		send(rpc.fd, status_request, sizeof(status_request), MSG_DONTWAIT | MSG_NOSIGNAL);
	}
	/* Its socket alone stays, and counts as a connection, while a descriptor is in flight. */
	await(holdings_of(daemon_pid) == before + 1);
	assert_int_equal(daemon_usage().regions, 0);
	rpc_close(&rpc);
	await(holdings_of(daemon_pid) == before);
}

/* A queue opened without the library. */
struct raw_queue {
	struct rpc rpc;
	struct wire_fds fds;
	Gpudx__V1__Reply *reply;
	const Gpudx__V1__RingLayout *layout;
	struct gpudx_ring_header *header;
	struct gpudx_address local;
	uint8_t *base;
};

static struct raw_queue raw_open(Gpudx__V1__Direction direction, const char *url)
{
	Gpudx__V1__OpenQueue open = usual_queue(direction, url);
	struct raw_queue q = { .rpc = connect_raw(true) };

	assert_int_equal(rpc_call(&q.rpc, &REQUEST(OPEN_QUEUE, .open_queue = &open),
				  GPUDX__V1__REPLY__KIND_OPENED_QUEUE, &q.reply, &q.fds, &error),
			 0);
	q.layout = q.reply->opened_queue->ring;
	q.local = address_of("127.0.0.1", (uint16_t)q.reply->opened_queue->queue->local_port);
	q.base = mmap(NULL, q.layout->size, PROT_READ | PROT_WRITE, MAP_SHARED, q.fds.fd[0], 0);
	assert_true(q.base != MAP_FAILED);
	q.header = (struct gpudx_ring_header *)q.base;
	return q;
}

static void raw_close(struct raw_queue *q)
{
	munmap(q->base, q->layout->size);
	reply_free(&q->reply);
	wire_fds_close(&q->fds);
	rpc_close(&q->rpc);
}

#define autoraw __attribute__((cleanup(raw_close)))

static void raw_wake(struct raw_queue *q)
{
	send(q->fds.fd[1], "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

/* As the daemon itself has it, whatever the ring says. */
static uint32_t raw_ended(struct raw_queue *q)
{
	Gpudx__V1__Id *id = MESSAGE(Id, id, .id = q->reply->opened_queue->queue->id);
	autoreply Gpudx__V1__Reply *reply = NULL;

	assert_int_equal(rpc_call(&q->rpc, &REQUEST(GET_QUEUE, .get_queue = id),
				  GPUDX__V1__REPLY__KIND_QUEUE, &reply, NULL, &error),
			 0);
	return reply->queue->ended ? reply->queue->ended->code : 0;
}

TEST(a_bad_tx_word_ends_that_queue_with_an_error)
{
	static const uint32_t words[][3] = {
		/* laps ahead, size, kind */
		{ 0, 1001, GPUDX_TX_DEFAULT }, { 0, 0xffffff, GPUDX_TX_DEFAULT },
		{ 0, 10, GPUDX_TX_TIMED + 1 }, { 0, 10, UINT32_MAX },
		{ 100, 10, GPUDX_TX_DEFAULT },
	};
	int fd = udp_open("127.0.0.1");

	for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
		autoraw struct raw_queue q = raw_open(GPUDX__V1__DIRECTION__TX, udp_url(fd, ""));
		uint32_t bits = q.layout->slot_bits, seq = q.layout->first_seq;
		uint8_t lap = (uint8_t)(gpudx_ring_lap(bits, seq) + words[i][0]);

		gpudx_sys_store_release64((uint64_t *)(q.base + q.layout->words) +
						  gpudx_ring_slot(bits, seq),
					  gpudx_word(lap, words[i][1], words[i][2]));
		raw_wake(&q);
		await(gpudx_sys_load32(&q.header->status) == EPROTO);
		await(raw_ended(&q) == EPROTO);
		assert_true(udp_is_empty(fd));
	}
}

static void scribble(struct raw_queue *q, uint32_t seed)
{
	for (uint64_t i = 0; i < q->layout->data; i++)
		q->base[i] = (uint8_t)scramble(seed + (uint32_t)i);
}

TEST(scribbling_on_an_rx_ring_ends_that_queue_with_an_error)
{
	int fd = udp_open("127.0.0.1");

	for (uint32_t seed = 0; seed < 8; seed++) {
		autoraw struct raw_queue q = raw_open(GPUDX__V1__DIRECTION__RX, ANY_PORT);

		for (uint32_t round = 0; raw_ended(&q) == 0; round++) {
			assert_true(round < 5000);
			udp_send_train(fd, q.local, 0, 60, 1000, 1000);
			scribble(&q, scramble(seed) + round);
			usleep(500);
		}
		assert_int_equal(raw_ended(&q), EPROTO);
	}
}

TEST(a_ring_cannot_be_resized_nor_its_wake_socket_abused)
{
	int fd = udp_open("127.0.0.1");

	for (Gpudx__V1__Direction direction = 0; direction < 2; direction++) {
		unsigned before = holdings_of(daemon_pid);
		struct raw_queue q = raw_open(direction, direction ? udp_url(fd, "") : ANY_PORT);

		assert_int_equal(ftruncate(q.fds.fd[0], 0), -1);
		assert_int_equal(ftruncate(q.fds.fd[0], (off_t)(2 * q.layout->size)), -1);
		send_with_fds(q.fds.fd[1], "", 1, 3);
		for (uint32_t i = 0; i < 2000; i++)
			raw_wake(&q);

		/* The daemon's next wake-up goes to a closed socket. */
		close_fd(&q.fds.fd[1]);
		__atomic_store_n(&q.header->tenant_asleep, 1, __ATOMIC_SEQ_CST);
		udp_send(fd, q.local, 0, 10);
		usleep(5000);
		raw_close(&q);
		await(holdings_of(daemon_pid) == before);
	}
}

/* Whoever closes the last copy of this socket waits for a minute. `*far_end` keeps it so. */
static int lingering_socket(int *far_end)
{
	struct sockaddr_in at = { .sin_family = AF_INET,
				  .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	static const char filler[65536];

	*far_end = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (fd < 0 || *far_end < 0)
		abort();
	assert_errno_ok(bind(*far_end, (struct sockaddr *)&at, sizeof(at)));
	assert_errno_ok(listen(*far_end, 1));
	assert_errno_ok(getsockname(*far_end, (struct sockaddr *)&at, &(socklen_t){ sizeof(at) }));
	assert_errno_ok(connect(fd, (struct sockaddr *)&at, sizeof(at)));
	while (send(fd, filler, sizeof(filler), MSG_DONTWAIT) > 0)
		;
	assert_errno_ok(setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 60 },
				   sizeof(struct linger)));
	return fd;
}

TEST(a_descriptor_that_is_slow_to_close_holds_nobody_up)
{
	for (int by_bell = 0; by_bell < 2; by_bell++) {
		autoraw struct raw_queue q =
			raw_open(GPUDX__V1__DIRECTION__TX, "udp://127.0.0.1:9");
		autoclose int far_end = -1;
		struct wire_fds slow = { { lingering_socket(&far_end) }, 1 };

		daemon_signal(SIGSTOP);
		assert_int_equal(wire_send(by_bell ? q.fds.fd[1] : q.rpc.fd,
					   &REQUEST(GET_STATUS, .serial = 9).base, &slow),
				 0);
		wire_fds_close(&slow);
		assert_errno_ok(kill(daemon_pid, SIGCONT));
		await(gpudx_sys_load32(&q.header->status) == EPROTO);
		rpc_close(&q.rpc);
		await(daemon_usage().tenants == 1);
	}
}

TEST(a_closed_ring_keeps_none_of_the_daemons_memory)
{
	autoraw struct raw_queue q = raw_open(GPUDX__V1__DIRECTION__RX, ANY_PORT);
	struct stat st;

	assert_errno_ok(fstat(q.fds.fd[0], &st));
	assert_true(st.st_blocks * 512 >= (long)(256 * KiB));
	rpc_close(&q.rpc);
	await(fstat(q.fds.fd[0], &st) == 0 && st.st_blocks * 512 <= getpagesize());
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		neighbour_test(malformed_messages_end_that_connection_alone),
		neighbour_test(damaged_requests_get_an_answer_or_a_hang_up),
		neighbour_test(absurd_requests_are_refused_and_cost_nothing),
		neighbour_test(a_client_that_never_reads_is_cut_off),
		neighbour_test(a_descriptor_that_is_slow_to_close_holds_nobody_up),
		neighbour_test(a_closed_ring_keeps_none_of_the_daemons_memory),
		neighbour_test(a_bad_tx_word_ends_that_queue_with_an_error),
		neighbour_test(scribbling_on_an_rx_ring_ends_that_queue_with_an_error),
		neighbour_test(a_ring_cannot_be_resized_nor_its_wake_socket_abused),
	};

	(void)argc;
	return run_tests_matching(argv, tests, NULL);
}
