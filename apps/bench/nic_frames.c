/*
 * nic/8k-*: a stream assembles the packets of a port into frames. Every frame must be whole and in
 * its turn. Before the timed part for a lap of the ring, and after it, every byte is checked too.
 */
#include <inttypes.h>
#include <sys/param.h>

#include "frames.h"
#include "frames_kernels.h"
#include "gpu.h"
#include "nic.h"
#include "nic_cable.h"
#include "process.h"
#include "report.h"
#include "threads.h"

#define GPU_RING (256 * MiB)
#define BASELINE_FRAMES 2

struct run {
	struct cable *cable;
	uint32_t window, steps;
	uint32_t taken;  /* packets */
	uint8_t *frames; /* pinned: the baseline's, or a copy of ours to check */
	uint8_t expected[LARGE_BYTES];

	struct gpudx_queue *queue;
	struct gpudx_stream *stream;
	void (*take_frame)(struct run *run, bool check);
	uint64_t checked;
	double rate; /* GB/s */
};

static size_t frame_bytes(const struct run *run)
{
	return (size_t)run->steps * LARGE_BYTES;
}

static void check_frame(struct run *run, const uint8_t *frame)
{
	for (uint32_t i = 0; i < run->steps; i++) {
		memcpy(run->expected, &(uint32_t){ run->taken + i }, sizeof(uint32_t));
		if (memcmp(frame + (size_t)i * LARGE_BYTES, run->expected, LARGE_BYTES) != 0)
			fail("packet %u is wrong in its frame", run->taken + i);
	}
	run->checked += run->steps;
}

static void take_ours(struct run *run, bool check)
{
	const struct gpudx_frame *frame;
	int r = gpudx_stream_next(run->stream, &frame, PATIENCE);

	if (r < 0 || !(frame->flags & GPUDX_FRAME_WHOLE))
		queue_check_drops(run->queue);
	must_gpudx(r, "taking a frame");
	if (!(frame->flags & GPUDX_FRAME_WHOLE) || frame->step != run->taken ||
	    frame->bytes != frame_bytes(run))
		fail("the frame from packet %u is missing, or not whole", run->taken);
	if (ON_GPU && check)
		gpu_copy(run->frames, frame->data, frame->bytes);
	if (check)
		check_frame(run, ON_GPU ? run->frames : frame->data);
	gpudx_frame_release(frame);
}

/* The usual way with DPDK, less the copy to the GPU, which could run beside it. */
static void take_baseline(struct run *run, bool check)
{
	uint8_t *frame = run->frames + run->taken / run->steps % BASELINE_FRAMES * frame_bytes(run);
	uint64_t start = gpudx_now();

	/* No burst may reach into the next frame. */
	STORE(run->cable->feed->limit, run->taken + run->steps);
	for (uint32_t placed = 0; placed < run->steps;) {
		struct iovec packets[PORT_BURST];
		unsigned count = dpdk->receive(run->cable->near, packets);

		for (unsigned i = 0; i < count; i++, placed++) {
			const uint8_t *packet = packets[i].iov_base;
			uint32_t step;

			memcpy(&step, packet + sizeof(step), sizeof(step));
			step = (step - run->taken) % VDIF_RATE;
			if (packets[i].iov_len != signal_size(&large_signal) || step >= run->steps)
				fail("the baseline got a wrong packet");
			memcpy(frame + (size_t)step * LARGE_BYTES, packet + VDIF_HEADER,
			       LARGE_BYTES);
		}
		if (count)
			continue;
		if (gpudx_now() - start > PATIENCE)
			fail("the baseline lost a packet");
		relax();
	}
	if (check)
		check_frame(run, frame);
}

/* Takes frames until both amounts are reached, and returns GB/s. */
static double take_frames(struct run *run, uint32_t packets, uint64_t ns, bool check)
{
	uint64_t start = gpudx_now();
	uint32_t first = run->taken;

	do {
		if (run->stream)
			STORE(run->cable->feed->limit, run->taken + run->window);
		run->take_frame(run, check);
		run->taken += run->steps;
	} while (run->taken - first < packets || gpudx_now() - start < ns);
	return (double)(run->taken - first) * LARGE_BYTES / (double)(gpudx_now() - start);
}

