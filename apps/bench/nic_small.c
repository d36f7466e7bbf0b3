/* nic/64-*: a tenant checks every byte of a flow from a port, against a loop on the bare port. */
#include <sys/param.h>

#include "gpu.h"
#include "nic.h"
#include "nic_cable.h"
#include "process.h"
#include "report.h"
#include "stream.h"
#include "threads.h"

/* Its streams have a period of SMALL_PERIOD, given a window of at least MIN_WINDOW. */
static const struct stream_shape shape = { .size = SMALL_BYTES };
#define MIN_WINDOW (4 * SMALL_PERIOD)

struct run {
	struct stream stream;
	struct cable *cable;
	bool every_byte;
};

/* Keeps the feed a window ahead of the checks. */
static void *allow_packets(void *arg)
{
	struct run *run = arg;
	struct flow *flow = run->stream.flow;
	uint32_t limit = 0;

	while (stream_wait_window(&run->stream, limit + flow->window / 16, &limit)) {
		STORE(run->cable->feed->limit, limit);
		flow->sent[0] = limit;
	}
	return NULL;
}

/* As stream_check(), but quick enough not to be what is measured. */
static inline void check(const struct stream *stream, uint32_t number, const uint8_t *data,
			 size_t size, bool every_byte)
{
	const uint8_t *expected = stream->expected + (size_t)(number % SMALL_PERIOD) * SMALL_BYTES;
	uint32_t wrong, word, due;

	memcpy(&word, data, sizeof(word));
	wrong = (word ^ number) | (size != SMALL_BYTES);
	if (every_byte) {
		for (size_t at = 0; at < SMALL_BYTES; at += sizeof(word)) {
			memcpy(&word, data + at, sizeof(word));
			memcpy(&due, expected + at, sizeof(due));
			wrong |= (word ^ due) & -(uint32_t)(at != 0);
		}
	}
	if (wrong)
		stream_check(stream, number, data, (uint32_t)size);
}

static void *read_port(void *arg)
{
	struct run *run = arg;
	uint32_t next = 0;

	while (!LOAD(run->stream.drained)) {
		struct iovec payloads[PORT_BURST];
		unsigned count = dpdk->receive(run->cable->near, payloads);

		for (unsigned i = 0; i < count; i++)
			check(&run->stream, next++, payloads[i].iov_base, payloads[i].iov_len,
			      run->every_byte);
		if (count)
			STORE(run->stream.flow->checked[0], next);
		else
			relax();
	}
	return NULL;
}

static void *read_queue(void *arg)
{
	struct stream *stream = arg;
	uint32_t next = 0;

	while (!LOAD(stream->drained)) {
		struct gpudx_packet packets[256];
		int count = gpudx_recv(stream->queue, packets, ARRAY_SIZE(packets), 0);

		if (count == -ETIMEDOUT) {
			relax();
			continue;
		}
		must_gpudx(count, "receiving");
		for (int i = 0; i < count; i++)
			check(stream, next++, packets[i].data, packets[i].size, true);
		gpudx_release(stream->queue, packets, (unsigned)count);
		STORE(stream->flow->checked[0], next);
	}
	return NULL;
}

static double measure(struct run *run, uint64_t *checked)
{
	pthread_t thread = thread_start(settings.nic ? 3 : 0, allow_packets, run);
	double rate = streams_measure(&run->stream, 1);

	thread_join(thread);
	*checked += stream_drain(&run->stream);
	return stream_figure(shape, rate);
}

static void start_kernel(struct run *run)
{
	struct flow_launch launch = { .count = 1, .claim = stream_claim(shape) };

	if (!ON_GPU)
		return;
	launch.queues[0] = gpu_descriptor(run->stream.queue);
	launch.flows[0] = run->stream.flow;
	run->stream.counters = (unsigned)(settings.blocks * settings.threads / 32);
	/* The kernel learns from packet -1 where the queue's numbering starts. */
	STORE(run->cable->feed->limit, 0);
	gpu_start_flow_reader(&launch);
}

static double run_ours(struct cable *cable, uint32_t *window, uint64_t *checked)
{
	struct gpudx_queue_options options = queue_options(ON_GPU);
	struct run run = { .cable = cable };
	struct gpudx_tenant *tenant;
	struct gpudx_queue *queue;
	double mpps;

	/* Each packet then takes a whole buffer. */
	if (ON_GPU && cable->is_dedicated && !options.ring_bytes)
		options.ring_bytes = 64 * MiB;
	cable_start_daemon(cable);
	tenant = tenant_connect();
	queue = cable_open_queue(cable, tenant, &options, window);
	*window = (uint32_t)MIN(*window, settings.window / SMALL_BYTES);
	if (*window < MIN_WINDOW)
		fail("the ring holds too few packets");
	stream_open(&run.stream, shape, *window);
	run.stream.queue = queue;
	cable_connect(cable, ON_GPU ? UINT32_MAX : 0);
	if (ON_GPU)
		start_kernel(&run);
	else
		run.stream.reader = thread_start(2, read_queue, &run.stream);

	mpps = measure(&run, checked);

	if (ON_GPU) {
		gpudx_queue_stop(queue);
		gpu_finish();
	} else {
		thread_join(run.stream.reader);
	}
	stream_close(&run.stream);
	gpudx_disconnect(tenant);
	cable_stop(cable);
	return mpps;
}

static double run_bare(struct cable *cable, uint32_t window, bool every_byte)
{
	struct run run = { .cable = cable, .every_byte = every_byte };
	uint64_t checked = 0;
	double mpps;

	stream_open(&run.stream, shape, window);
	cable_open_near(cable);
	cable_connect(cable, 0);
	run.stream.reader = thread_start(1, read_port, &run);
	mpps = measure(&run, &checked);
	thread_join(run.stream.reader);
	cable_stop(cable);
	stream_close(&run.stream);
	return mpps;
}

void nic_small(const void *arg)
{
	struct series ours = { 0 }, floor = { 0 }, on_cpu = { 0 };
	uint64_t checked = 0;
	uint32_t window = 0;
	struct cable cable;

	if (!cable_open(&cable, TRAFFIC_SMALL, *(const bool *)arg))
		return;
	for (uint64_t i = 0; i < settings.repeats; i++) {
		series_add(&ours, run_ours(&cable, &window, &checked));
		series_add(&floor, run_bare(&cable, window, false));
		series_add(&on_cpu, run_bare(&cable, window, true));
	}
	cable_close(&cable);

	report(&(struct row){
		.figure = "delivered",
		.unit = "Mpps",
		.ours = &ours,
		.beside = { { "bare rx_burst", &floor }, { "checked in place", &on_cpu } },
		.target = { TARGET_AT_LEAST, 40 },
		.checked = checked,
		.details =
			json_pack("{si ss}", "window_packets", window, "note", cable_note(&cable)),
	});
}
