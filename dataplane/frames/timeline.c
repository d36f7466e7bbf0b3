#include "dataplane/frames/timeline.h"

#include <string.h>

#include "dataplane/frames/holes.h"

/* Packets from behind may just be on a slow path, so it takes MAX_STRAYS of those. */
#define RUN 8
#define SHORT_RUN 2
#define MAX_STRAY_BYTES (64 * MiB)
#define MAX_GAP (1 << 20) /* packets; a longer leap is a restart */
#define FAR_BEHIND 16     /* windows: no path is that slow */
#define LONE_LEAD 16      /* steps */

static bool agree(const struct timeline *t, const struct sighting *a, const struct sighting *b)
{
	return a->sender == b->sender &&
	       llabs(steps_between(t->window.geometry, a->counter, b->counter)) <=
		       window_steps(&t->window);
}

static bool is_borne_out(const struct timeline *t, const struct sighting *sightings, size_t count)
{
	for (size_t i = 1; i < MIN(count, 4); i++)
		if (agree(t, &sightings[0], &sightings[i]))
			return true;
	return false;
}

int64_t timeline_start(struct timeline *t, const struct sighting *sightings, size_t count)
{
	const struct geometry *geometry = t->window.geometry;
	const struct sighting *newest = sightings;
	int64_t step = 0, low = 0;

	for (size_t i = 0; i < count; i++)
		if (is_borne_out(t, &sightings[i], count - i)) {
			newest = &sightings[i];
			break;
		}
	t->anchor = (struct anchor){ newest->counter, 0, newest->sender };

	for (const struct sighting *s = newest; s < sightings + count; s++) {
		int64_t at = step + steps_between(geometry, newest->counter, s->counter);

		if (s->sender != newest->sender || at <= step - window_steps(&t->window))
			continue;
		low = MIN(low, at);
		if (at > step && agree(t, newest, s)) {
			newest = s;
			step = at;
		}
	}
	t->anchor.step = -low;
	t->leader = t->runner_up = 0;
	return step - low + 1;
}

static void drop_strays(struct timeline *t)
{
	while (t->count)
		free((void *)t->strays[--t->count].payload.host);
	t->adopted = 0;
	t->stray_bytes = 0;
}

void timeline_free(struct timeline *t)
{
	drop_strays(t);
	window_free(&t->window);
}

static uint64_t serials_missing(const struct timeline *t)
{
	uint64_t span = t->serial.placed ? (uint64_t)(t->serial.high - t->serial.low + 1) : 0;

	return t->serial.missing + span - MIN(span, t->serial.placed);
}

uint64_t timeline_missing(const struct timeline *t)
{
	return t->window.geometry->serial_bits ? serials_missing(t) : t->window.missing;
}

static void count_serial(struct timeline *t, uint64_t serial)
{
	int64_t ahead = ticks_between(t->serial.newest, serial, t->window.geometry->serial_bits);

	/* Some senders leave the high half of the number at zero. */
	if ((serial | t->serial.newest) <= UINT16_MAX || llabs(ahead) > MAX_GAP)
		ahead = ticks_between(t->serial.newest, serial, 16);
	if (t->serial.placed++ == 0)
		ahead = t->serial.low = t->serial.high = 0;
	t->serial.low = MIN(t->serial.low, t->serial.high + ahead);
	if (ahead >= 0) {
		t->serial.high += ahead;
		t->serial.newest = serial;
	}
}

uint64_t timeline_reached(const struct timeline *t)
{
	int64_t step = t->leader - t->runner_up > LONE_LEAD ? t->runner_up : t->leader;

	return t->anchor.counter - (uint64_t)(t->anchor.step - step) * t->window.geometry->period;
}

static void reach(struct timeline *t, int64_t step, uint64_t counter)
{
	t->runner_up = MAX(t->runner_up, MIN(step, t->leader));
	t->leader = MAX(t->leader, step);
	if (step > t->anchor.step) {
		t->anchor.counter = counter;
		t->anchor.step = step;
	}
}

