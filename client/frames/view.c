#include "client/frames/stream.h"

#define MIN_COPIED 32U /* packets */
#define MAX_COPIED 16384U
#define MIN_SIGHTED 1024U
#define MAX_SIGHTED 16384U
#define MAX_GAP (16 * KiB) /* between packets: less crosses PCIe faster than a copy is started */

struct view_buffers {
	uint8_t data[VIEW_BYTES];
	uint32_t offsets[MAX_COPIED]; /* in `data` */
	struct sighting sightings[MAX_SIGHTED];
};

int view_open(struct view *view, const struct gpu *gpu, struct error *error)
{
	void *buffers = NULL;
	int r;

	if (view->buffers)
		return 0;
	view_close(view);
	view->gpu = *gpu;
	r = CUDA_CALL(error, cuCtxPushCurrent, gpu->context);
	if (r < 0)
		return r;
	r = track_open(&view->track, error);
	if (r == 0)
		r = CUDA_CALL(error, cuMemHostAlloc, &buffers, sizeof(*view->buffers),
			      CUDA_REGISTER_PORTABLE_MAPPED);
	view->buffers = buffers;
	gpu_leave();
	return r;
}

void view_close(struct view *view)
{
	if (!view->gpu.context || !gpu_enter(&view->gpu))
		return;
	track_close(&view->track);
	if (view->buffers)
		cuda.cuMemFreeHost(view->buffers);
	gpu_leave();
}

/* Copies grow while they follow one another closely, since each costs a round trip. */
static uint64_t packets_to_copy(const struct source *s)
{
	uint64_t last = s->view.copied.to - s->view.copied.from;
	uint64_t count = s->taken - s->view.copied.to <= last ? 2 * last : 0;

	return MIN(MIN(MAX(count, MIN_COPIED), MAX_COPIED), s->claimed - s->taken);
}

/* Starts one copy, of as many packets as lie close together. Returns false if none fits. */
static bool copy_run(struct source *s, uint64_t last, uint64_t *used, struct error *error)
{
	struct view *view = &s->view;
	uint64_t first = view->copied.to, start = source_offset(s, first), end = start;

	for (; view->copied.to < last; view->copied.to++) {
		uint64_t offset = source_offset(s, view->copied.to);
		uint64_t size = source_size(s, view->copied.to);

		if (offset < end || offset - end > MAX_GAP ||
		    *used + offset + size - start > VIEW_BYTES)
			break;
		view->buffers->offsets[view->copied.to - view->copied.from] =
			(uint32_t)(*used + offset - start);
		end = offset + size;
	}
	if (end > start)
		CUDA_CALL(error, cuMemcpyDtoHAsync, view->buffers->data + *used,
			  (uintptr_t)s->in_gpu_memory + start, end - start, view->track.stream);
	*used += end - start;
	return view->copied.to > first;
}

static void copy(struct source *s, struct error *error)
{
	struct view *view = &s->view;
	uint64_t last = s->taken + packets_to_copy(s), used = 0;

	if (CUDA_CALL(error, cuCtxPushCurrent, view->gpu.context) < 0)
		return;
	view->copied.from = view->copied.to = s->taken;
	while (view->copied.to < last && copy_run(s, last, &used, error))
		;
	CUDA_CALL(error, cuStreamSynchronize, view->track.stream);
	gpu_leave();
	if (view->copied.to == s->taken)
		error_set(error, EPROTO, "this process damaged the ring");
}

/* A change of the parser voids sightings, so ask for twice as many as were last of use. */
static uint32_t packets_to_sight(const struct source *s)
{
	uint64_t used = MIN(s->taken, s->view.sighted.to) - s->view.sighted.from;

	return (uint32_t)MIN(MIN(MAX(2 * used, MIN_SIGHTED), MAX_SIGHTED), s->claimed - s->taken);
}

static void sight(struct gpudx_stream *stream, struct source *s)
{
	struct gpu_mover *gpu = stream->gpu;
	struct view *view = &s->view;
	uint32_t count = packets_to_sight(s);
	struct sight_args args = { .packets = source_range(s, s->taken, count),
				   .sightings = view->buffers->sightings };

	view->sighted.from = s->taken;
	view->sighted.to = s->taken + count;
	view->parser_changes = stream->assembler.parser_changes;
	if (surveys_parser(stream, view->track.stream, &args.parser) == 0 &&
	    kernel_launch_first(gpu->sight, howmany(count, SIGHT_THREADS), SIGHT_THREADS,
				view->track.stream, &args, &gpu->error) == 0 &&
	    CUDA_CALL(&gpu->error, cuEventRecord, view->track.finished, view->track.stream) == 0)
		track_wait(gpu, &view->track);
}

bool view_peek(struct gpudx_stream *stream, struct source *s, bool whole, struct arrival *ret)
{
	struct error *error = stream_error(stream);
	struct view *view = &s->view;

	if (error->code)
		return false;
	/* Frames that are cut by timestamp are gathered on the host. */
	whole |= !s->on_gpu.data || stream->assembler.geometry.by_timestamp;
	if (whole && s->taken >= view->copied.to)
		copy(s, error);
	if (s->taken < view->copied.to) {
		ret->packet.host =
			view->buffers->data + view->buffers->offsets[s->taken - view->copied.from];
		return !error->code;
	}
	if (!error->code && (s->taken >= view->sighted.to ||
			     view->parser_changes != stream->assembler.parser_changes))
		sight(stream, s);
	ret->sighting = &view->buffers->sightings[s->taken - view->sighted.from];
	return !error->code;
}
