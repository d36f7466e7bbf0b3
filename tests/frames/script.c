#include "tests/frames/script.h"

#include "tests/harness/check.h"
#include "tests/harness/pattern.h"

/*
 * A sender that restarts is left in peace for this many packets, so that there is no doubt of it.
 */
#define PEACE 80

struct author {
	const struct wire *w;
	struct grid g;
	enum trouble trouble;
	uint32_t rarity;
	struct script s;
	size_t room, peace_until;
	int64_t step, safe_from; /* repeats of earlier steps could put a start in doubt */
	uint32_t sender, run;
};

static bool befalls(const struct author *a, enum trouble trouble)
{
	return a->trouble & trouble && a->s.count >= a->peace_until && chance(a->rarity) == 0;
}

static void append(struct author *a, struct sent p)
{
	if (a->s.count == a->room) {
		a->room = 2 * a->room + 1024;
		a->s.packets = reallocarray(a->s.packets, a->room, sizeof(p));
		assert_non_null(a->s.packets);
	}
	a->s.packets[a->s.count++] = p;
}

static uint32_t window_steps(const struct author *a)
{
	return a->g.window * a->g.steps;
}

static uint32_t step_packets(const struct author *a)
{
	return a->g.channels * a->g.pieces;
}

/* Beyond the window, yet near enough for a narrow counter to tell which way. */
static int64_t far(const struct author *a)
{
	uint32_t near = 2 * window_steps(a) + a->g.steps;

	return near + chance(a->w->counter_bits == 8 ? 10 : near);
}

static void add_noise(struct author *a, struct sent p)
{
	p.sort = ONE_OF(JUNK, a->w->has_chatter ? CHATTER : JUNK,
			a->w->has_foreign ? FOREIGN : JUNK);
	p.seed = chance(UINT32_MAX);
	append(a, p);
}

/* Too few in a row to be believed. */
static void add_wild_times(struct author *a, struct sent p)
{
	bool very = a->w->counter_bits > 30 && chance(2);

	p.step += very ? (1 << 21) + chance(1 << 27) : far(a);
	p.seed = chance(UINT32_MAX);
	for (uint32_t n = ONE_OF(1, 1, 2, 7); n; n--)
		append(a, p);
	a->peace_until = a->s.count + 1;
}

/* An old packet again: a duplicate, or a late one. */
static void repeat(struct author *a, size_t since, uint32_t reach)
{
	struct sent p = a->s.packets[a->s.count - 1 - chance(MIN(a->s.count - since, reach))];

	if (p.step >= a->safe_from && p.step <= a->step && p.step > a->step - 3L * window_steps(a))
		append(a, p);
}

static void shuffle(struct author *a, size_t from, size_t to)
{
	uint32_t reach = ONE_OF(2, 8, 2 + window_steps(a) * step_packets(a) / 2);
	bool narrow = a->w->counter_bits == 8;

	reach = narrow ? MIN(reach, 8) : reach;
	for (size_t i = from; i < to; i++) {
		struct sent p = a->s.packets[i],
			    *other = &a->s.packets[i + chance(MIN(reach, to - i))];

		if (chance(MAX(a->rarity / 8, 1)))
			continue;
		a->s.packets[i] = *other;
		*other = p;
		i += narrow ? reach : 0;
	}
}

/*
 * The first frame keeps to itself, and the next packets to their order, or the start is in doubt.
 */
static void shuffle_first_stretch(struct author *a)
{
	const struct sent *p = a->s.packets;
	size_t early = 0;

	while (early < a->s.count && p[early].step < p[0].step + a->g.steps)
		early++;
	shuffle(a, 0, early);
	shuffle(a, early + 4, a->s.count);
}

/* Goes on until `least` packets have got through. */
static void send_steps(struct author *a, uint32_t steps, size_t least)
{
	size_t since = a->s.count;
	uint32_t silent = a->trouble & SILENCE && a->g.channels > 1 ? chance(a->g.channels) : ~0U;
	uint32_t burst = 0, longest = MIN(window_steps(a), 20 * a->w->counter_bits / 8);

	a->safe_from = since ? 0 : a->step + a->g.steps;
	for (int64_t end = a->step + steps; a->step < end || a->s.count - since < least;
	     a->step++) {
		for (uint32_t i = 0; i < step_packets(a); i++) {
			struct sent p = { DATA,
					  a->step,
					  i / a->g.pieces,
					  i % a->g.pieces,
					  a->sender,
					  scramble(scramble((uint32_t)a->step + a->run) + i) };

			if (!burst && befalls(a, BURSTS) && chance(4) == 0)
				burst = chance(longest * step_packets(a));
			burst -= burst > 0;
			if (burst || befalls(a, LOSS) || p.channel == silent)
				continue;
			append(a, p);
			if (befalls(a, DUPLICATES))
				repeat(a, since, 4);
			if (befalls(a, STRAGGLERS))
				repeat(a, since, 3 * window_steps(a) * step_packets(a));
			if (befalls(a, NOISE))
				add_noise(a, p);
			if (befalls(a, WILD_TIMES))
				add_wild_times(a, p);
		}
	}
	if (a->trouble & SHUFFLING && since)
		shuffle(a, since + PEACE, a->s.count);
	else if (a->trouble & SHUFFLING)
		shuffle_first_stretch(a);
}

static void restart(struct author *a)
{
	uint32_t way = chance(3);

	if (way == 0 && a->w->has_sender) {
		a->sender++;
		a->step += chance(2) ? 0 : chance(1 << 16);
	} else if (way == 1 && a->w->counter_bits > 30) {
		a->step += (1 << 20) + far(a) + chance(1 << 24);
	} else if (a->w->counter_bits > 8) {
		a->step -= PEACE + far(a);
	}
	a->run += 1 << 28;
}

struct script script_write(const struct wire *w, struct grid grid, enum trouble trouble,
			   uint32_t length, uint32_t rarity)
{
	struct author a = { w, grid, trouble, rarity, .sender = chance(1 << 30) };
	uint32_t steps = length / step_packets(&a) + 1;
	uint32_t stretches = trouble & (GAPS | RESTARTS) ? 2 + chance(2) : 1;

	a.step = w->wrap - chance(steps);
	/* Enough to learn the geometry from. */
	a.peace_until = 4UL * step_packets(&a);
	for (uint32_t i = 0; i < stretches; i++) {
		if (i && trouble & RESTARTS && w->counter_bits > 8 &&
		    (!(trouble & GAPS) || chance(2)))
			restart(&a);
		else if (i)
			a.step += far(&a);
		a.peace_until = MAX(a.peace_until, i ? a.s.count + PEACE : 0);
		send_steps(&a, steps / stretches + chance(grid.steps), i ? 2 * PEACE : START_AMONG);
	}
	if (trouble & GAPS && chance(2)) {
		a.step += far(&a);
		a.peace_until = SIZE_MAX;
		send_steps(&a, 1 + chance(2), 0);
	}
	return a.s;
}
