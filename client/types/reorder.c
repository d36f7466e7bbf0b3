/*
 * Visiting a scattered list by address, which opens each DRAM page once instead of once an entry.
 * That pays for small things that lie close together, yet are listed far apart.
 */
#include <string.h>

#include "client/types/plan.h"

#define LEAST_ENTRIES 65536
#define LEAST_PACK_RANGE (32 * MiB) /* less would stay in the L2 cache, in any order */
#define SORT_DIGIT_BITS 11

/* Entries that are in flight together, so that their order matters little to the DRAM. */
#define WAVE 16384

struct entry {
	int32_t value, position;
};

/* Two passes of a radix sort over the top bits: that brings together what shares a DRAM page. */
static void sort_roughly(struct entry *entries, struct entry *spare, size_t count, int32_t least,
			 uint32_t range)
{
	int bits = 32 - __builtin_clz(range | 1), shift = MAX(bits - 2 * SORT_DIGIT_BITS, 0);

	for (int pass = 0; pass < 2; pass++, shift += SORT_DIGIT_BITS) {
		const struct entry *from = pass ? spare : entries;
		struct entry *to = pass ? entries : spare;
		uint32_t next[1 << SORT_DIGIT_BITS] = { 0 }, mask = ARRAY_SIZE(next) - 1, sum = 0;

		for (size_t i = 0; i < count; i++)
			next[((uint32_t)from[i].value - (uint32_t)least) >> shift & mask]++;
		for (uint32_t digit = 0; digit <= mask; digit++) {
			sum += next[digit];
			next[digit] = sum - next[digit];
		}
		for (size_t i = 0; i < count; i++)
			to[next[((uint32_t)from[i].value - (uint32_t)least) >> shift & mask]++] =
				from[i];
	}
}

static int upload_order(struct plan *plan, const struct entry *entries, size_t count,
			struct order *ret, struct error *error)
{
	autofree int32_t *column = calloc(count, sizeof(*column));
	int r;

	if (!column)
		return fail(error, ENOMEM, "out of memory");
	for (size_t i = 0; i < count; i++)
		column[i] = entries[i].value;
	r = plan_upload(plan, column, count * sizeof(*column), &ret->entries, error);
	if (r < 0)
		return r;
	for (size_t i = 0; i < count; i++)
		column[i] = entries[i].position;
	return plan_upload(plan, column, count * sizeof(*column), &ret->positions, error);
}

/*
 * Groups each wave of sorted entries by window, and gives each entry the next free place in its
 * window: see jobs.h. Waves grow with the windows, to keep several entries for each.
 */
static int add_pack_order(struct plan *plan, const struct entry *sorted, struct entry *grouped,
			  size_t count, uint32_t window, struct reordering *ret,
			  struct error *error)
{
	size_t windows = (count + window - 1) / window, wave = MAX(WAVE, 8 * windows);
	autofree uint16_t *sources = calloc(count, sizeof(*sources));
	autofree uint16_t *filled = calloc(windows, sizeof(*filled));
	autofree size_t *next = calloc(windows, sizeof(*next));
	int r;

	if (!sources || !filled || !next)
		return fail(error, ENOMEM, "out of memory");
	for (size_t first = 0; first < count; first += wave) {
		size_t end = MIN(first + wave, count), sum = first;

		memset(next, 0, windows * sizeof(*next));
		for (size_t i = first; i < end; i++)
			next[(uint32_t)sorted[i].position / window]++;
		for (size_t w = 0; w < windows; w++) {
			sum += next[w];
			next[w] = sum - next[w];
		}
		for (size_t i = first; i < end; i++) {
			uint32_t w = (uint32_t)sorted[i].position / window;

			sources[sorted[i].position] = filled[w];
			grouped[next[w]++] = (struct entry){ sorted[i].value,
							     (int32_t)(w * window + filled[w]++) };
		}
	}
	r = upload_order(plan, grouped, count, &ret->pack, error);
	return r < 0 ? r
		     : plan_upload(plan, sources, count * sizeof(*sources), &ret->sources, error);
}

int plan_reorder(struct plan *plan, struct step *step, const int32_t *table, int32_t least,
		 int32_t most, struct error *error)
{
	uint32_t range = (uint32_t)most - (uint32_t)least;
	uint64_t count = step->count, size = step->packed_stride,
		 bytes = range * (uint64_t)step->stride;

	if (count < LEAST_ENTRIES || size >= 64 || bytes / count > KiB || step->jump < 16 * KiB ||
	    plan->reordering_count == PLAN_REORDERINGS)
		return 0;

	struct reordering *reordering = &plan->reorderings[plan->reordering_count++];
	autofree struct entry *entries = calloc(2 * count, sizeof(*entries));
	int r;

	if (!entries)
		return fail(error, ENOMEM, "out of memory");
	for (size_t i = 0; i < count; i++)
		entries[i] = (struct entry){ table[i], (int32_t)i };
	sort_roughly(entries, entries + count, count, least, range);
	step->reordering = reordering;

	r = upload_order(plan, entries, count, &reordering->unpack, error);
	if (r < 0 || (size != 4 && size != 8) || bytes < LEAST_PACK_RANGE || bytes / count > 256)
		return r;
	return add_pack_order(plan, entries, entries + count, count, SETTLE_BYTES / (uint32_t)size,
			      reordering, error);
}
