/*
 * Taking packets from a stream's sources. Several may be far apart in the stream's time, as their
 * workers are scheduled. So one whose next packet would close a frame with holes waits in its ring
 * while another might still fill them.
 */
#include "client/frames/stream.h"

#define TURN_PACKETS 16384U /* one by one, before the GPU and the rings get some attention */

/* Why a source's turn ended. */
struct pause {
	enum {
		DRAINED,
		BUSY,
		WAITS,
		STOPS_ALL
	} why;
	bool is_stray;
	int64_t step;
	uint64_t arrival;
};

/* On the host, a frame is handed over at once, while it is still in the cache. */
static bool has_done_enough(const struct gpudx_stream *stream)
{
	return stream->gpu ? stream->gpu->error.code != 0
			   : !list_empty(&stream->assembler.pool->closed);
}

/* Takes up to `count` packets one by one. BUSY means that nothing stood in the way. */
static struct pause take_singly(struct gpudx_stream *stream, struct source *s, uint64_t count,
				bool patient)
{
	struct assembler *a = &stream->assembler;

	for (; count && !has_done_enough(stream); count--) {
		bool just_learned = s->held.count && s->held.next == 0;
		unsigned flags =
			(patient ? TAKE_PATIENTLY : 0) | (just_learned ? TAKE_AS_LEARNED : 0);
		enum outcome outcome = UNSEEN;
		struct arrival arrival;

		for (bool whole = false; outcome == UNSEEN; whole = true) {
			if (!source_peek(stream, s, whole, &arrival))
				return (struct pause){ .why = STOPS_ALL };
			outcome = assembler_take(a, &arrival, flags);
		}
		if (outcome == EARLY || outcome == STRAY)
			return (struct pause){ WAITS, outcome == STRAY, a->waiting_step,
					       arrival.time_ns };
		if (outcome == RELEARN)
			learning_begin(stream);
		if (outcome != TAKEN) {
			stream->lacks_frames = outcome == NO_ROOM;
			return (struct pause){ .why = STOPS_ALL };
		}
		source_skip(s, &arrival);
	}
	return (struct pause){ .why = has_done_enough(stream) ? STOPS_ALL : BUSY };
}

/* A batch's worth of groups at most, so that frames are handed over while more are made. */
static struct pause take_on_gpu(struct gpudx_stream *stream, struct source *s, bool patient)
{
	uint64_t end = MIN(s->claimed, s->taken + stream->gpu->batch), singly = 0, until;
	struct pause pause = { .why = BUSY };

	surveys_start(stream, s);
	while (pause.why == BUSY && s->taken < end && singly < TURN_PACKETS) {
		enum surveyed surveyed = surveys_take(stream, s, patient, &until);

		if (surveyed == SURVEY_RUNNING) {
			/* It may finish before the caller looks whether the GPU is busy. */
			stream->wake = MIN(stream->wake, stream->pumped + NAP);
			break;
		}
		if (surveyed == SURVEY_TAKEN)
			continue;
		/* A group that only lacks frames is still a group when they are back. */
		if (!pool_reserve(stream->assembler.pool, GROUP_FRAMES) &&
		    !list_empty(&stream->assembler.pool->closed))
			return (struct pause){ .why = STOPS_ALL };
		until = MIN(until - s->taken, TURN_PACKETS);
		pause = take_singly(stream, s, until, patient);
		singly += until;
	}
	return pause;
}

static struct pause take_turn(struct gpudx_stream *stream, struct source *s, bool patient)
{
	struct pause pause;

	if (!source_waiting(s))
		return (struct pause){ .why = DRAINED };
	if (s->held.count)
		pause = take_singly(stream, s, s->held.count - s->held.next, patient);
	else if (stream->gpu)
		pause = take_on_gpu(stream, s, patient);
	else
		pause = take_singly(stream, s, MIN(s->claimed - s->taken, TURN_PACKETS), patient);
	if (pause.why == BUSY && !source_waiting(s))
		pause.why = DRAINED;
	return pause;
}

/* A stray's step may mean nothing, but one that came earlier is not waiting for the other. */
static bool goes_before(const struct pause *a, const struct pause *b)
{
	if (a->is_stray || b->is_stray)
		return a->arrival < b->arrival;
	return a->step < b->step;
}

