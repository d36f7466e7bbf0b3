/*
 * Usage: fpga-oracle GATEWARE_OPTIONS FIRST_SEED SEEDS
 *
 * The gateware, the C model and the C model in bulk get the same seeded register writes. They run
 * at their own paces, and each time that they have settled, all that a host can see must be equal.
 */
#include <inttypes.h>
#include <stdlib.h>

#include "tests/fpga/model/rig.h"

#define ROUNDS 40
#define MAX_CHANNELS 4
#define AREA_BYTES (64u << 10) /* one for each Writer, and the last for all Readers */

enum {
	GATEWARE,
	MODEL,
	BULK,
	BOARDS
};

/* What the test has told an engine to do. */
struct plan {
	unsigned channel;
	enum board_direction direction;
	uint32_t base;
	bool is_enabled, is_looping;
	uint64_t allowed;
};

static const char *gateware_options;
static uint64_t first_seed, seeds;

static struct rig *rigs[BOARDS];
static uint64_t sink_digests[BOARDS];
static struct plan plans[MAX_CHANNELS][2];
static bool is_looped_back[MAX_CHANNELS];
static uint64_t seed, draws;
static unsigned round_number;

static uint32_t below(uint32_t bound)
{
	return (uint32_t)(rig_hash(seed, draws++) % bound);
}

static void sink(void *rig, unsigned channel, uint64_t position, const void *data, size_t length)
{
	const uint64_t *words = data;

	for (unsigned i = 0; i < BOARDS; i++)
		for (size_t at = 0; rigs[i] == rig && at < length; at += 8)
			sink_digests[i] += rig_hash(position + at + channel, words[at / 8]);
}

static void set(int64_t offset, uint32_t value)
{
	for (unsigned i = 0; i < BOARDS && offset >= 0; i++)
		rig_set(rigs[i], offset, value);
}

static void allow(struct plan *plan, uint64_t bytes)
{
	plan->allowed = bytes;
	for (unsigned i = 0; i < BOARDS; i++)
		board_allow(rigs[i]->board, plan->channel, plan->direction, bytes);
}

static void push(const struct plan *plan)
{
	bool is_writer = plan->direction == BOARD_WRITER;
	uint64_t offset = (uint64_t)(is_writer ? plan->channel : MAX_CHANNELS) * AREA_BYTES;
	uint32_t grain = is_writer && below(4) == 0 ? 4 : 8, length;

	if (below(2)) {
		offset += (uint64_t)below(100) * 512;
		length = (1 + below(6000 / grain)) * grain;
	} else {
		offset += below(15) * 4096 + below(2048 / grain) * grain;
		length = (1 + below((below(2) ? 64 : 2048) / grain)) * grain;
	}
	length |= (below(2) ? QUIET : 0) | (below(3) ? IGNORES_LAST : 0);
	for (unsigned i = 0; i < BOARDS; i++)
		rig_push(rigs[i], plan->base, offset, length);
}

static void enable(struct plan *plan, bool is_enabled)
{
	if (is_enabled)
		allow(plan, 0);
	plan->is_enabled = is_enabled;
	set(plan->base + ENABLE, is_enabled);
}

static void settle(void)
{
	for (unsigned i = 0; i < BOARDS; i++)
		rig_settle(rigs[i]);
}

static void restart(struct plan *plan)
{
	for (unsigned i = 0; i < BOARDS; i++)
		rig_clear(rigs[i], plan->base);
	/* In loopback, a disabled Writer discards for as long as it is given. */
	settle();
	for (unsigned n = 1 + below(6); n; n--)
		push(plan);
	/* Fed by such a Reader, a loop would never settle. */
	plan->is_looping =
		below(2) && !(is_looped_back[plan->channel] && plan->direction == BOARD_READER);
	set(plan->base + LOOP, plan->is_looping);
	enable(plan, true);
}

