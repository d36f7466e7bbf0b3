/* A tenant writes anything into an RMA queue's memory, also between the proxy's loads. */
#include "fuzz.h"
#include "tests/core/proxy/rig.h"

static struct input in;

/* Mostly near an edge of a window. */
static uint64_t choose_place(enum rig_window usual)
{
	static const uint64_t edges[] = { 0, RIG_BYTES - 64,
					  (UINT64_C(1) << GPUDX_PLACE_OFFSET_BITS) - 64 };
	uint32_t way = below(&in, 64);

	if (way < 48)
		return PLACE(usual) + UINT64_C(8) * way;
	if (way == 63)
		return take(&in, 8);
	return PLACE(below(&in, RIG_WINDOWS + 1)) + edges[way % 3] + (int8_t)take(&in, 1);
}

static struct gpudx_rma_slot choose_slot(void)
{
	uint64_t op = 1 + below(&in, 7), size = op == GPUDX_OP_ADD ? 0 : 8;
	uint32_t way = below(&in, 16);
	struct gpudx_rma_slot slot = { op << GPUDX_SLOT_OP_SHIFT | size, 0, 0, 0 };

	if (way >= 13)
		slot.head ^= take(&in, way == 13 ? 1 : way == 14 ? 4 : 8);
	slot.local = choose_place(OURS);
	slot.remote = choose_place(THEIRS);
	if (op == GPUDX_OP_ADD || (way % 4 == 3 && op != GPUDX_OP_GET))
		slot.signal = choose_place(THEIRS);
	return slot;
}

static void meddle(uint64_t *word)
{
	if (below(&in, 16) == 15)
		*word = (*word & GPUDX_SLOT_TAG) ^ choose_place(THEIRS);
}

/* Slots that differ only in their places, as a warp's do. */
static void write_run(uint32_t channel, uint32_t *next)
{
	struct gpudx_rma_slot slot = choose_slot();
	uint32_t count = 1 + below(&in, 24);
	int8_t local_step = (int8_t)take(&in, 1), remote_step = (int8_t)take(&in, 1);

	for (; count; count--, slot.local += local_step, slot.remote += remote_step)
		rig_write(channel, (*next)++, &slot, 15);
}

static void scribble(uint32_t channel)
{
	struct gpudx_rma_channel *shared = gpudx_rma_channel_of(&rig.q, channel);
	uint32_t *words[] = { &shared->limit, &shared->done, &shared->taken, &rig.q.header->fault };
	uint32_t *word = words[below(&in, ARRAY_SIZE(words))];

	*word = (uint32_t)take(&in, 4);
}

static void recover(uint32_t *next)
{
	rig_end_all();
	if (proxy_recover(&rig.proxy))
		for (uint32_t i = 0; i < RIG_CHANNELS; i++)
			next[i] = rig.proxy.channels[i].head;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	uint32_t next[RIG_CHANNELS];
	int r = 0;

	in = (struct input){ data, size };
	rig_start(1 + below(&in, 8));
	rig.meddle = below(&in, 2) ? meddle : NULL;
	recover(next);
	while (in.left && r >= 0) {
		uint32_t step = below(&in, 16), channel = below(&in, RIG_CHANNELS);

		if (step < 8) {
			write_run(channel, &next[channel]);
		} else if (step < 13) {
			rig.room = step == 8 ? below(&in, 4) : UINT_MAX;
			rig.ends_at_once = step == 9;
			r = proxy_poll(&rig.proxy, 1 + below(&in, 256));
		} else if (step == 13 && rig.count) {
			rig_end(below(&in, rig.count));
		} else if (step == 14) {
			scribble(channel);
		} else {
			recover(next);
		}
	}
	rig_end_all();
	REQUIRE(rig.proxy.unfinished == 0 && rig.proxy.operations >= rig.count);
	for (uint32_t i = 0; i < RIG_CHANNELS; i++)
		for (uint32_t epoch = 0; epoch < PROXY_EPOCHS; epoch++)
			REQUIRE(rig.proxy.channels[i].epochs[epoch].unfinished == 0);
	rig_stop();
	return 0;
}
