#include "dataplane/frames/kind.h"

#define PS_PER_SECOND UINT64_C(1000000000000)
#define RATE_RADIX 20                /* fractional bits of a sample rate */
#define GPS_TO_UNIX (315964800 - 18) /* with the leap seconds since 2017 */

#define HAS_CLASS (1U << 27)
#define HAS_TRAILER (1U << 26)

enum {
	TYPE_CONTEXT = 4
};
enum {
	SECONDS_NONE,
	SECONDS_UTC,
	SECONDS_GPS,
	SECONDS_OTHER
};
enum {
	FRACTION_NONE,
	FRACTION_SAMPLES,
	FRACTION_PICOSECONDS,
	FRACTION_FREE
};
enum {
	FIELD_PAYLOAD_FORMAT = 15,
	FIELD_SAMPLE_RATE = 21
};

enum {
	KEY_RATE = KEY_OWN,
	KEY_PERIOD,
	KEY_BY,
	KEYS
};

static const struct key keys[KEYS] = {
	[KEY_RATE] = { "rate", .min = 1, .max = PS_PER_SECOND },
	[KEY_PERIOD] = { "period", .min = 1, .max = INT64_MAX },
	[KEY_BY] = { "by", .words = "time|count" },
};

static uint32_t seconds_kind(uint32_t header)
{
	return header >> 22 & 3;
}

static uint32_t fraction_kind(uint32_t header)
{
	return header >> 20 & 3;
}

static struct vita49_parser lay_out(uint32_t header)
{
	struct vita49_parser v = { .header = header & ~VITA49_COUNT };
	uint32_t type = header >> 28, bytes = (header & 0xffff) * 4;
	uint32_t trailer = type < TYPE_CONTEXT && header & HAS_TRAILER ? 4 : 0;
	uint8_t at = 4;

	if (type != 0 && type != 2) {
		v.stream_at = at;
		at += 4;
	}
	if (header & HAS_CLASS)
		at += 8;
	if (seconds_kind(header)) {
		v.seconds_at = at;
		at += 4;
	}
	if (fraction_kind(header)) {
		v.fraction_at = at;
		at += 8;
	}
	v.payload_at = at;
	v.payload_bytes = bytes > at + trailer ? bytes - at - trailer : 0;
	return v;
}

static bool resembles(struct wire w)
{
	return w.size >= 8 && w.data[0] >> 4 < 8 && load_be16(w.data + 2) * 4 == w.size &&
	       lay_out(load_be32(w.data)).payload_bytes;
}

/* Signal data, or failing that extension data. Returns 0 if there is neither. */
static uint32_t data_header(struct study *study)
{
	size_t count = 0;

	for (uint32_t pair = 0; pair < 2 && !count; pair++)
		for (const struct wire *w = study->packets; w < study->packets + study->count; w++)
			if (resembles(*w) && w->data[0] >> 5 == pair)
				study->values[count++] = load_be32(w->data) & ~VITA49_COUNT;
	return (uint32_t)tally_mode(study->values, count).value;
}

static bool is_wanted(const struct format *format, uint32_t stream)
{
	for (uint32_t i = 0; i < format->given_channels; i++)
		if (format->channel_ids[i] == stream)
			return true;
	return !format->given_channels;
}

/* Reads a field of two words from a context packet. */
static bool context_field(const struct format *format, struct wire w, uint32_t field, uint64_t *ret)
{
	/*
	 * Fields follow in the order of their bits, from bit 30. These are two words, others one.
	 */
	const uint32_t wide = 0x3e328000, further_indicators = 0x8e;
	uint32_t at, present, earlier;

	if (!resembles(w) || w.data[0] >> 4 != TYPE_CONTEXT ||
	    !is_wanted(format, load_be32(w.data + 4)))
		return false;
	at = lay_out(load_be32(w.data)).payload_at;
	present = load_be32(w.data + at);
	earlier = (present & INT32_MAX) >> (field + 1) << (field + 1);
	at += 4 * (1 + __builtin_popcount(present & further_indicators) +
		   __builtin_popcount(earlier) + __builtin_popcount(earlier & wide));
	if (!(present >> field & 1) || at + 8 > w.size)
		return false;
	*ret = load_be64(w.data + at);
	return true;
}

static struct vote vote_on_context(const struct format *format, struct study *study, uint32_t field)
{
	size_t count = 0;

	for (size_t i = 0; i < study->count; i++)
		count += context_field(format, study->packets[i], field, &study->values[count]);
	return tally_mode(study->values, count);
}

static void learn_coding(struct format *format, struct study *study)
{
	struct vote context = vote_on_context(format, study, FIELD_PAYLOAD_FORMAT);
	uint32_t word = context.value >> 32, bits = (word >> 6 & 63) + 1, item = word >> 24 & 31;
	uint32_t complexity = word >> 29 & 3;
	bool gapless = word >> 31 || 32 % bits == 0, fixed_point = item == 0 || item == 16;
	struct coding coding = { .big_endian = true, .is_unsigned = item == 16 };

	if (context.votes && gapless && fixed_point && complexity < 2 && bits <= SAMPLE_MAX_BITS)
		coding.bits = (uint8_t)bits;
	settle_coding(format, coding, !context.votes || complexity == 1);
}