/* The warm-up also uses up what had piled up in the ring during the checks. */
static void *measure(void *arg)
{
	struct run *run = arg;

	take_frames(run, run->window / 2 * 5, 0, true);
	take_frames(run, 2 * run->window, warm_up_ns(), false);
	run->rate = take_frames(run, run->window, run_ns(), false);
	take_frames(run, 2 * run->steps, 0, true);
	return NULL;
}

static void run_in_seat(struct run *run, unsigned seat)
{
	run->taken = 0;
	cable_connect(run->cable, 0);
	thread_join(thread_start(seat, measure, run));
}

static void run_ours(struct run *run)
{
	struct gpudx_queue_options options = queue_options(ON_GPU);
	struct gpudx_stream_options stream = {
		.size = sizeof(stream),
		.format = signal_format(&large_signal),
		.memory = options.memory,
		.deadline_ns = 60 * GPUDX_SECOND, /* open frames outlast the checks */
	};
	struct gpudx_tenant *tenant;

	if (ON_GPU && !options.ring_bytes)
		options.ring_bytes = GPU_RING;
	cable_start_daemon(run->cable);
	tenant = tenant_connect();
	run->queue = cable_open_queue(run->cable, tenant, &options, &run->window);
	stream.steps = run->steps = MAX(1, MIN(signal_steps(&large_signal), run->window / 4));
	if (!run->frames)
		run->frames = shared_alloc(BASELINE_FRAMES * frame_bytes(run));
	must_gpudx(gpudx_stream_open(&run->queue, 1, &stream, &run->stream), "opening a stream");

	run->take_frame = take_ours;
	run_in_seat(run, 2);

	queue_check_drops(run->queue);
	gpudx_stream_close(run->stream);
	run->stream = NULL;
	gpudx_disconnect(tenant);
	cable_stop(run->cable);
}

static double run_baseline(struct run run)
{
	cable_open_near(run.cable);
	run.take_frame = take_baseline;
	run.window = run.steps;
	run_in_seat(&run, 1);
	cable_stop(run.cable);
	return run.rate;
}

static double copy_rate(void)
{
	size_t bytes = ON_GPU ? GPU_RING : 32 * MiB;
	void *from = shared_alloc(bytes), *to = ON_GPU ? gpu_alloc(bytes) : must_alloc(bytes);
	uint64_t start = 0, copies = 0;

	/* The first is not timed. */
	for (; copies < 2 || gpudx_now() - start < run_ns(); copies++) {
		if (copies == 1)
			start = gpudx_now();
		if (ON_GPU)
			gpu_copy(to, from, bytes);
		else
			memcpy(to, from, bytes);
		__asm__ volatile("" : : "r"(to) : "memory");
	}
	start = gpudx_now() - start;
	if (ON_GPU)
		gpu_free(to);
	else
		free(to);
	shared_free(from);
	return (double)((copies - 1) * bytes) / (double)start;
}

void nic_frames(const void *arg)
{
	struct series ours = { 0 }, copy = { 0 }, baseline = { 0 };
	struct cable cable;
	struct run run = { .cable = &cable };

	if (!cable_open(&cable, TRAFFIC_LARGE, *(const bool *)arg))
		return;
	feed_fill(run.expected, LARGE_BYTES, 0, 1);
	for (uint64_t i = 0; i < settings.repeats; i++) {
		run_ours(&run);
		series_add(&ours, run.rate);
		series_add(&baseline, run_baseline(run));
		series_add(&copy, copy_rate());
	}
	shared_free(run.frames);
	cable_close(&cable);

	report(&(struct row){
		.figure = "into frames",
		.unit = "GB/s",
		.ours = &ours,
		.beside = { { "copy", &copy }, { "CPU reassembly", &baseline } },
		.target = { ON_GPU && cable.is_dedicated ? TARGET_AT_LEAST_TIMES : TARGET_NONE,
			    0.85 },
		.checked = run.checked,
		.details = json_pack("{si si ss}", "window_packets", run.window, "steps", run.steps,
				     "note", cable_note(&cable)),
	});
}
