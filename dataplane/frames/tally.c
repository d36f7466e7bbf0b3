#include "dataplane/frames/tally.h"

/* Beside a channel that was seen in this many steps, one that was seen in only one is a stray. */
#define STEPS_TO_TELL_STRAYS 4

static int compare_values(const void *left, const void *right)
{
	uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;

	return (a > b) - (a < b);
}

static size_t run_of_values(const uint64_t *values, size_t count)
{
	size_t run = 1;

	while (run < count && values[run] == values[0])
		run++;
	return run;
}

struct vote tally_mode(uint64_t *values, size_t count)
{
	struct vote best = { 0 };

	qsort(values, count, sizeof(*values), compare_values);
	for (size_t i = 0, run; i < count; i += run) {
		run = run_of_values(values + i, count - i);
		if (run > best.votes)
			best = (struct vote){ values[i], run };
	}
	return best;
}

uint64_t tally_top(uint64_t *values, size_t count, uint64_t gap)
{
	qsort(values, count, sizeof(*values), compare_values);
	while (count > 1 && values[count - 1] - values[count - 2] > gap)
		count--;
	return count ? values[count - 1] : 0;
}

uint64_t greatest_divisor(uint64_t a, uint64_t b)
{
	while (b) {
		uint64_t rest = a % b;

		a = b;
		b = rest;
	}
	return a;
}

static int compare_spots(const void *left, const void *right)
{
	const struct spot *a = left, *b = right;

	if (a->channel != b->channel)
		return a->channel > b->channel ? 1 : -1;
	return compare_values(&a->counter, &b->counter);
}

size_t tally_distinct(struct spot *spots, size_t count)
{
	size_t kept = 0;

	qsort(spots, count, sizeof(*spots), compare_spots);
	for (size_t i = 0; i < count; i++)
		if (!kept || compare_spots(&spots[kept - 1], &spots[i]))
			spots[kept++] = spots[i];
	/* What is left over must not pass for new evidence in a later call. */
	for (size_t i = kept; i < count; i++)
		spots[i] = spots[0];
	return kept;
}

/* A counter's wrap looks like one wild advance, and is outvoted like one. */
struct pace tally_pace(struct spot *spots, size_t count, uint64_t *scratch)
{
	size_t advances = 0, near = 0;
	unsigned __int128 sum = 0;
	struct pace pace = { 0 };
	struct vote usual;

	count = tally_distinct(spots, count);
	for (size_t i = 1; i < count; i++)
		if (spots[i].channel == spots[i - 1].channel)
			scratch[advances++] = spots[i].counter - spots[i - 1].counter;
	usual = tally_mode(scratch, advances);
	if (!usual.votes)
		return pace;
	/* Under heavy jitter no two advances agree. */
	if (usual.votes * 8 < advances)
		usual.value = scratch[advances / 4];
	pace.usual = pace.divisor = usual.value;
	for (size_t i = 0, run; i < advances; i += run) {
		uint64_t advance = scratch[i];

		run = run_of_values(scratch + i, advances - i);
		if (MAX(advance, pace.usual) - MIN(advance, pace.usual) <= pace.usual / 3) {
			sum += (unsigned __int128)advance * run;
			near += run;
		}
		if (run * 4 > usual.votes && advance / 64 < pace.usual)
			pace.divisor = greatest_divisor(pace.divisor, advance);
	}
	pace.mean = (uint64_t)((sum + near / 2) / MAX(near, 1));
	return pace;
}

static size_t run_of_channel(const struct spot *spots, size_t count)
{
	size_t run = 1;

	while (run < count && spots[run].channel == spots[0].channel)
		run++;
	return run;
}

size_t tally_channels(struct spot *spots, size_t count, bool last_chance, uint32_t *ids,
		      size_t room)
{
	size_t most = 0, fewest = SIZE_MAX, found = 0;

	count = tally_distinct(spots, count);
	for (size_t i = 0, steps; i < count; i += steps) {
		steps = run_of_channel(spots + i, count - i);
		most = MAX(most, steps);
		fewest = MIN(fewest, steps);
	}
	if (fewest == 1 && most < STEPS_TO_TELL_STRAYS && !last_chance)
		return 0;
	for (size_t i = 0, steps; i < count; i += steps) {
		steps = run_of_channel(spots + i, count - i);
		if (steps == 1 && most >= STEPS_TO_TELL_STRAYS)
			continue;
		if (found < room)
			ids[found] = spots[i].channel;
		found++;
	}
	return found;
}
