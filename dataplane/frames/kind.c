#include "dataplane/frames/kind.h"

/* In the order of the key's words. */
enum {
	CODING_SIGNED,
	CODING_OFFSET,
	CODING_UNSIGNED,
	CODING_LEVELS
};

static uint64_t coding_word(struct coding coding)
{
	if (coding.levels)
		return CODING_LEVELS;
	if (coding.is_unsigned)
		return CODING_UNSIGNED;
	return coding.offset ? CODING_OFFSET : CODING_SIGNED;
}

void settle_coding(struct format *format, struct coding coding, bool is_complex)
{
	struct geometry *g = &format->parser.geometry;
	struct value *values = format->values;
	uint64_t word;

	g->coding.bits = (uint8_t)settle_nonzero(&values[KEY_BITS], coding.bits);
	if (!g->coding.bits)
		return;
	word = settle(&values[KEY_CODING], coding_word(coding));
	g->coding.offset = word == CODING_OFFSET || word == CODING_LEVELS;
	g->coding.is_unsigned = word == CODING_UNSIGNED;
	g->coding.levels = word == CODING_LEVELS;
	g->coding.big_endian = settle(&values[KEY_ORDER], coding.big_endian);
	g->is_complex = settle(&values[KEY_COMPLEX], is_complex);
}

uint32_t sample_unit(const struct geometry *geometry)
{
	uint32_t bits = geometry->coding.bits;

	return bits ? bits / (uint32_t)greatest_divisor(bits, 8) : 1;
}

int settle_channels(struct format *format, struct study *study, size_t spots)
{
	struct geometry *g = &format->parser.geometry;
	const uint32_t *ids = format->channel_ids;
	size_t count = format->given_channels;

	if (!count)
		count = tally_channels(study->spots, spots, study->last_chance, format->channel_ids,
				       MAX_CHANNELS);
	if (count > MAX_CHANNELS)
		return fail(
			study->error, EINVAL,
			"the stream has %zu channels: choose at most %d with the key 'channels'",
			count, MAX_CHANNELS);
	if (!count)
		return 0;
	g->channels = (uint32_t)count;
	g->channel_ids = ids;
	g->first_channel = ids[0];
	g->channel_stride = count > 1 ? ids[1] - ids[0] : 1;
	for (size_t i = 2; i < count; i++)
		if (ids[i] - ids[i - 1] != g->channel_stride)
			g->channel_stride = 0;
	return 1;
}

void whole_packet_cells(struct geometry *geometry, uint32_t payload_bytes)
{
	geometry->cell_bytes = geometry->grain = payload_bytes;
	geometry->part_bytes = geometry->packet_bytes = payload_bytes;
	geometry->one_grain_packets = true;
}

int missing_key(const struct study *study, const char *what, const char *key)
{
	if (!study->last_chance)
		return 0;
	return fail(study->error, EINVAL, "the stream does not tell %s: give the key '%s'", what,
		    key);
}

int await_data(struct format *format)
{
	format->awaits_data = true;
	return 0;
}

struct stamp counter_stamp(const struct format *format, const struct sighting *sighting,
			   int64_t steps)
{
	const struct geometry *g = &format->parser.geometry;
	uint64_t counter = sighting->counter + (uint64_t)steps * g->period;

	return (struct stamp){ .timestamp = low_bits(counter, g->counter_bits) };
}

int one_channel(struct format *format, struct study *study)
{
	struct geometry *g = &format->parser.geometry;

	if (format->given_channels > 1 || format->channel_ids[0])
		return fail(study->error, EINVAL,
			    "%s has one channel: leave out the key 'channels'",
			    format->kind->title);
	g->channels = g->channel_stride = 1;
	g->channel_ids = format->channel_ids;
	return 1;
}
