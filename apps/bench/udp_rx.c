/* udp-rx: a tenant checks every byte of a flow, against a bare reader that checks only numbers. */
#include <sys/param.h>
#include <sys/socket.h>

#include "gpu.h"
#include "process.h"
#include "report.h"
#include "stream.h"
#include "threads.h"
#include "udp.h"

struct rx_case {
	struct stream_shape shape;
	bool several;
};

static void *host_tenant(void *arg)
{
	struct stream *stream = arg;
	struct gpudx_packet packets[64];
	uint32_t next = 0;

	while (!LOAD(stream->drained)) {
		int count = gpudx_recv(stream->queue, packets, ARRAY_SIZE(packets), 0);

		if (count == -ETIMEDOUT) {
			relax();
			continue;
		}
		must_gpudx(count, "receiving");
		for (int i = 0; i < count; i++)
			stream_check(stream, next++, packets[i].data, packets[i].size);
		gpudx_release(stream->queue, packets, (unsigned)count);
		STORE(stream->flow->checked[0], next);
	}
	return NULL;
}

static void open_stream(struct stream *stream, struct gpudx_tenant *tenant,
			struct stream_shape shape)
{
	const char *url = shape.offload ? "udp://127.0.0.1:0" : "udp://127.0.0.1:0?gro=off";
	struct gpudx_queue_options options = queue_options(ON_GPU);
	struct gpudx_queue_info info;
	struct gpudx_queue *rx;
	uint32_t window;

	must_gpudx(gpudx_rx_open(tenant, url, &options, &rx), "opening an rx queue");
	info = queue_info(rx);
	window = stream_window(shape, MIN(info.burst_bytes, udp_buffer_bytes()));
	stream_open(stream, shape, window);
	stream->queue = rx;
	udp_connect(stream->write_fd, info.local.port);
}

static void start_tenants(struct stream *streams, unsigned count)
{
	struct flow_launch launch = { .count = count, .claim = stream_claim(streams->shape) };

	if (ON_GPU) {
		for (unsigned i = 0; i < count; i++) {
			launch.queues[i] = gpu_descriptor(streams[i].queue);
			launch.flows[i] = streams[i].flow;
			streams[i].counters = (unsigned)(settings.blocks * settings.threads / 32);
			/* The kernel learns from this one where the queue's numbering starts. */
			must(send(streams[i].write_fd, "", 1, 0), "send");
		}
		gpu_start_flow_reader(&launch);
	} else {
		for (unsigned i = 0; i < count; i++)
			streams[i].reader = thread_start(2 * count + i, host_tenant, &streams[i]);
	}
}

static double run_ours(struct stream_shape shape, unsigned count, uint32_t *window,
		       uint64_t *checked)
{
	struct gpudx_tenant *tenant = tenant_connect();
	struct stream streams[MAX_FLOWS];
	double rate;

	for (unsigned i = 0; i < count; i++) {
		open_stream(&streams[i], tenant, shape);
		*window = streams[i].flow->window;
	}
	start_tenants(streams, count);
	for (unsigned i = 0; i < count; i++)
		streams[i].writer = thread_start(2 * i, stream_write, &streams[i]);

	rate = streams_measure(streams, count);

	for (unsigned i = 0; i < count; i++) {
		thread_join(streams[i].writer);
		*checked += stream_drain(&streams[i]);
		if (ON_GPU)
			gpudx_queue_stop(streams[i].queue);
		else
			thread_join(streams[i].reader);
	}
	if (ON_GPU)
		gpu_finish();
	for (unsigned i = 0; i < count; i++)
		stream_close(&streams[i]);
	gpudx_disconnect(tenant);
	return rate;
}

/* A queue takes a writer, a worker and perhaps a host tenant. Two CPUs are left for the rest. */
static unsigned queues_that_fit(void)
{
	unsigned fit = (MAX(cpu_count(), 2) - 2) / (ON_GPU ? 2 : 3);

	return settings.queues ? (unsigned)settings.queues : MAX(2, MIN(7, fit));
}

static void run(const void *arg)
{
	const struct rx_case *rx = arg;
	struct stream_shape shape = rx->shape;
	unsigned count = rx->several ? queues_that_fit() : 1;
	struct series ours = { 0 }, bare = { 0 };
	pid_t daemon = daemon_start(count);
	uint64_t checked = 0;
	uint32_t window = 0;

	for (uint64_t i = 0; i < settings.repeats; i++) {
		series_add(&ours, stream_figure(shape, run_ours(shape, count, &window, &checked)));
		series_add(&bare, stream_figure(shape, streams_run_bare(shape, count, window,
									stream_skim, false)));
	}
	daemon_stop(daemon);

	report(&(struct row){
		.figure = "delivered",
		.unit = stream_unit(shape),
		.ours = &ours,
		.beside = { { "bare recvmmsg", &bare } },
		.target = rx->several ? (struct target){ TARGET_AT_LEAST, 150 }
				      : (struct target){ TARGET_AT_LEAST_TIMES, 0.85 },
		.checked = checked,
		.details = json_pack("{si si}", "queues", count, "window_packets", window),
	});
}

static const struct bench_case cases[] = {
	{ "udp-rx/64", run, &(const struct rx_case){ .shape = { 64, false } } },
	{ "udp-rx/1472", run, &(const struct rx_case){ .shape = { 1472, false } } },
	{ "udp-rx/8192", run, &(const struct rx_case){ .shape = { 8192, false } } },
	{ "udp-rx/64-gso", run, &(const struct rx_case){ .shape = { 64, true } } },
	{ "udp-rx/1472-gso", run, &(const struct rx_case){ .shape = { 1472, true } } },
	{ "udp-rx/8192-gso", run, &(const struct rx_case){ .shape = { 8192, true } } },
	{ "udp-rx/queues", run, &(const struct rx_case){ { 8192, true }, .several = true } },
};

const struct benchmark udp_rx_benchmark = {
	"udp-rx",
	"a kernel checks every byte of a loss-free flow; against recvmmsg",
	cases,
	ARRAY_SIZE(cases),
};
