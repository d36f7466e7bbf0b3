#include "stream.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "gpu.h"
#include "process.h"
#include "threads.h"
#include "udp.h"

/* One system call moves this much at most, which keeps its buffers in the L2 cache. */
#define BATCH_BYTES (256 * KiB)
#define BATCH_MESSAGES 32

uint32_t stream_window(struct stream_shape shape, uint64_t buffer_bytes)
{
	/* The kernel charges a socket for whole allocations, and for each message's bookkeeping. */
	uint64_t cost = shape.offload ? shape.size + 64 : 2 * shape.size + 1024;

	return (uint32_t)MAX(1, MIN(settings.window / shape.size, buffer_bytes / 2 / cost));
}

static uint8_t *make_pool(const struct flow *flow)
{
	uint32_t words = flow->size / 4, *pool = must_alloc((size_t)flow->period * flow->size);

	for (uint32_t packet = 0; packet < flow->period; packet++)
		for (uint32_t i = 0, salt = flow_salt(packet, flow->period); i < words; i++)
			pool[packet * words + i] = flow_word(salt, i);
	return (uint8_t *)pool;
}

void stream_open(struct stream *stream, struct stream_shape shape, uint32_t window)
{
	unsigned most = shape.offload ? MIN(UDP_MAX_SEGMENTS, GPUDX_MAX_PACKET / shape.size) : 1;
	unsigned segments = MIN(most, window);
	unsigned batch = MIN(BATCH_BYTES / shape.size, window / 4);

	*stream = (struct stream){
		.flow = shared_alloc(sizeof(struct flow)),
		.shape = shape,
		.segments = segments,
		.messages = MAX(1, MIN(BATCH_MESSAGES, batch / segments)),
		.counters = 1,
		.write_fd = udp_open(),
		.read_fd = udp_open(),
	};
	stream->flow->size = shape.size;
	stream->flow->period = stream->segments * stream->messages;
	stream->flow->window = window;
	stream->pool = make_pool(stream->flow);
	stream->expected = make_pool(stream->flow);
	if (shape.offload) {
		udp_enable_gso(stream->write_fd, shape.size);
		udp_enable_gro(stream->read_fd);
	}
}

void stream_close(struct stream *stream)
{
	gpudx_queue_close(stream->queue);
	close(stream->write_fd);
	close(stream->read_fd);
	free(stream->pool);
	free(stream->expected);
	shared_free(stream->flow);
}

static uint32_t count_checked(const struct stream *stream)
{
	uint32_t sum = 0;

	for (unsigned i = 0; i < stream->counters; i++)
		sum += LOAD(stream->flow->checked[i]);
	return sum;
}

bool stream_wait_window(struct stream *stream, uint32_t end, uint32_t *limit)
{
	while (!LOAD(stream->flow->stop) && end < MAX_FLOW_PACKETS) {
		if (end > *limit)
			*limit = count_checked(stream) + stream->flow->window;
		if (end <= *limit)
			return true;
		relax();
	}
	return false;
}

void *stream_write(void *arg)
{
	struct stream *stream = arg;
	size_t size = stream->shape.size;
	uint32_t period = stream->flow->period, next = 0, limit = 0;
	struct mmsghdr messages[BATCH_MESSAGES];
	struct iovec parts[BATCH_MESSAGES];

	udp_lay_out(messages, parts, stream->messages, stream->pool, stream->segments * size);
	while (stream_wait_window(stream, next + period, &limit)) {
		for (uint32_t i = 0; i < period; i++, next++)
			memcpy(stream->pool + i * size, &next, sizeof(next));
		udp_send_all(stream->write_fd, messages, stream->messages);
	}
	stream->flow->sent[0] = next;
	return NULL;
}

static void check_number(uint32_t number, const uint8_t *data)
{
	uint32_t found;

	memcpy(&found, data, sizeof(found));
	if (found != number)
		fail("packet %u came where %u was due", found, number);
}

void stream_check(const struct stream *stream, uint32_t number, const uint8_t *data, uint32_t size)
{
	const uint8_t *expected = stream->expected + (size_t)(number % stream->flow->period) * size;

	if (size != stream->shape.size)
		fail("packet %u has %u bytes, not %u", number, size, stream->shape.size);
	check_number(number, data);
	if (memcmp(data + sizeof(number), expected + sizeof(number), size - sizeof(number)) != 0)
		fail("packet %u has wrong contents", number);
}

