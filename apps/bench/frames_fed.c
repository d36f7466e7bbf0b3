/*
 * frames/gpu-* and frames/pinned-*: a stream is fed one buffer of packets again and again, with new
 * packets in it for each pass. The first and last passes check every sample, and are not timed.
 */
#include <inttypes.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "frames.h"
#include "frames_kernels.h"
#include "gpu.h"
#include "report.h"

struct feed {
	const struct signal *signal;
	bool pinned;
	uint32_t steps; /* in a frame */
	uint32_t count; /* packets in a pass: a power of two */
	size_t bytes;   /* of those */
	void *packets;
	void *scratch; /* what the floor and the baseline write */

	struct gpudx_stream *stream;
	uint64_t fed;     /* packets so far */
	uint64_t taken;   /* packets' places in the frames so far */
	uint64_t checked; /* of those */
};

static bool has_baseline(const struct signal *signal)
{
	return ON_GPU && signal->wire == WIRE_VDIF && signal->bits == 8 && !signal->disturbed;
}

/* Shared pages, pinned afterwards: that is how a ring is made. */
static void *alloc_ring(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	must(memory == MAP_FAILED ? -1 : 0, "mmap");
	madvise(memory, size, MADV_HUGEPAGE);
	if (ON_GPU)
		gpu_pin(memory, size);
	return memory;
}

static void feed_open(struct feed *feed, const struct signal *signal, bool pinned)
{
	uint64_t payload = !ON_GPU ? 32 * MiB : pinned ? 512 * MiB : 4 * GiB;
	struct gpudx_stream_options options = {
		.size = sizeof(options),
		.format = signal_format(signal),
		.memory = ON_GPU ? GPUDX_MEMORY_GPU : GPUDX_MEMORY_HOST,
		.convert = signal->convert,
		.steps = signal_steps(signal),
		.deadline_ns =
			60 * GPUDX_SECOND, /* open frames outlast the pauses between passes */
	};
	size_t scratch;

	*feed = (struct feed){ signal, pinned, options.steps, .count = 2 * SHUFFLE };
	payload = settings.feed ? settings.feed : payload;
	while (UINT64_C(3) * feed->count * signal->payload / 2 < payload)
		feed->count *= 2;
	feed->bytes = (size_t)feed->count * signal_size(signal);
	scratch = MAX(feed->bytes, has_baseline(signal) ? feed->count * signal_output(signal) : 0);
	feed->packets = ON_GPU && !pinned ? gpu_alloc(feed->bytes) : alloc_ring(feed->bytes);
	feed->scratch = ON_GPU ? gpu_alloc(scratch) : must_alloc(scratch);
	must_gpudx(gpudx_stream_open(NULL, 0, &options, &feed->stream), "opening a stream");
}

static void feed_close(struct feed *feed)
{
	gpudx_stream_close(feed->stream);
	if (ON_GPU && feed->pinned)
		gpu_unpin(feed->packets);
	if (ON_GPU && !feed->pinned)
		gpu_free(feed->packets);
	else
		munmap(feed->packets, feed->bytes);
	if (ON_GPU)
		gpu_free(feed->scratch);
	else
		free(feed->scratch);
}

static void write_packets(const struct feed *feed)
{
	uint32_t *word = feed->packets;

	if (ON_GPU) {
		gpu_write_packets(feed->signal, feed->packets, feed->fed, feed->count);
		return;
	}
	for (uint32_t packet = 0; packet < feed->count; packet++) {
		uint64_t number = signal_arrival(feed->signal, feed->fed + packet);

		for (uint32_t i = 0; i < signal_size(feed->signal) / 4; i++)
			*word++ = signal_word(feed->signal, number, i);
	}
}

static uint32_t host_check_frame(const struct signal *signal, const char *place, uint64_t first,
				 uint32_t steps)
{
	uint32_t elements = signal_elements(signal);

	for (uint32_t index = 0; index < steps * signal_step_packets(signal); index++) {
		uint64_t number = signal_at(signal, first, steps, index);

		for (uint32_t i = 0; i < elements; i++)
			if (!signal_holds(signal, number, place, i))
				return index + 1;
		place += signal_output(signal);
	}
	return 0;
}

static void check_samples(const struct signal *signal, const void *data, uint64_t first,
			  uint32_t steps, const char *whose)
{
	uint32_t wrong = ON_GPU ? gpu_check_frame(signal, data, first, steps)
				: host_check_frame(signal, data, first, steps);

	if (wrong)
		fail("place %u is wrong in %s frame from packet %" PRIu64, wrong - 1, whose, first);
}

static void check_mask(const struct feed *feed, const struct gpudx_frame *frame, uint32_t places)
{
	for (uint32_t i = 0; i < places; i++) {
		uint64_t number = signal_at(feed->signal, feed->taken, feed->steps, i);

		if (frame->mask[i * frame->parts / feed->signal->parts] !=
		    !signal_lost(feed->signal, number))
			fail("the mask is wrong about packet %" PRIu64, number);
	}
}

static void take_frame(struct feed *feed, const struct gpudx_frame *frame, bool check)
{
	const struct signal *signal = feed->signal;
	uint32_t places = feed->steps * signal_step_packets(signal);

	if (frame->step * signal_step_packets(signal) != feed->taken ||
	    frame->bytes != places * signal_output(signal))
		fail("a frame of %" PRIu64 " bytes at step %" PRIu64 " came where packet %" PRIu64
		     " was due",
		     frame->bytes, frame->step, feed->taken);
	if (check && feed->taken + places <= feed->fed) {
		check_mask(feed, frame, places);
		check_samples(signal, frame->data, feed->taken, feed->steps, "the stream's");
		feed->checked += places;
	}
	feed->taken += places;
	gpudx_frame_release(frame);
}

