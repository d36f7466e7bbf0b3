/* Keeping the GPU's parsing a few batches ahead of the window: see dataplane/frames/group.h. */
#include "client/frames/stream.h"

#define AHEAD 3       /* surveys of one source */
#define WORTH_IT 2048 /* packets that the CPU could parse in the time of a survey's round trip */
#define PREFETCH 8    /* groups */

static int open_survey(struct survey *survey, const struct gpu_mover *gpu, struct error *error)
{
	uint64_t parcels = 0;
	void *groups = NULL;
	int r = track_open(&survey->track, error);

	if (r == 0)
		r = CUDA_CALL(error, cuMemHostAlloc, &groups,
			      gpu->batch / gpu->group * sizeof(struct group),
			      CUDA_REGISTER_PORTABLE_MAPPED);
	if (r == 0)
		r = CUDA_CALL(error, cuMemAlloc, &parcels, gpu->batch * sizeof(struct parcel));
	survey->groups = groups;
	survey->parcels = (struct parcel *)(uintptr_t)parcels;
	return r;
}

static int open_all(struct gpudx_stream *stream)
{
	int r = 0;

	stream->surveys.is_open = true;
	for (int i = 0; i < SURVEYS && r == 0; i++)
		r = open_survey(&stream->surveys.all[i], stream->gpu, &stream->gpu->error);
	return r;
}

static int upload_ids(struct gpudx_stream *stream, struct cuda_stream *cuda_stream)
{
	struct error *error = &stream->gpu->error;
	size_t size = stream->assembler.geometry.channels * sizeof(uint32_t);
	uint64_t ids = 0;
	int r = CUDA_CALL(error, cuMemAlloc, &ids, size);

	stream->surveys.channel_ids = (uint32_t *)(uintptr_t)ids;
	if (r == 0)
		r = CUDA_CALL(error, cuMemcpyHtoDAsync, ids, stream->assembler.pool->channel_ids,
			      size, cuda_stream);
	return r < 0 ? r : CUDA_CALL(error, cuStreamSynchronize, cuda_stream);
}

int surveys_parser(struct gpudx_stream *stream, struct cuda_stream *cuda_stream, struct parser *ret)
{
	int r = stream->surveys.channel_ids ? 0 : upload_ids(stream, cuda_stream);

	*ret = *stream->assembler.parser;
	ret->geometry.channel_ids = stream->surveys.channel_ids;
	return r;
}

void surveys_close(struct surveys *surveys)
{
	for (struct survey *s = surveys->all; s < surveys->all + SURVEYS; s++) {
		track_close(&s->track);
		if (s->groups)
			cuda.cuMemFreeHost(s->groups);
		if (s->parcels)
			cuda.cuMemFree((uintptr_t)s->parcels);
	}
	if (surveys->channel_ids)
		cuda.cuMemFree((uintptr_t)surveys->channel_ids);
}

static bool is_running(struct gpudx_stream *stream, struct survey *survey)
{
	if (survey->running && track_is_idle(stream->gpu, &survey->track))
		survey->running = false;
	return survey->running;
}

static bool is_wanted(const struct gpudx_stream *stream, struct survey *survey)
{
	if (survey->source && (survey->source->taken >= survey->end ||
			       survey->parser_changes != stream->assembler.parser_changes))
		survey->source = NULL;
	return survey->source;
}

static void launch(struct gpudx_stream *stream, struct survey *survey)
{
	struct gpu_mover *gpu = stream->gpu;
	uint32_t count = (uint32_t)(survey->end - survey->first);
	struct survey_args args = { .grid = gpu->grid,
				    .packets = source_range(survey->source, survey->first, count),
				    .groups = survey->groups,
				    .parcels = survey->parcels };

	survey->parser_changes = stream->assembler.parser_changes;
	survey->running = true;
	if (surveys_parser(stream, survey->track.stream, &args.parser) == 0 &&
	    kernel_launch_first(gpu->survey, howmany(count, gpu->group), gpu->group,
				survey->track.stream, &args, &gpu->error) == 0)
		CUDA_CALL(&gpu->error, cuEventRecord, survey->track.finished, survey->track.stream);
}

