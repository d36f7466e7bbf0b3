/*
 * Seeded streams of every format and every kind of trouble, against tests/frames/oracle.c.
 * GPUDX_SEEDS=FIRST:COUNT tries others.
 */
#include "tests/frames/trial.h"

/* No trouble, each kind alone, and then mixtures. */
static enum trouble trouble_of(uint32_t seed)
{
	uint32_t kinds = (uint32_t)__builtin_popcount(ALL_TROUBLE);

	return seed <= kinds ? (1U << seed) / 2 : chance(ALL_TROUBLE + 1);
}

static unsigned try(wire_maker *make, uint32_t seed, bool is_long)
{
	struct trial t = { .seed = seed };
	uint32_t step_packets;
	unsigned shortages;

	chance_seed(seed + ((uint32_t)is_long << 31));
	do
		make(&t.wire);
	while (is_long && (t.wire.cell_bytes > 96 * t.wire.pieces || t.wire.counter_bits == 8));
	step_packets = t.wire.channels * t.wire.pieces;
	t.convert = t.wire.coding.bits ? chance(GPUDX_SAMPLE_F32 + 1) : GPUDX_SAMPLE_RAW;
	t.grid = (struct grid){ t.wire.channels, t.wire.pieces, ONE_OF(1, 2, 3, 8), 2 + chance(3) };
	if (is_long) {
		t.grid.steps = ONE_OF(256, 300, 1024) / step_packets + chance(2);
		t.trouble = ONE_OF(0, LOSS, trouble_of(seed), chance(ALL_TROUBLE + 1));
		t.script = script_write(&t.wire, t.grid, t.trouble, 12000, ONE_OF(100, 3000));
		t.longest_feed = 20000;
	} else {
		t.grid.steps += t.wire.counter_bits > 8 ? ONE_OF(0, 0, 30) : 0;
		t.trouble = trouble_of(seed);
		t.script = script_write(&t.wire, t.grid, t.trouble, 600, ONE_OF(10, 40, 200));
		t.longest_feed = ONE_OF(10, 100, 1000);
	}
	t.pool_frames = seed % 4 == 1 ? t.grid.window + 2 + chance(3) : 0;
	shortages = trial_run(&t);
	free(t.script.packets);
	return shortages;
}

static void try_seeds(wire_maker *make, uint32_t count, bool is_long)
{
	const char *seeds = getenv("GPUDX_SEEDS");
	uint32_t first = 0, shortages = 0;

	if (seeds) {
		char *rest;

		first = (uint32_t)strtoul(seeds, &rest, 10);
		count = *rest == ':' ? (uint32_t)strtoul(rest + 1, NULL, 10) : 1;
	}
	for (uint32_t seed = first; seed < first + count; seed++)
		shortages += try(make, seed, is_long);
	assert_true(seeds || shortages > 0);
}

static void short_streams(void **make)
{
	try_seeds((wire_maker *)*make, 40, false);
}

/* Thousands of packets of one size in large frames, which a GPU takes without the CPU's help. */
static void long_streams(void **make)
{
	try_seeds((wire_maker *)*make, 6, true);
}

#define BOTH(name)                                                                                 \
	{ #name "_short", short_streams, NULL, NULL, (void *)wire_##name },                        \
	{                                                                                          \
#name "_long", long_streams, NULL, NULL, (void *)wire_##name                       \
	}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		BOTH(vdif), BOTH(vita49), BOTH(spead), BOTH(rtp), BOTH(st2110), BOTH(declared),
	};

	trial_setup(argc, argv);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
