#include "dataplane/types/form_patterns.h"

static int64_t step_to(const struct entries *e, uint64_t i)
{
	return e->at[i] - e->at[i - 1];
}

bool has_one_part(const struct entries *e)
{
	for (uint64_t i = 1; e->parts && i < e->count; i++)
		if (e->parts[i] != e->parts[0])
			return false;
	return true;
}

/* A group can end anywhere, but must end wherever the stride breaks. */
uint64_t inner_loop(const struct entries *e)
{
	uint64_t group = e->count, last_break = 0;

	for (uint64_t i = 2; i < e->count && group > 1; i++) {
		if (step_to(e, i) == step_to(e, 1))
			continue;
		if (i - last_break != group)
			group = gcd(i - last_break, group);
		last_break = i;
	}
	return group;
}

static bool repeats_after(const struct entries *e, uint64_t period)
{
	int64_t stride = e->at[period] - e->at[0];

	for (uint64_t i = period; i < e->count; i++)
		if (e->at[i] - e->at[i - period] != stride ||
		    entry_part(e, i) != entry_part(e, i - period))
			return false;
	return true;
}

uint64_t outer_loop(const struct entries *e)
{
	uint32_t rest = (uint32_t)e->count;

	for (uint32_t prime = 2; rest > 1; prime++) {
		if ((uint64_t)prime * prime > rest)
			prime = rest;
		if (rest % prime)
			continue;
		if (repeats_after(e, e->count / prime))
			return prime;
		while (rest % prime == 0)
			rest /= prime;
	}
	return 1;
}

static uint64_t longest(const struct entries *e, uint64_t start, uint64_t limit)
{
	uint64_t end = start + 1;

	while (end < e->count && end - start < limit &&
	       entry_part(e, end) == entry_part(e, start) &&
	       step_to(e, end) == step_to(e, start + 1))
		end++;
	return end - start;
}

uint64_t progression(const struct entries *e, uint64_t start)
{
	uint64_t length = longest(e, start, UINT64_MAX);

	/* Any two make a progression: a stray entry must not take the head of a true one. */
	return length == 2 && longest(e, start + 1, 3) == 3 ? 1 : length;
}

uint64_t count_progressions(const struct entries *e, uint64_t limit)
{
	uint64_t found = 0;

	for (uint64_t i = 0; i < e->count && found <= limit; i += progression(e, i))
		found++;
	return found;
}
