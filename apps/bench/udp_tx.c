/* udp-tx: a tenant writes and sends a flow, against a bare writer that sends from a pool. */
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "gpu.h"
#include "process.h"
#include "report.h"
#include "stream.h"
#include "threads.h"
#include "udp.h"

static void *host_tenant(void *arg)
{
	struct stream *stream = arg;
	uint32_t size = stream->shape.size, period = stream->flow->period, next = 0, limit = 0;
	struct gpudx_packet packets[64];
	unsigned batch = MIN(ARRAY_SIZE(packets), period);

	while (stream_wait_window(stream, next + batch, &limit)) {
		int count = gpudx_reserve(stream->queue, packets, batch, 0);

		if (count == -ETIMEDOUT) {
			relax();
			continue;
		}
		must_gpudx(count, "reserving");
		for (int i = 0; i < count; i++, next++) {
			memcpy(packets[i].data, stream->pool + (size_t)(next % period) * size,
			       size);
			memcpy(packets[i].data, &next, sizeof(next));
		}
		must_gpudx(gpudx_send(stream->queue, packets, (unsigned)count), "sending");
	}
	stream->flow->sent[0] = next;
	return NULL;
}

static void open_queue(struct stream *stream, struct gpudx_tenant *tenant)
{
	struct gpudx_queue_options options = queue_options(ON_GPU);
	char url[64];

	options.max_packet = stream->shape.size;
	/*
	 * In a ring smaller than the window, the tenant waits for slots and seldom for the reader.
	 */
	if (!options.slots && !options.ring_bytes)
		for (options.slots = 2; 4 * options.slots <= stream->flow->window;)
			options.slots *= 2;
	snprintf(url, sizeof(url), "udp://127.0.0.1:%u%s", udp_port(stream->read_fd),
		 stream->shape.offload ? "" : "?gso=off");
	must_gpudx(gpudx_tx_open(tenant, url, &options, &stream->queue), "opening a tx queue");
}

static double run_ours(struct stream_shape shape, uint32_t window, uint64_t *checked)
{
	struct gpudx_tenant *tenant = tenant_connect();
	struct stream stream;
	double rate;

	stream_open(&stream, shape, window);
	open_queue(&stream, tenant);
	stream.reader = thread_start(0, stream_read, &stream);
	if (ON_GPU)
		gpu_start_flow_writer(&(struct flow_launch){
			.queues = { gpu_descriptor(stream.queue) },
			.flows = { stream.flow },
			.count = 1,
			.claim = MIN(stream_claim(shape), window),
		});
	else
		stream.writer = thread_start(2, host_tenant, &stream);

	rate = streams_measure(&stream, 1);

	if (ON_GPU)
		gpu_finish();
	else
		thread_join(stream.writer);
	*checked += stream_drain(&stream);
	thread_join(stream.reader);
	stream_close(&stream);
	gpudx_disconnect(tenant);
	return rate;
}

static void run(const void *arg)
{
	struct stream_shape shape = *(const struct stream_shape *)arg;
	uint32_t window = stream_window(shape, udp_buffer_bytes());
	struct series ours = { 0 }, bare = { 0 };
	pid_t daemon = daemon_start(1);
	uint64_t checked = 0;

	for (uint64_t i = 0; i < settings.repeats; i++) {
		series_add(&ours, stream_figure(shape, run_ours(shape, window, &checked)));
		series_add(&bare, stream_figure(shape, streams_run_bare(shape, 1, window,
									stream_read, true)));
	}
	daemon_stop(daemon);

	report(&(struct row){
		.figure = "delivered",
		.unit = stream_unit(shape),
		.ours = &ours,
		.beside = { { "bare sendmmsg", &bare } },
		.target = { TARGET_AT_LEAST_TIMES, 0.85 },
		.checked = checked,
		.details = json_pack("{si}", "window_packets", window),
	});
}

static const struct bench_case cases[] = {
	{ "udp-tx/64", run, &(const struct stream_shape){ 64, false } },
	{ "udp-tx/1472", run, &(const struct stream_shape){ 1472, false } },
	{ "udp-tx/8192", run, &(const struct stream_shape){ 8192, false } },
	{ "udp-tx/64-gso", run, &(const struct stream_shape){ 64, true } },
	{ "udp-tx/1472-gso", run, &(const struct stream_shape){ 1472, true } },
	{ "udp-tx/8192-gso", run, &(const struct stream_shape){ 8192, true } },
};

const struct benchmark udp_tx_benchmark = {
	"udp-tx",
	"a kernel writes and sends a flow that a reader checks; against sendmmsg",
	cases,
	ARRAY_SIZE(cases),
};