/* Leaves out what pads the samples to a whole word, and returns how many there are, or 0. */
static uint64_t count_samples(struct parser *parser)
{
	uint32_t bits = parser->geometry.coding.bits << parser->geometry.is_complex, unit;
	uint32_t *bytes = &parser->vita49.payload_bytes;

	if (!bits)
		return 0;
	unit = bits / (uint32_t)greatest_divisor(bits, 8);
	if (*bytes > unit && *bytes % unit < 4)
		*bytes -= *bytes % unit;
	return *bytes * 8 / bits;
}

static size_t find_spots(const struct vita49_parser *v, struct study *study)
{
	size_t count = 0;

	for (size_t i = 0; i < study->count; i++) {
		struct sighting s = { 0 };

		if (vita49_parse(v, study->packets[i], &s) == VERDICT_DATA)
			study->spots[count++] = (struct spot){ s.counter, s.channel };
	}
	return count;
}

/* `rate` has RATE_RADIX fractional bits. Returns 0 if either is unknown. */
static uint64_t duration_ps(uint64_t samples, uint64_t rate)
{
	unsigned __int128 scaled = (unsigned __int128)samples * PS_PER_SECOND << RATE_RADIX;

	return rate >> RATE_RADIX ? (uint64_t)((scaled + rate / 2) / rate) : 0;
}

static int learn_clock(struct format *format, struct study *study, uint64_t samples)
{
	struct geometry *g = &format->parser.geometry;
	struct vita49_parser *v = &format->parser.vita49;
	struct value *values = format->values;
	uint64_t rate = vote_on_context(format, study, FIELD_SAMPLE_RATE).value, stated, measured;
	uint32_t fraction = fraction_kind(v->header);
	size_t spots;

	if (values[KEY_RATE].given || rate >> RATE_RADIX > PS_PER_SECOND)
		rate = values[KEY_RATE].number << RATE_RADIX;
	settle_nonzero(&values[KEY_RATE], rate >> RATE_RADIX);
	g->step_ns = duration_ps(samples, rate) / 1000;
	if (!fraction && values[KEY_BY].given && !values[KEY_BY].number)
		return fail(study->error, EINVAL,
			    "the packets have no fine timestamp: use by=count");

	v->by_count = !fraction || values[KEY_BY].number;
	if (fraction == FRACTION_PICOSECONDS)
		v->ticks = PS_PER_SECOND;
	if (fraction == FRACTION_SAMPLES && v->seconds_at)
		v->ticks = rate >> RATE_RADIX;
	spots = find_spots(v, study);
	measured = tally_pace(study->spots, spots, study->values).mean;
	/* Some senders leave their timestamps at zero. */
	if (!measured && !values[KEY_BY].given && !v->by_count) {
		v->by_count = true;
		v->by_count = tally_pace(study->spots, find_spots(v, study), study->values).usual;
	}
	g->period = 1;
	g->counter_bits = settle(&values[KEY_BY], v->by_count) ? 4 : 64;
	if (v->by_count)
		return 1;
	if (fraction == FRACTION_SAMPLES && v->seconds_at && !v->ticks)
		return missing_key(study, "its sample rate", "rate");

	stated = fraction == FRACTION_PICOSECONDS ? duration_ps(samples, rate) : samples;
	/* Losses can only lengthen what is measured, and only by whole steps. */
	if (!stated || (measured && (measured + stated / 8) % stated > stated / 4) ||
	    (measured && measured < stated / 2))
		stated = measured;
	if (!stated && !values[KEY_PERIOD].given && !study->last_chance)
		return 0;
	g->period = MAX(settle_nonzero(&values[KEY_PERIOD], MIN(stated, INT64_MAX)), 1);
	if (fraction == FRACTION_PICOSECONDS)
		g->step_ns = g->period / 1000;
	return 1;
}

static int learn(struct format *format, struct study *study)
{
	struct vita49_parser *v = &format->parser.vita49;
	uint32_t header = data_header(study);
	int r;

	if (!header)
		return await_data(format);
	*v = lay_out(header);
	learn_coding(format, study);
	r = learn_clock(format, study, count_samples(&format->parser));
	if (r <= 0)
		return r;
	whole_packet_cells(&format->parser.geometry, v->payload_bytes);
	return settle_channels(format, study, find_spots(v, study));
}

static struct stamp stamp(const struct format *format, const struct sighting *s, int64_t steps)
{
	const struct vita49_parser *v = &format->parser.vita49;
	struct stamp stamp = counter_stamp(format, s, steps);
	uint64_t second = s->time + (seconds_kind(v->header) == SECONDS_GPS ? GPS_TO_UNIX : 0);
	int64_t fraction = (int64_t)(stamp.timestamp - s->time * v->ticks);

	if (v->seconds_at && v->ticks && !v->by_count)
		stamp.time_ns = (uint64_t)(((__int128)second * v->ticks + fraction) *
					   NS_PER_SECOND / v->ticks);
	return stamp;
}

const struct kind vita49_kind = {
	.name = "vita49",
	.title = "VITA 49",
	.keys = keys,
	.key_count = KEYS,
	.learn = learn,
	.stamp = stamp,
	.resembles = resembles,
};
