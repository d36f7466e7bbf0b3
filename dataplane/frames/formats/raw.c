#include "dataplane/frames/kind.h"

enum {
	KEY_PAYLOAD = KEY_OWN,
	KEYS,
};

static const struct key keys[KEYS] = {
	[KEY_PAYLOAD] = { "payload", .min = 1, .max = MAX_CELL_BYTES },
};

static int learn(struct format *format, struct study *study)
{
	struct geometry *g = &format->parser.geometry;
	uint64_t payload;
	size_t count = 0;
	bool fits = false;

	for (size_t i = 0; i < study->count; i++)
		if (study->packets[i].size)
			study->values[count++] = study->packets[i].size;
	if (!count)
		return 0;
	payload = settle(&format->values[KEY_PAYLOAD], tally_mode(study->values, count).value);
	for (size_t i = 0; i < study->count; i++)
		fits |= study->packets[i].size == payload;
	if (!fits && !study->last_chance)
		return 0;
	if (!fits)
		return fail(study->error, EINVAL,
			    "the packets have %u bytes, not %ju: leave out the key 'payload'",
			    study->packets[0].size, (uintmax_t)payload);

	format->parser.raw.payload_bytes = (uint32_t)payload;
	g->period = 1;
	g->counter_bits = 64;
	g->by_position = true;
	whole_packet_cells(g, (uint32_t)payload);
	settle_coding(format, (struct coding){ 0 }, false);
	return one_channel(format, study);
}

const struct kind raw_kind = {
	.name = "raw",
	.title = "a raw stream",
	.keys = keys,
	.key_count = KEYS,
	.learn = learn,
	.stamp = counter_stamp,
};