static void place(struct timeline *t, int64_t step, const struct piece *piece)
{
	uint64_t placed = t->window.stats->placed;

	reach(t, step, piece->sighting.counter);
	window_place(&t->window, step, piece);
	if (t->window.geometry->serial_bits && t->window.stats->placed != placed)
		count_serial(t, piece->sighting.time);
}

/* Counts a stray that will not be placed. */
static void turn_away(struct timeline *t, const struct piece *piece)
{
	const struct sighting *s = &piece->sighting;
	struct gpudx_stream_stats *stats = t->window.stats;
	int64_t step = timeline_step(t, s->counter);

	if (s->verdict == VERDICT_VOID) {
		stats->ignored += piece->packets;
	} else if (s->sender != t->anchor.sender || window_side(&t->window, step) == AHEAD) {
		stats->malformed += piece->packets;
		stats->wild += piece->packets;
	} else if (window_has(&t->window, step, s)) {
		stats->duplicate += piece->packets;
	} else {
		stats->late += piece->packets;
	}
}

static void dismiss(struct timeline *t)
{
	for (uint32_t i = 0; i < t->count; i++)
		turn_away(t, &t->strays[i]);
	drop_strays(t);
}

/* A run may span many windows. In order, none of it falls behind while the rest is placed. */
static void sort_strays(struct timeline *t)
{
	for (uint32_t i = 1; i < t->count; i++) {
		struct piece piece = t->strays[i], *at = &t->strays[i];

		for (; at > t->strays && steps_between(t->window.geometry, at[-1].sighting.counter,
						       piece.sighting.counter) < 0;
		     at--)
			at[0] = at[-1];
		*at = piece;
	}
}

static void adopt(struct timeline *t)
{
	struct window *w = &t->window;
	const struct sighting *first = &t->strays[0].sighting;
	int64_t leap = timeline_step(t, first->counter) - t->anchor.step;
	int64_t longest = MAX_GAP / ((int64_t)w->grid.channels * packets_in_cell(w->geometry));
	struct sighting sightings[MAX_STRAYS];

	sort_strays(t);
	t->adopted = t->count;
	if (first->sender == t->anchor.sender && leap > 0 &&
	    leap <= MAX(longest, 2 * window_steps(w)))
		return;

	window_restart(w);
	w->stats->restarts++;
	t->serial.missing = serials_missing(t);
	t->serial.placed = 0;
	for (uint32_t i = 0; i < t->count; i++)
		sightings[i] = t->strays[i].sighting;
	timeline_start(t, sightings, t->count);
}

bool timeline_ready(struct timeline *t)
{
	while (pool_reserve(t->window.pool, 1)) {
		const struct piece *piece;
		int64_t step;

		if (!t->adopted)
			return true;
		piece = &t->strays[t->count - t->adopted];
		step = timeline_step(t, piece->sighting.counter);
		if (window_side(&t->window, step) == BEHIND)
			turn_away(t, piece);
		else
			place(t, step, piece);
		if (--t->adopted == 0)
			drop_strays(t);
	}
	return false;
}

/* Whether a slow path could explain the strays. */
static bool may_be_late(const struct timeline *t)
{
	const struct sighting *first = &t->strays[0].sighting;

	return first->sender == t->anchor.sender && !t->after_silence &&
	       timeline_step(t, first->counter) <= t->anchor.step;
}

static void hold(struct timeline *t, const struct piece *piece, bool after_silence)
{
	uint32_t size = piece->sighting.verdict == VERDICT_VOID ? 0 : piece->sighting.size;
	uint8_t *copy;

	if (t->count && !agree(t, &t->strays[t->count - 1].sighting, &piece->sighting))
		dismiss(t);
	copy = malloc(size + 1);
	if (!copy) {
		turn_away(t, piece);
		return;
	}
	memcpy(copy, piece->payload.host, size);
	if (t->count == 0)
		t->after_silence = after_silence;
	t->strays[t->count++] = (struct piece){ piece->sighting, { copy, NULL }, piece->packets };
	t->stray_bytes += size;
	t->held_at = t->window.now;

	if (t->count == (may_be_late(t) ? MAX_STRAYS : RUN) || t->count == MAX_STRAYS ||
	    (t->count >= SHORT_RUN && t->stray_bytes > MAX_STRAY_BYTES))
		adopt(t);
}

