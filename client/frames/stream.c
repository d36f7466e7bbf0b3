/* The calls of <gpudx/frames.h>. */
#include "client/frames/stream.h"

#include <poll.h>

#define SPIN 50000U       /* ns without progress before a wait sleeps */
#define PUMP_EVERY 20000U /* ns: how often the GPU is given more, even with frames in line */

static bool enter(const struct gpudx_stream *stream)
{
	return stream->gpu && gpu_enter(&stream->gpu->gpu);
}

static int make_mover(uint32_t memory, struct gpu_mover **on_gpu, struct mover **ret)
{
	struct gpu gpu;
	int r = gpu_choose(memory, &gpu, last_error());

	if (r > 0) {
		r = CUDA_CALL(last_error(), cuCtxPushCurrent, gpu.context);
		if (r < 0)
			return r;
		r = gpu_mover_new(&gpu, on_gpu, last_error());
		gpu_leave();
		if (r == -ENODEV && memory == GPUDX_MEMORY_AUTO)
			r = 0;
	}
	if (r < 0)
		return r;
	*ret = *on_gpu ? &(*on_gpu)->mover : host_mover_new();
	return *ret ? 0 : fail(last_error(), ENOMEM, "no memory for a stream");
}

static int open_sources(struct gpudx_stream *stream, struct gpudx_queue *const *queues,
			unsigned count)
{
	bool from_host = false;
	int r = 0;

	for (unsigned i = 0; i < count && r == 0; i++) {
		for (unsigned earlier = 0; earlier < i; earlier++)
			if (queues[earlier] == queues[i])
				return fail(last_error(), EINVAL,
					    "a stream takes a queue only once");
		r = source_open(&stream->sources[i], queues[i], stream->gpu, last_error());
		from_host |= stream->sources[i].on_host.data || !stream->sources[i].on_gpu.data;
	}
	if (stream->gpu)
		stream->gpu->from_host = from_host;
	return r;
}

int gpudx_stream_open(struct gpudx_queue *const *queues, unsigned count,
		      const struct gpudx_stream_options *options, struct gpudx_stream **ret)
{
	struct gpudx_stream_options copy;
	struct gpudx_stream *stream;
	struct mover *mover = NULL;
	int r = read_sized(&copy, sizeof(copy), options, "gpudx_stream_options");

	if (r < 0)
		return r;
	if (count > MAX_SOURCES)
		return fail(last_error(), EINVAL, "a stream takes at most %d queues, not %u",
			    MAX_SOURCES, count);
	stream = calloc(1, sizeof(*stream) + MAX(count, 1) * sizeof(struct source));
	if (!stream)
		return fail(last_error(), ENOMEM, "no memory for a stream");
	stream->count = MAX(count, 1);
	stream->limit = UINT64_MAX;
	learning_begin(stream);

	r = make_mover(copy.memory, &stream->gpu, &mover);
	if (r == 0)
		r = assembler_init(&stream->assembler, &copy, mover, last_error());
	if (r == 0 && count > 1 && format_is_raw(stream->assembler.format))
		r = fail(last_error(), EINVAL,
			 "a raw stream has nothing to merge queues by: open a stream for each");
	if (r == 0)
		r = open_sources(stream, queues, count);
	if (r < 0) {
		gpudx_stream_close(stream);
		return r;
	}
	*ret = stream;
	return 0;
}

void gpudx_stream_close(struct gpudx_stream *stream)
{
	bool entered;

	if (!stream)
		return;
	entered = enter(stream);
	if (entered) {
		gpu_mover_stop(stream->gpu);
		surveys_close(&stream->surveys);
	}
	for (unsigned i = 0; i < stream->count; i++)
		source_close(&stream->sources[i]);
	if (entered)
		gpu_leave();
	assembler_free(&stream->assembler);
	free(stream);
}

static bool gpu_is_busy(struct gpudx_stream *stream)
{
	return stream->gpu &&
	       (stream->gpu->mover.done < stream->gpu->mover.ticket || !surveys_idle(stream));
}

/* The first failure among the sources, or else their end. */
static int final_status(const struct gpudx_stream *stream)
{
	for (const struct source *s = stream->sources; s < stream->sources + stream->count; s++)
		if (s->status != -ENODATA)
			return queue_fail(s->queue, s->status);
	return fail(last_error(), ENODATA, "the stream has ended");
}

/* A file's cut may be why there was too little to learn from. */
static int report_failure(const struct gpudx_stream *stream)
{
	for (const struct source *s = stream->sources; s < stream->sources + stream->count; s++)
		if (s->status == -EBADMSG) {
			struct error cut;

			queue_fail(s->queue, s->status);
			cut = *last_error();
			return fail(last_error(), stream->failure.code, "%s; and %s",
				    stream->failure.message, cut.message);
		}
	*last_error() = stream->failure;
	return -stream->failure.code;
}

/* Returns why waiting would be of no use, or 0. */
static int find_dead_end(struct gpudx_stream *stream)
{
	const struct source *fed = stream->sources[0].queue ? NULL : &stream->sources[0];
	struct pool *pool = stream->assembler.pool;

	if (gpu_is_busy(stream) || (pool && !list_empty(&pool->closed)))
		return 0;
	if (stream->finished)
		return final_status(stream);
	if (stream->lacks_frames && pool_expects_returns(pool))
		return 0;
	if (stream->lacks_frames && pool->allocated < pool->limit)
		return fail(last_error(), ENOBUFS,
			    "no memory for more than %u frames: release some", pool->allocated);
	if (stream->lacks_frames)
		return fail(
			last_error(), ENOBUFS,
			"all %u frames of the pool are in use: release some, or raise pool_bytes",
			pool->limit);
	if (fed && !fed->status && fed->released == fed->claimed)
		return fail(last_error(), EAGAIN, "the stream has read all that it was fed");
	return 0;
}