/* Until when the waiting sources should wait for the drained ones: 0 for no longer. */
static uint64_t hope_until(const struct gpudx_stream *stream)
{
	uint64_t until = 0;

	for (const struct source *s = stream->sources; s < stream->sources + stream->count; s++) {
		if (source_waiting(s) && s->is_live && source_is_filling(s))
			return 0;
		if (source_waiting(s) || s->status)
			continue;
		until = MAX(until, s->is_live ? MAX(s->active, stream->learning.since) +
							stream->assembler.options.deadline_ns
					      : UINT64_MAX);
	}
	return until;
}

static uint64_t total_waiting(const struct gpudx_stream *stream)
{
	uint64_t total = 0;

	for (unsigned i = 0; i < stream->count; i++)
		total += source_waiting(&stream->sources[i]);
	return total;
}

/* No packet is waiting, so a hole now is no fault of ours. */
static void close_overdue(struct gpudx_stream *stream)
{
	bool ended = true, live = false;

	for (unsigned i = 0; i < stream->count; i++) {
		ended &= stream->sources[i].status != 0;
		live |= stream->sources[i].is_live;
	}
	if (ended) {
		stream->finished = assembler_finish(&stream->assembler);
		stream->lacks_frames = !stream->finished;
	} else if (!assembler_ready(&stream->assembler)) {
		stream->lacks_frames = stream->assembler.timeline.adopted != 0;
	}
	if (!ended && live)
		stream->wake = assembler_expire(&stream->assembler);
}

/* Returns whether it took any packet. */
static bool take_round(struct gpudx_stream *stream, uint64_t now)
{
	uint64_t before = total_waiting(stream), hope;
	struct source *first = NULL;
	struct pause earliest = { 0 };
	bool busy = false;

	for (unsigned i = 0; i < stream->count; i++) {
		struct source *s = &stream->sources[stream->turn++ % stream->count];
		struct pause pause = take_turn(stream, s, stream->count > 1);

		if (pause.why == STOPS_ALL)
			return total_waiting(stream) != before || stream->learning.is_on;
		busy |= pause.why == BUSY;
		if (pause.why == WAITS && (!first || goes_before(&pause, &earliest))) {
			first = s;
			earliest = pause;
		}
	}
	if (total_waiting(stream) != before)
		return true;
	if (before == 0)
		close_overdue(stream);
	if (busy || !first)
		return stream->finished;

	hope = hope_until(stream);
	if (now < hope) {
		stream->wake = hope;
		return false;
	}
	take_singly(stream, first, 1, false);
	return !stream->lacks_frames;
}

static void claim_all(struct gpudx_stream *stream, uint64_t now)
{
	uint64_t claimed = 0;

	for (unsigned i = 0; i < stream->count; i++)
		claimed += stream->sources[i].claimed;
	for (struct source *s = stream->sources; s < stream->sources + stream->count; s++)
		claimed += source_claim(s, stream->limit - MIN(stream->limit, claimed), now);
	for (unsigned i = 0; claimed >= stream->limit && i < stream->count; i++)
		if (!stream->sources[i].status)
			stream->sources[i].status = -ENODATA;
}

int pump(struct gpudx_stream *stream, uint64_t now)
{
	struct gpu_mover *gpu = stream->gpu;
	uint64_t done = stream->assembler.mover->done;
	int r = 0;

	stream->wake = UINT64_MAX;
	stream->lacks_frames = false;
	assembler_set_time(&stream->assembler, now);

	if (!stream->finished && (!gpu || gpu_mover_has_room(gpu))) {
		claim_all(stream, now);
		r = stream->learning.is_on ? learning_step(stream, now) : take_round(stream, now);
	}
	if (r < 0)
		return r;
	if (gpu) {
		gpu_mover_poll(gpu);
		stream->failure = gpu->error;
	}
	if (stream->failure.code)
		return -stream->failure.code;
	for (unsigned i = 0; i < stream->count; i++)
		source_release(&stream->sources[i], stream->assembler.mover);
	return r || stream->assembler.mover->done != done;
}