static bool suits_groups(const struct assembler *a)
{
	const struct geometry *g = &a->geometry;

	/* A counter must not be able to wrap inside a group. */
	return g->one_grain_packets && !g->by_timestamp && !g->serial_bits &&
	       (UINT64_MAX >> (64 - g->counter_bits)) / g->period > UINT64_C(4) * GROUP_GRAINS &&
	       a->timeline.window.grid.frame_grains >= MIN_GROUP;
}

void surveys_start(struct gpudx_stream *stream, struct source *source)
{
	struct survey *all = stream->surveys.all;
	uint64_t first = source->taken, least = source->on_host.data ? WORTH_IT : 1;
	unsigned ahead = 0;

	if (!source->on_gpu.data || source->claimed - first < least ||
	    !suits_groups(&stream->assembler))
		return;
	if (!stream->surveys.is_open && open_all(stream) < 0)
		return;
	for (struct survey *s = all; s < all + SURVEYS; s++)
		if (is_wanted(stream, s) && s->source == source) {
			first = MAX(first, s->end);
			ahead++;
		}

	for (struct survey *s = all; s < all + SURVEYS && ahead < AHEAD; s++) {
		if (source->claimed - first < least || stream->gpu->error.code)
			break;
		if (s->source || s->ticket > stream->gpu->mover.done || is_running(stream, s))
			continue;
		s->source = source;
		s->first = first;
		s->end = first = MIN(source->claimed, first + stream->gpu->batch);
		launch(stream, s);
		ahead++;
	}
}

static enum surveyed take_group(struct gpudx_stream *stream, struct survey *survey, bool patient,
				uint64_t *until)
{
	struct source *source = survey->source;
	uint32_t size = stream->gpu->group;
	uint64_t at = source->taken - survey->first, index = (uint32_t)at / size;
	const struct group *group = &survey->groups[index];
	struct plan *plan = NULL;

	*until = MIN(survey->first + (index + 1) * size, survey->end);
	if (at != index * size)
		return SURVEY_NONE;
	/* The GPU has just written them, so they are in no cache. */
	for (size_t line = 0; line < offsetof(struct group, grains) + size / 8 + 64; line += 64)
		__builtin_prefetch(
			(const void *)((uintptr_t)group + PREFETCH * sizeof(*group) + line));
	if (!assembler_admit_group(&stream->assembler, group, source_arrival(source, *until - 1),
				   patient))
		return SURVEY_NONE;

	if (group->counts[VERDICT_DATA]) {
		plan = gpu_mover_plan(stream->gpu);
		plan->parcels = survey->parcels + at;
		survey->ticket = stream->gpu->mover.ticket;
	}
	assembler_take_group(&stream->assembler, group, plan);
	source->taken = *until;
	source->bytes += group->bytes;
	return SURVEY_TAKEN;
}

enum surveyed surveys_take(struct gpudx_stream *stream, struct source *source, bool patient,
			   uint64_t *until)
{
	struct survey *all = stream->surveys.all;

	*until = source->claimed;
	for (struct survey *s = all; s < all + SURVEYS; s++) {
		if (s->source != source || !is_wanted(stream, s))
			continue;
		if (s->first <= source->taken)
			return is_running(stream, s) ? SURVEY_RUNNING
						     : take_group(stream, s, patient, until);
		*until = MIN(*until, s->first);
	}
	/* Fetching them for the CPU would take far longer than a survey's turn. */
	if (!source->on_host.data && source->on_gpu.data && *until == source->claimed &&
	    suits_groups(&stream->assembler))
		return SURVEY_RUNNING;
	return SURVEY_NONE;
}

bool surveys_idle(struct gpudx_stream *stream)
{
	for (int i = 0; i < SURVEYS; i++)
		if (is_running(stream, &stream->surveys.all[i]))
			return false;
	return true;
}