static void sleep_for(struct gpudx_stream *stream, uint64_t ns)
{
	struct pollfd bells[MAX_SOURCES];
	struct timespec timeout;
	nfds_t count = 0;

	if (gpu_is_busy(stream) || stream->lacks_frames) {
		ns = MIN(ns, NAP);
	} else {
		for (struct source *s = stream->sources; s < stream->sources + stream->count; s++) {
			if (!s->queue || s->status)
				continue;
			if (!queue_arm(s->queue))
				return;
			bells[count++] = (struct pollfd){ .fd = s->queue->bell, .events = POLLIN };
		}
	}
	timeout = (struct timespec){ (time_t)(ns / GPUDX_SECOND), (long)(ns % GPUDX_SECOND) };
	ppoll(bells, count, &timeout, NULL);
}

static struct buffer *lend(const struct gpudx_stream *stream)
{
	return stream->assembler.pool ? pool_lend(stream->assembler.pool) : NULL;
}

static int wait_for_frame(struct gpudx_stream *stream, struct buffer **ret, uint64_t now,
			  uint64_t timeout_ns)
{
	uint64_t deadline = now + MIN(timeout_ns, UINT64_MAX / 4), progress = now;

	for (;;) {
		int r = stream->failure.code ? -stream->failure.code : pump(stream, now);

		*ret = lend(stream);
		if (*ret)
			return 0;
		if (r < 0)
			return report_failure(stream);
		if (r > 0)
			progress = now;
		else if ((r = find_dead_end(stream)))
			return r;

		now = gpudx_now();
		if (now >= deadline)
			return fail_with_status(-ETIMEDOUT);
		if (now - progress > SPIN && now < stream->wake && r == 0) {
			sleep_for(stream, MIN(deadline, stream->wake) - now);
			now = gpudx_now();
		}
	}
}

int gpudx_stream_next(struct gpudx_stream *stream, const struct gpudx_frame **ret,
		      uint64_t timeout_ns)
{
	uint64_t now = gpudx_now();
	struct buffer *buffer =
		!stream->gpu || now - stream->pumped < PUMP_EVERY ? lend(stream) : NULL;

	if (!buffer) {
		bool entered = enter(stream);
		int r = wait_for_frame(stream, &buffer, now, timeout_ns);

		if (entered)
			gpu_leave();
		if (r < 0)
			return r;
		stream->pumped = stream->gpu ? gpudx_now() : 0;
	}
	*ret = &buffer->frame;
	return 0;
}

int gpudx_stream_feed(struct gpudx_stream *stream, const void *packets, size_t size, size_t stride,
		      size_t count)
{
	struct source *s = &stream->sources[0];
	struct packets fed = { packets, .size = (uint32_t)MIN(size, UINT32_MAX),
			       .stride = count > 1 ? stride : size };
	bool entered;
	int r;

	if (s->queue)
		return fail(last_error(), EINVAL, "this stream takes its packets from queues");
	if (s->status || s->claimed >= stream->limit)
		return fail(last_error(), EINVAL, "this stream has been finished");
	if (s->released < s->claimed)
		return fail(last_error(), EBUSY,
			    "call gpudx_stream_next() until it returns -EAGAIN, then feed more");
	if (count == 0)
		return 0;
	if (!packets || size == 0 || fed.stride < size || count > SIZE_MAX / fed.stride)
		return fail(
			last_error(), EINVAL,
			"packets need an address and a size, and a stride of at least that size");
	entered = enter(stream);
	r = source_feed(s, stream->gpu, fed, MIN(count, stream->limit - s->claimed), last_error());
	if (entered)
		gpu_leave();
	return r;
}

void gpudx_stream_finish(struct gpudx_stream *stream, uint64_t packets)
{
	struct source *s = &stream->sources[0];

	stream->limit = packets;
	if (!s->queue && packets && s->claimed > packets && !stream->surveys.is_open)
		s->claimed = MAX(packets, s->taken);
}

void gpudx_frame_release(const struct gpudx_frame *frame)
{
	if (frame)
		pool_give_back(CONTAINER_OF(frame, struct buffer, frame), false);
}

void gpudx_frame_release_after(const struct gpudx_frame *frame, void *cuda_stream)
{
	struct buffer *buffer;

	if (!frame)
		return;
	buffer = CONTAINER_OF(frame, struct buffer, frame);
	pool_give_back(buffer,
		       frame->flags & GPUDX_FRAME_ON_GPU &&
			       gpu_mover_fence(buffer->pool->mover, &buffer->fence, cuda_stream));
}

int gpudx_stream_get_stats(const struct gpudx_stream *stream, struct gpudx_stream_stats *stats)
{
	const struct assembler *a = &stream->assembler;
	struct gpudx_stream_stats known = a->stats;

	for (unsigned i = 0; i < stream->count; i++) {
		known.packets += stream->sources[i].taken;
		known.bytes += stream->sources[i].bytes;
	}
	if (a->pool) {
		known.frames = a->pool->frames;
		known.missing = timeline_missing(&a->timeline);
	}
	known.memory = stream->gpu ? GPUDX_MEMORY_GPU : GPUDX_MEMORY_HOST;
	known.format = format_describe(a->format);
	return write_sized(stats, &known, sizeof(known), "gpudx_stream_stats");
}
