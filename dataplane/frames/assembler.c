#include "dataplane/frames/assembler.h"

#include "dataplane/frames/layout.h"

#define DEFAULT_DEADLINE (100 * GPUDX_MS)
#define MAX_DEADLINE (86400 * GPUDX_SECOND)

int assembler_init(struct assembler *a, const struct gpudx_stream_options *options,
		   struct mover *mover, struct error *error)
{
	uint64_t deadline;
	int r;

	*a = (struct assembler){ .options = *options, .mover = mover };
	if (!options->format)
		return fail(error, EINVAL, "a stream needs a format, such as \"vdif\"");
	if (options->convert > GPUDX_SAMPLE_F32)
		return fail(error, EINVAL, "%u is not an enum gpudx_sample", options->convert);
	if (options->window == 1 || options->window > MAX_WINDOW)
		return fail(error, EINVAL, "a window is 2 to %d frames, not %u", MAX_WINDOW,
			    options->window);
	if (!options->pool_bytes)
		a->options.pool_bytes = GiB;
	r = format_new(options->format, &a->format, error);
	if (r < 0)
		return r;
	/* A pause in a raw stream is no loss, but closing its frame would lose what follows. */
	deadline = format_is_raw(a->format) ? MAX_DEADLINE : DEFAULT_DEADLINE;
	a->options.deadline_ns =
		options->deadline_ns ? MIN(options->deadline_ns, MAX_DEADLINE) : deadline;
	return 0;
}

void assembler_free(struct assembler *a)
{
	timeline_free(&a->timeline);
	if (a->cutter.open)
		pool_give_back(a->cutter.open, false);
	pool_abandon(a->cutter.packets);
	if (a->pool)
		pool_abandon(a->pool);
	else if (a->mover)
		a->mover->ops->destroy(a->mover);
	format_free(a->format);
}

static int make_pool(const struct assembler *a, struct mover *mover, struct layout *layout,
		     enum gpudx_sample type, struct pool **ret, struct error *error)
{
	int r = mover->ops->prepare(mover, &a->parser->geometry, &layout->grid, type, error);

	if (r < 0)
		return r;
	layout->blank.device = mover->device;
	if (mover->device >= 0)
		layout->blank.flags |= GPUDX_FRAME_ON_GPU;
	*ret = pool_new(mover, &layout->blank, a->geometry.by_timestamp, layout->pool_frames);
	return *ret ? 0 : fail(error, ENOMEM, "no memory for a stream");
}

/* Leaves in `layout` that of the packets' window. */
static int set_up_cutter(struct assembler *a, struct layout *layout, struct error *error)
{
	struct geometry *g = &a->geometry;
	struct mover *host;
	int r;

	a->cutter = (struct cutter){ .frames = a->pool, .grid = layout->grid };
	g->grain = g->part_bytes = g->cell_bytes;
	r = layout_packets(g, &a->options, layout, error);
	if (r < 0)
		return r;
	host = host_mover_new();
	if (!host)
		return fail(error, ENOMEM, "no memory for a stream");
	r = make_pool(a, host, layout, GPUDX_SAMPLE_RAW, &a->cutter.packets, error);
	if (r < 0)
		host->ops->destroy(host);
	return r;
}

/* Anchors the timeline, for a window of this layout. Returns how many steps the lesson covers. */
static int64_t find_start(struct assembler *a, const struct layout *layout,
			  const struct lesson *lesson, struct sighting *sightings)
{
	uint64_t last_blank = 0;
	size_t count = 0;

	a->timeline.window.size = layout->window;
	a->timeline.window.grid = layout->grid;
	for (size_t i = 0; i < lesson->count; i++) {
		const struct held *packet = &lesson->packets[i];
		struct sighting s = format_glimpse(a->format, packet->data, packet->size);

		if (a->geometry.by_position)
			s.counter = i;
		/* Fillers that all have one made-up time must not vouch for each other. */
		if (s.verdict == VERDICT_DATA ||
		    (s.verdict == VERDICT_BLANK && s.counter != last_blank))
			sightings[count++] = s;
		if (s.verdict == VERDICT_BLANK)
			last_blank = s.counter;
	}
	return count ? timeline_start(&a->timeline, sightings, count) : 0;
}

static int set_up(struct assembler *a, const struct lesson *lesson, bool whole, struct error *error)
{
	autofree struct sighting *sightings = calloc(lesson->count + 1, sizeof(*sightings));
	struct window *window = &a->timeline.window;
	struct layout layout;
	int64_t steps;
	int r;

	if (!sightings)
		return fail(error, ENOMEM, "no memory for a stream");
	a->parser = format_parser(a->format);
	a->geometry = a->parser->geometry;
	*window =
		(struct window){ a->format, &a->geometry, .stats = &a->stats, .now = window->now };
	a->timeline.silence_ns = a->options.deadline_ns;

	r = layout_frames(&a->geometry, &a->options, UINT64_MAX, &layout, error);
	if (r == 0 && whole && !a->geometry.by_timestamp) {
		/* A short file makes one frame of just its size. */
		steps = find_start(a, &layout, lesson, sightings);
		r = layout_frames(&a->geometry, &a->options, (uint64_t)MAX(steps, 1), &layout,
				  error);
	}
	if (r == 0)
		r = make_pool(a, a->mover, &layout, a->options.convert, &a->pool, error);
	if (r == 0 && a->geometry.by_timestamp)
		r = set_up_cutter(a, &layout, error);
	if (r < 0)
		return r;

	find_start(a, &layout, lesson, sightings);
	window->pool = a->cutter.packets ? a->cutter.packets : a->pool;
	a->stats.window = layout.window;
	return window_init(window) ? 1 : fail(error, ENOMEM, "no memory for a stream's window");
}

