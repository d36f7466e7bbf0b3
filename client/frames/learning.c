/* A stream's first packets are held until its format has learned the geometry from them. */
#include "client/frames/stream.h"

#define FIRST_TRY 256 /* packets */
#define MAX_PACKETS 32768
#define MAX_BYTES (64 * MiB)
#define TRY_EVERY (50 * GPUDX_MS)
#define GIVE_UP (2 * GPUDX_SECOND)

void learning_begin(struct gpudx_stream *stream)
{
	for (unsigned i = 0; i < stream->count; i++)
		source_trim_held(&stream->sources[i]);
	stream->learning = (struct learning){ .is_on = true, .wanted = FIRST_TRY };
}

static bool has_its_share(const struct gpudx_stream *stream, const struct source *s)
{
	return s->held.count >= MAX_PACKETS / stream->count ||
	       s->held.bytes >= MAX_BYTES / stream->count;
}

static bool is_drained(const struct source *s)
{
	return s->status && s->taken == s->claimed;
}

/* The sources take turns, so that the lesson is roughly in order of time. */
static int teach(struct gpudx_stream *stream, size_t total, bool spent, bool too_long, bool whole)
{
	autofree struct held *packets = calloc(total, sizeof(*packets));
	struct lesson lesson = { packets, .last_chance = spent || too_long, .may_wait = !spent };

	if (!packets)
		return fail(&stream->failure, ENOMEM, "no memory for a stream's first packets");
	for (size_t i = 0; lesson.count < total; i++)
		for (struct source *s = stream->sources; s < stream->sources + stream->count; s++)
			if (i < s->held.count)
				packets[lesson.count++] = s->held.packets[i];
	return assembler_learn(&stream->assembler, &lesson, whole, &stream->failure);
}

int learning_step(struct gpudx_stream *stream, uint64_t now)
{
	struct learning *l = &stream->learning;
	bool enough = true, spent = true, whole = true, live = false, pressed = false, any = false;
	bool overdue;
	size_t total = 0;
	int r;

	for (struct source *s = stream->sources; s < stream->sources + stream->count; s++) {
		while (s->taken < s->claimed && s->held.count < l->wanted &&
		       !has_its_share(stream, s)) {
			r = source_hold(stream, s, &stream->failure);
			if (r < 0)
				return r;
			any = true;
		}
		total += s->held.count;
		whole &= is_drained(s);
		spent &= is_drained(s) || has_its_share(stream, s);
		enough &= is_drained(s) || has_its_share(stream, s) || s->held.count >= l->wanted;
		live |= s->is_live;
		pressed |= s->is_live && source_is_filling(s);
	}
	if (total == 0) {
		stream->finished = whole;
		return whole;
	}
	if (!l->since)
		l->since = l->tried = now;
	if (format_awaits_data(stream->assembler.format))
		l->since = now;
	overdue = live && now - l->tried >= TRY_EVERY;
	if (live)
		stream->wake = l->tried + TRY_EVERY;
	if (!enough && !overdue && !pressed)
		return any;

	spent |= l->wanted > MAX_PACKETS;
	/* A very slow stream is not asked, after one packet, for a key that it will show. */
	r = teach(stream, total, spent, live && now - l->since >= GIVE_UP && total > 1, whole);
	if (r < 0)
		return r;
	l->is_on = r == 0;
	l->tried = now;
	for (struct source *s = stream->sources; s < stream->sources + stream->count; s++)
		if (s->held.count >= l->wanted ||
		    (s->taken < s->claimed && has_its_share(stream, s))) {
			l->wanted *= 2;
			break;
		}
	return 1;
}