static void switch_loopback(unsigned channel)
{
	int64_t loopback = rig_part(rigs[MODEL], channel, "loopback_enable");

	if (loopback < 0)
		return;
	enable(&plans[channel][BOARD_READER], false);
	enable(&plans[channel][BOARD_WRITER], false);
	is_looped_back[channel] ^= true;
	set(loopback, is_looped_back[channel]);
	restart(&plans[channel][BOARD_WRITER]);
	restart(&plans[channel][BOARD_READER]);
}

/* What these do depends on the moment, so each comes when the boards have settled. */
static void interfere(void)
{
	struct plan *plan = &plans[below(rigs[MODEL]->facts->channels)][below(2)];

	switch (below(12)) {
	case 0:
	case 1:
		restart(plan);
		break;
	case 2:
		enable(plan, !plan->is_enabled);
		break;
	case 3:
		if (below(2))
			switch_loopback(plan->channel);
		break;
	case 4:
		set(rig_msi(rigs[MODEL], "enable"), below(2) ? UINT32_MAX : below(256));
		break;
	case 5:
	case 6:
		set(rig_msi(rigs[MODEL], "clear"), below(256));
		break;
	case 7:
		set(board_lookup(rigs[MODEL]->board, "ctrl_scratch"), below(UINT32_MAX));
		set(plan->base + RESET, 0);
		set(plan->base + STATUS, below(UINT32_MAX));
		break;
	}
	settle();
}

static void feed(struct plan *plan)
{
	if (!plan->is_looping && rig_get(rigs[MODEL], plan->base + LEVEL) < 200)
		for (unsigned n = below(4); n; n--)
			push(plan);
	if (plan->is_enabled && below(3))
		allow(plan, plan->allowed + (uint64_t)below(below(2) ? 1000 : 50) * 8);
}

static void same(const char *what, uint64_t gateware, uint64_t model, unsigned which)
{
	if (gateware != model)
		failf("seed %" PRIu64 ", round %u: %s is %#" PRIx64 " in the gateware and %#" PRIx64
		      " in the %s",
		      seed, round_number, what, gateware, model,
		      which == BULK ? "bulk model" : "model");
}

static void same_register(const char *what, int64_t offset)
{
	if (offset < 0)
		return;

	uint32_t expected = rig_get(rigs[GATEWARE], offset);

	for (unsigned i = MODEL; i < BOARDS; i++)
		same(what, expected, rig_get(rigs[i], offset), i);
}

static void compare_transfers(unsigned which)
{
	struct rig *real = rigs[GATEWARE], *model = rigs[which];

	same("the count of bytes written", real->written_bytes, model->written_bytes, which);
	if (which != BULK)
		same("the digest of packets", real->write_digest, model->write_digest, which);
	for (size_t i = 0; i < MAX_CHANNELS * AREA_BYTES / 8; i++)
		same("a word of memory", real->memory[i], model->memory[i], which);
	same("the count of bytes read", real->read_bytes, model->read_bytes, which);
	same("the digest of reads", real->read_digest, model->read_digest, which);
	same("the digest of the sinks", sink_digests[GATEWARE], sink_digests[which], which);
	for (unsigned i = 0; i < real->facts->channels; i++)
		same("the sum of a sink's marks", rig_stream(real, i, BOARD_READER).marks,
		     rig_stream(model, i, BOARD_READER).marks, which);
	same("the set of interrupts", real->vectors, model->vectors, which);
	assert_string_equal(model->breach, "");
}

static void compare(void)
{
	static const char *const names[] = {
		"writer_enable", "writer_table_loop_status", "writer_table_level",
		"reader_enable", "reader_table_loop_status", "reader_table_level",
	};

	assert_string_equal(rigs[GATEWARE]->breach, "");
	compare_transfers(MODEL);
	compare_transfers(BULK);
	for (unsigned i = 0; i < BOARDS; i++)
		rigs[i]->vectors = 0;
	for (unsigned channel = 0; channel < rigs[MODEL]->facts->channels; channel++)
		for (size_t i = 0; i < sizeof(names) / sizeof(*names); i++)
			same_register(names[i], rig_part(rigs[MODEL], channel, names[i]));
	same_register("the MSI vector", rig_msi(rigs[MODEL], "vector"));
}