int assembler_learn(struct assembler *a, struct lesson *lesson, bool whole, struct error *error)
{
	int r;

	lesson->need_coding = a->options.convert != GPUDX_SAMPLE_RAW;
	lesson->newest = a->pool ? timeline_reached(&a->timeline) : 0;
	r = format_learn(a->format, lesson, error);
	a->parser_changes++;
	return r <= 0 || a->pool ? r : set_up(a, lesson, whole, error);
}

static bool run_cutter(struct assembler *a)
{
	return !a->cutter.packets || cutter_run(&a->cutter, a->timeline.window.now);
}

bool assembler_ready(struct assembler *a)
{
	while (run_cutter(a)) {
		if (timeline_ready(&a->timeline))
			return run_cutter(a);
		if (!a->cutter.packets || list_empty(&a->cutter.packets->closed))
			break;
	}
	return false;
}

static void count(struct gpudx_stream_stats *stats, enum verdict verdict, uint32_t packets)
{
	if (verdict == VERDICT_UNKNOWN_CHANNEL)
		stats->unknown_channel += packets;
	if (verdict == VERDICT_IGNORED || verdict == VERDICT_UNKNOWN_CHANNEL)
		stats->ignored += packets;
	else
		stats->malformed += packets;
}

static void look_closer(struct assembler *a, uint32_t size, struct piece *piece)
{
	struct gathered gathered = { 0 };

	format_special(a->format, piece->payload.host, size, &piece->sighting, &gathered);
	a->parser_changes++;
	if (gathered.data)
		piece->payload = (struct payload){ gathered.data, NULL };
	a->stats.ignored -= gathered.earlier;
	piece->packets += gathered.earlier;
}

enum outcome assembler_take(struct assembler *a, const struct arrival *arrival, unsigned flags)
{
	struct piece piece = { arrival->sighting ? *arrival->sighting
						 : format_parse(a->parser, arrival->packet.host,
								arrival->size),
			       arrival->packet, 1 };
	struct sighting *s = &piece.sighting;
	enum outcome outcome;

	if (!assembler_ready(a))
		return NO_ROOM;
	if (a->geometry.by_position)
		s->counter = arrival->number;
	if (arrival->sighting && (s->verdict == VERDICT_SPECIAL || s->verdict == VERDICT_BLANK))
		return UNSEEN;
	if (s->verdict == VERDICT_SPECIAL) {
		look_closer(a, arrival->size, &piece);
		flags &= ~(unsigned)TAKE_PATIENTLY; /* the format must not see it twice */
	}
	if (s->verdict == VERDICT_BLANK)
		*s = format_glimpse(a->format, arrival->packet.host, arrival->size);
	if (s->verdict == VERDICT_RELEARN && !(flags & TAKE_AS_LEARNED))
		return RELEARN;

	if (s->verdict == VERDICT_VOID) {
		*s = (struct sighting){ s->counter, .sender = a->timeline.anchor.sender, .size = 1,
					.verdict = VERDICT_VOID };
	} else if (s->verdict != VERDICT_DATA && s->verdict != VERDICT_BLANK) {
		count(&a->stats, s->verdict, piece.packets);
		return TAKEN;
	}
	if (piece.payload.host)
		piece.payload.host += s->start;
	if (piece.payload.lasting)
		piece.payload.lasting += s->start;
	outcome = timeline_take(&a->timeline, &piece, arrival->time_ns, flags & TAKE_PATIENTLY);
	if (outcome == EARLY)
		a->waiting_step = timeline_step(&a->timeline, s->counter);
	run_cutter(a);
	return outcome;
}

bool assembler_admit_group(struct assembler *a, const struct group *group, uint64_t arrival,
			   bool patient)
{
	return !group->irregular && (!group->counts[VERDICT_DATA] ||
				     timeline_admit_group(&a->timeline, group, arrival, patient));
}

void assembler_take_group(struct assembler *a, const struct group *group, struct plan *plan)
{
	for (enum verdict v = VERDICT_IGNORED; v <= VERDICT_MALFORMED; v++)
		count(&a->stats, v, group->counts[v]);
	if (group->counts[VERDICT_DATA])
		timeline_take_group(&a->timeline, group, plan);
}

/* Returns the time at which the next frame to expire was touched. */
static uint64_t expire(struct assembler *a, uint64_t time)
{
	uint64_t touched = window_expire(&a->timeline.window, time);

	if (!run_cutter(a))
		return a->timeline.window.now;
	/* While packets wait in the window, the cutter's frame may yet go on. */
	return touched == UINT64_MAX ? cutter_expire(&a->cutter, time) : touched;
}

uint64_t assembler_expire(struct assembler *a)
{
	struct timeline *t = &a->timeline;
	uint64_t now = t->window.now, deadline = a->options.deadline_ns, touched;
	uint64_t overdue = now - MIN(now, deadline);

	if (t->count && t->held_at < overdue)
		timeline_settle(t, false);
	if (t->adopted && !assembler_ready(a))
		return now;
	touched = expire(a, overdue);
	if (t->count && t->held_at >= overdue)
		touched = MIN(touched, t->held_at);
	return touched == UINT64_MAX ? touched : touched + deadline + 1;
}

bool assembler_finish(struct assembler *a)
{
	timeline_settle(&a->timeline, true);
	if (a->timeline.adopted)
		assembler_ready(a);
	return !a->timeline.adopted && expire(a, UINT64_MAX) == UINT64_MAX;
}