static bool ends_silence(const struct timeline *t, uint64_t arrival)
{
	return t->last_arrival && arrival > t->last_arrival + t->silence_ns;
}

/* A sender that starts over after a short run repeats steps that are still in the window. */
static bool may_be_repeating(const struct timeline *t, int64_t step, const struct sighting *s,
			     bool after_silence)
{
	if (t->count && t->after_silence)
		return step <= t->anchor.step && agree(t, &t->strays[t->count - 1].sighting, s) &&
		       timeline_step(t, t->strays[0].sighting.counter) <= t->anchor.step;
	return after_silence && window_has(&t->window, step, s);
}

enum outcome timeline_take(struct timeline *t, const struct piece *piece, uint64_t arrival,
			   bool patient)
{
	const struct sighting *s = &piece->sighting;
	int64_t step = timeline_step(t, s->counter);
	bool after_silence = ends_silence(t, arrival), blank = s->verdict == VERDICT_BLANK;
	bool stray = s->sender != t->anchor.sender || window_side(&t->window, step) != INSIDE ||
		     (!blank && may_be_repeating(t, step, s, after_silence));

	/* Its time may be made up, so it has no say in what strays mean. */
	if (blank && (stray || t->count)) {
		t->window.stats->ignored += piece->packets;
		return TAKEN;
	}
	if (patient && stray)
		return STRAY;
	if (patient && window_would_evict(&t->window, step))
		return EARLY;
	if (stray && !piece->payload.host)
		return UNSEEN;

	if (stray && s->verdict == VERDICT_VOID && !t->count) {
		/* It says too little to begin a run, or to end the silence before one. */
		turn_away(t, piece);
		return TAKEN;
	}
	t->last_arrival = MAX(t->last_arrival, arrival);
	if (stray) {
		hold(t, piece, after_silence);
	} else {
		if (t->count)
			dismiss(t);
		place(t, step, piece);
	}
	return TAKEN;
}

bool timeline_admit_group(struct timeline *t, const struct group *group, uint64_t arrival,
			  bool patient)
{
	struct window *w = &t->window;
	int64_t step = timeline_step(t, group->first.counter);
	int64_t start;

	if (t->count || group->first.sender != t->anchor.sender || ends_silence(t, arrival) ||
	    window_side(w, step) != INSIDE)
		return false;
	start = step * w->grid.step_grains;
	if (patient && window_would_evict(w, (start + group->high) / w->grid.step_grains))
		return false;
	if (!window_admit_group(w, start + group->low, start + group->high))
		return false;
	t->last_arrival = MAX(t->last_arrival, arrival);
	return true;
}

void timeline_take_group(struct timeline *t, const struct group *group, struct plan *plan)
{
	int64_t step = timeline_step(t, group->first.counter);
	int64_t step_grains = t->window.grid.step_grains, low = step * step_grains + group->low;
	int32_t span = group->high - group->low, below = span - 1;

	while (below >= 0 && !(group->grains[below / 64] >> below % 64 & 1))
		below--;
	reach(t, (low + span) / step_grains, group->newest_counter);
	if (below >= 0)
		t->runner_up = MAX(t->runner_up, (low + below) / step_grains);
	window_place_group(&t->window, step, group, plan);
}

void timeline_settle(struct timeline *t, bool final)
{
	int64_t behind;

	if (!t->count || t->adopted)
		return;
	behind = t->anchor.step - timeline_step(t, t->strays[0].sighting.counter);
	if (t->count >= SHORT_RUN &&
	    (behind < 0 || t->strays[0].sighting.sender != t->anchor.sender ||
	     behind > FAR_BEHIND * window_steps(&t->window)))
		adopt(t);
	else if (final)
		dismiss(t);
}