static void read_socket(struct stream *stream, bool every_byte)
{
	uint32_t size = stream->shape.size, next = 0;
	size_t room = stream->shape.offload ? MIN(64 * KiB, (size_t)UDP_MAX_SEGMENTS * size) : size;
	unsigned batch = MIN(BATCH_MESSAGES, BATCH_BYTES / room);
	uint8_t *buffer = must_alloc(batch * room);
	struct mmsghdr messages[BATCH_MESSAGES];
	struct iovec parts[BATCH_MESSAGES];

	udp_lay_out(messages, parts, batch, buffer, room);
	while (!LOAD(stream->drained)) {
		unsigned count = udp_poll(stream->read_fd, messages, batch);

		for (unsigned i = 0; i < count; i++) {
			const uint8_t *data = buffer + i * room, *end = data + messages[i].msg_len;

			if (messages[i].msg_len % size || messages[i].msg_hdr.msg_flags & MSG_TRUNC)
				fail("packet %u has the wrong size", next);
			for (; data < end; data += size, next++) {
				if (every_byte)
					stream_check(stream, next, data, size);
				else
					check_number(next, data);
			}
		}
		if (count)
			STORE(stream->flow->checked[0], next);
		else
			relax();
	}
	free(buffer);
}

void *stream_skim(void *stream)
{
	read_socket(stream, false);
	return NULL;
}

void *stream_read(void *stream)
{
	read_socket(stream, true);
	return NULL;
}

static void check_kernel(const struct flow *flow)
{
	if (LOAD(flow->wrong))
		fail("the kernel found packet %u wrong", LOAD(flow->wrong) - 1);
	if (LOAD(flow->status))
		fail("a wait in the kernel failed: %s", gpudx_strerror(LOAD(flow->status)));
}

static void wait_checked(const struct stream *stream, uint32_t goal)
{
	uint64_t start = gpudx_now();

	while (count_checked(stream) < goal && !LOAD(stream->flow->wrong) &&
	       !LOAD(stream->flow->status) && gpudx_now() - start < PATIENCE)
		sleep_ns(GPUDX_MS / 10);
	if (count_checked(stream) >= goal && !LOAD(stream->flow->wrong))
		return;

	/* The likeliest cause first: a lost packet makes all later ones look wrong. */
	if (stream->queue)
		queue_check_drops(stream->queue);
	if (ON_GPU)
		gpu_check();
	check_kernel(stream->flow);
	fail("packet %u never came", count_checked(stream));
}

double streams_measure(struct stream *streams, unsigned count)
{
	uint32_t before[MAX_FLOWS];
	uint64_t start, packets = 0;

	for (unsigned i = 0; i < count; i++)
		wait_checked(&streams[i], 1);
	sleep_ns(warm_up_ns());

	start = gpudx_now();
	for (unsigned i = 0; i < count; i++)
		before[i] = count_checked(&streams[i]);
	sleep_ns(run_ns());
	for (unsigned i = 0; i < count; i++)
		wait_checked(&streams[i], before[i] + 1);
	for (unsigned i = 0; i < count; i++) {
		packets += count_checked(&streams[i]) - before[i];
		STORE(streams[i].flow->stop, 1);
	}
	return (double)packets * GPUDX_SECOND / (double)(gpudx_now() - start);
}

uint32_t stream_drain(struct stream *stream)
{
	uint32_t sent = 0;

	for (unsigned i = 0; i < MAX_WARPS; i++)
		sent += stream->flow->sent[i];
	wait_checked(stream, sent);
	check_kernel(stream->flow);
	if (count_checked(stream) != sent)
		fail("%u packets were sent, but %u came", sent, count_checked(stream));
	if (stream->queue)
		queue_check_drops(stream->queue);
	STORE(stream->drained, 1);
	return sent;
}

double streams_run_bare(struct stream_shape shape, unsigned count, uint32_t window,
			void *(*reader)(void *), bool swap)
{
	struct stream streams[MAX_FLOWS];
	double rate;

	for (unsigned i = 0; i < count; i++) {
		stream_open(&streams[i], shape, window);
		udp_connect(streams[i].write_fd, udp_port(streams[i].read_fd));
	}
	for (unsigned i = 0; i < count; i++) {
		streams[i].reader = thread_start(2 * i + !swap, reader, &streams[i]);
		streams[i].writer = thread_start(2 * i + swap, stream_write, &streams[i]);
	}
	rate = streams_measure(streams, count);
	for (unsigned i = 0; i < count; i++) {
		thread_join(streams[i].writer);
		stream_drain(&streams[i]);
		thread_join(streams[i].reader);
		stream_close(&streams[i]);
	}
	return rate;
}

const char *stream_unit(struct stream_shape shape)
{
	return shape.size < KiB ? "Mpps" : "Gb/s";
}

double stream_figure(struct stream_shape shape, double packets_per_second)
{
	return packets_per_second * (shape.size < KiB ? 1e-6 : shape.size * 8e-9);
}

unsigned stream_claim(struct stream_shape shape)
{
	return (unsigned)(settings.claim ? settings.claim : MIN(32, MAX(1, 16 * KiB / shape.size)));
}