/* The start of each block, but for the registers that count cycles or a FIFO's words. */
static void compare_every_block(void)
{
	const struct rig *rig = rigs[MODEL];

	for (int64_t offset = 0; offset < 0x5000; offset += offset % 0x800 < 0x80 ? 4 : 0x780) {
		bool is_modelled = true;
		char what[32];

		for (unsigned i = 0; i < rig->facts->channels; i++)
			is_modelled &= offset != rig_part(rig, i, "buffering_reader_fifo_status") &&
				       offset != rig_part(rig, i, "buffering_writer_fifo_status");
		snprintf(what, sizeof(what), "register %#" PRIx64, offset);
		if (is_modelled)
			same_register(what, offset);
	}
}

static void make_boards(void)
{
	int map_length = (int)strcspn(gateware_options, ",");
	char common[160];

	draws = 0;
	snprintf(common, sizeof(common),
		 "held,seed=%" PRIu64
		 ",max_payload=%u,max_request=%u,last_every=%u,first_status=%u",
		 seed, 128u << seed % 3, 128u << seed / 2 % 3, seed % 2 ? 0 : 8 * (1 + below(400)),
		 seed % 4 < 2 ? 0 : 0xfffffff8);
	rigs[GATEWARE] = rig_new(sink, "%s,%s", gateware_options, common);
	rigs[MODEL] = rig_new(sink, "%.*s,%s", map_length, gateware_options, common);
	rigs[BULK] = rig_new(sink, "%.*s,%s,bulk", map_length, gateware_options, common);
	for (unsigned i = 0; i < BOARDS; i++)
		for (size_t at = 0; at < AREA_BYTES / 8; at++)
			rigs[i]->memory[MAX_CHANNELS * AREA_BYTES / 8 + at] = rig_hash(seed, at);
}

static void run_seed(void)
{
	make_boards();

	unsigned engines = 2 * rigs[MODEL]->facts->channels;

	round_number = 0;
	compare_every_block();
	for (unsigned i = 0; i < BOARDS; i++)
		rig_open_up(rigs[i]);
	memset(is_looped_back, 0, sizeof(is_looped_back));
	for (unsigned i = 0; i < engines; i++) {
		struct plan *plan = &plans[i / 2][i % 2];

		*plan = (struct plan){ .channel = i / 2,
				       .direction = i % 2,
				       .base = rig_engine(rigs[MODEL], i / 2, i % 2) };
		restart(plan);
	}
	for (round_number = 1; round_number <= ROUNDS; round_number++) {
		for (unsigned i = 0; i < engines; i++)
			feed(&plans[i / 2][i % 2]);
		settle();
		compare();
		interfere();
	}
	compare_every_block();
	assert_true(rigs[GATEWARE]->written_bytes > 0 && rigs[GATEWARE]->read_bytes > 0);

	set(board_lookup(rigs[MODEL]->board, "ctrl_reset"), 1);
	settle();
	compare_every_block();
	for (unsigned i = 0; i < BOARDS; i++)
		rig_free(rigs[i]);
}

TEST(the_model_does_what_the_gateware_does)
{
	for (seed = first_seed; seed < first_seed + seeds; seed++)
		run_seed();
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_model_does_what_the_gateware_does),
	};

	if (argc != 4) {
		fprintf(stderr, "usage: fpga-oracle map=PATH,gateware=PATH FIRST_SEED SEEDS\n");
		return 2;
	}
	gateware_options = argv[1];
	first_seed = strtoull(argv[2], NULL, 0);
	seeds = strtoull(argv[3], NULL, 0);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