static void take_frames(struct feed *feed, int until, bool check)
{
	const struct gpudx_frame *frame;
	int r;

	while ((r = gpudx_stream_next(feed->stream, &frame, PATIENCE)) != until) {
		must_gpudx(r, "taking a frame");
		take_frame(feed, frame, check);
	}
}

/* These three return the nanoseconds that they took. */
static uint64_t pass_ours(struct feed *feed, bool check)
{
	size_t size = signal_size(feed->signal);
	uint64_t start = gpudx_now();

	must_gpudx(gpudx_stream_feed(feed->stream, feed->packets, size, size, feed->count),
		   "feeding the stream");
	feed->fed += feed->count;
	take_frames(feed, -EAGAIN, check);
	return gpudx_now() - start;
}

static uint64_t pass_copy(const struct feed *feed)
{
	uint64_t start = gpudx_now();

	if (ON_GPU)
		gpu_copy(feed->scratch, feed->packets, feed->bytes);
	else
		memcpy(feed->scratch, feed->packets, feed->bytes);
	return gpudx_now() - start;
}

static uint64_t pass_baseline(const struct feed *feed, bool check)
{
	uint64_t start = gpudx_now();

	if (!ON_GPU || !has_baseline(feed->signal))
		return 0;
	gpu_reorder(feed->signal, feed->scratch, feed->packets, feed->count);
	if (check)
		check_samples(feed->signal, feed->scratch, feed->fed,
			      feed->count / feed->signal->channels, "the baseline's");
	return gpudx_now() - start;
}

static void pass_checked(struct feed *feed)
{
	write_packets(feed);
	pass_copy(feed);
	pass_baseline(feed, true);
	pass_ours(feed, true);
}

/* A second copy counts as late if the first has completed its frame. */
static void finish(struct feed *feed)
{
	struct gpudx_stream_stats stats = { .size = sizeof(stats) };
	uint64_t losses = signal_losses(feed->signal, feed->fed);

	gpudx_stream_finish(feed->stream, 0);
	take_frames(feed, -ENODATA, true);
	must_gpudx(gpudx_stream_get_stats(feed->stream, &stats), "reading the stream's counters");
	if (stats.placed != feed->fed - losses || stats.duplicate + stats.late != losses ||
	    feed->taken < feed->fed)
		fail("of %" PRIu64 " packets, %" PRIu64 " of them copies, %" PRIu64
		     " were placed, %" PRIu64 " duplicate and %" PRIu64
		     " late, in frames of %" PRIu64,
		     feed->fed, losses, stats.placed, stats.duplicate, stats.late, feed->taken);
}

/* What a packet moves across the bus that binds: PCIe, or else the memory's, in and out. */
static double bytes_moved(const struct feed *feed, size_t written)
{
	return (double)(signal_size(feed->signal) + (feed->pinned ? 0 : written));
}

static struct target target_of(const struct feed *feed)
{
	if (!ON_GPU || (feed->pinned && feed->signal->payload < KiB))
		return (struct target){ .kind = TARGET_NONE };
	if (feed->signal->payload < KiB)
		return (struct target){ TARGET_AT_LEAST, 500 };
	return (struct target){ TARGET_AT_LEAST_TIMES, feed->pinned ? 0.85 : 0.8 };
}

static void run(const struct signal *signal, bool pinned)
{
	struct series ours = { 0 }, copy = { 0 }, baseline = { 0 };
	bool counted = signal->payload < KiB;
	double per_packet, per_copy;
	struct feed feed;

	feed_open(&feed, signal, pinned);
	/* From packets a nanosecond to the figure. A copy's bytes count as a stream's would. */
	per_packet = counted ? 1000 : bytes_moved(&feed, signal_output(signal));
	per_copy = per_packet * bytes_moved(&feed, signal_size(signal)) /
		   bytes_moved(&feed, signal_output(signal));

	pass_checked(&feed);
	for (uint64_t i = 0; i < settings.repeats; i++) {
		uint64_t start = gpudx_now(), ours_ns = 0, copy_ns = 0, baseline_ns = 0;
		double packets = 0;

		do {
			write_packets(&feed);
			copy_ns += pass_copy(&feed);
			baseline_ns += pass_baseline(&feed, false);
			ours_ns += pass_ours(&feed, false);
			packets += feed.count;
		} while (gpudx_now() - start < run_ns());
		series_add(&ours, per_packet * packets / (double)ours_ns);
		series_add(&copy, per_copy * packets / (double)copy_ns);
		series_add(&baseline,
			   baseline_ns ? per_packet * packets / (double)baseline_ns : NAN);
	}
	pass_checked(&feed);
	finish(&feed);

	report(&(struct row){
		.figure = counted  ? "assembled"
			  : pinned ? "read"
				   : "read+written",
		.unit = counted ? "Mpps" : "GB/s",
		.ours = &ours,
		.beside = { { "copy", &copy }, { "compiled-in", &baseline } },
		.target = target_of(&feed),
		.checked = feed.checked,
		.details = json_pack("{ss si si sf}", "format", signal_format(signal), "steps",
				     feed.steps, "pass_packets", feed.count, "mpps",
				     1000 * median(&ours) / per_packet),
	});
	feed_close(&feed);
}

void frames_from_gpu(const void *signal)
{
	run(signal, false);
}

void frames_from_pinned(const void *signal)
{
	if (ON_GPU)
		run(signal, true);
	else
		report_skipped("it needs a GPU");
}
