#include "dataplane/frames/kind.h"

#define MAX_FIELD_END (MAX_HEADER - MAX_SKIP)
#define FIELD "a field such as 4:u16be, 0:u64le:32-47 or 2:u8*4"

enum {
	KEY_HEADER = KEY_OWN,
	KEY_COUNTER,
	KEY_MAJOR,
	KEY_PERIOD,
	KEY_CHANNEL,
	KEY_TIME,
	KEY_LENGTH,
	KEY_LENGTH_FROM,
	KEY_EXTRA,
	KEY_MATCH,
	KEY_PAYLOAD,
	KEYS,
};

static const struct key keys[KEYS] = {
	[KEY_HEADER] = { "header", .min = 1, .max = UINT16_MAX },
	[KEY_COUNTER] = { "counter", .example = FIELD },
	[KEY_MAJOR] = { "major", .example = FIELD },
	[KEY_PERIOD] = { "period", .min = 1, .max = INT64_MAX },
	[KEY_CHANNEL] = { "channel", .example = FIELD ", of up to 32 bits" },
	[KEY_TIME] = { "time", .example = FIELD },
	[KEY_LENGTH] = { "length", .example = FIELD ", of up to 32 bits" },
	[KEY_LENGTH_FROM] = { "length_from", .min = 0, .max = UINT16_MAX },
	[KEY_EXTRA] = { "extra",
			.example = "up to 4 fields of up to 24 bits, such as 1:u8*4+2:u8" },
	[KEY_MATCH] = { "match", .example = "up to 4 conditions, such as 0:u8:4-7=1+1:u8=0" },
	[KEY_PAYLOAD] = { "payload", .min = 1, .max = MAX_CELL_BYTES },
};

/* OFFSET:uWIDTH{be|le}[:LOW[-HIGH]][*SCALE] */
static bool read_field(const char **text, uint32_t max_bits, struct custom_field *field)
{
	uint64_t offset, width, low = 0, high, scale = 1;

	if (!keys_number(text, UINT16_MAX, &offset) || !keys_skip(text, ":u") ||
	    !keys_number(text, 64, &width) || !width || width % 8)
		return false;
	field->big_endian = keys_skip(text, "be");
	if (!field->big_endian && !keys_skip(text, "le") && width > 8)
		return false;
	high = width - 1;
	if (keys_skip(text, ":")) {
		if (!keys_number(text, width - 1, &low))
			return false;
		high = low;
		if (keys_skip(text, "-") && (!keys_number(text, width - 1, &high) || high < low))
			return false;
	}
	if (keys_skip(text, "*") && (!keys_number(text, UINT32_MAX, &scale) || !scale))
		return false;
	field->offset = (uint16_t)offset;
	field->bytes = (uint8_t)(width / 8);
	field->shift = (uint8_t)low;
	field->bits = (uint8_t)(high - low + 1);
	field->scale = (uint32_t)scale;
	return field->bits <= max_bits;
}

/* Where a key's fields go. */
struct terms {
	int key;
	uint32_t max_bits;
	struct custom_field *fields;
	uint32_t *count;  /* if there may be several */
	uint64_t *wanted; /* if each has a value */
};

static int read_terms(const struct value *value, const struct terms *terms, uint32_t header_bytes,
		      struct error *error)
{
	const char *text = value->text;
	uint32_t count = 0;

	do {
		struct custom_field *field = &terms->fields[count];
		uint32_t end;

		if (!read_field(&text, terms->max_bits, field))
			return keys_refuse(value, error);
		if (terms->wanted &&
		    (!keys_skip(&text, "=") ||
		     !keys_number(&text, low_bits(UINT64_MAX, field->bits), &terms->wanted[count])))
			return keys_refuse(value, error);
		end = field->offset + field->bytes;
		if (end > MIN(header_bytes, MAX_FIELD_END))
			return fail(error, EINVAL,
				    "the field '%s' ends at byte %u, past the header's first %u",
				    value->key->name, end, MIN(header_bytes, MAX_FIELD_END));
		count++;
	} while (terms->count && count < CUSTOM_TERMS && keys_skip(&text, "+"));
	if (terms->count)
		*terms->count = count;
	return *text ? keys_refuse(value, error) : 0;
}

/* The counter wraps evenly only if the major field's scale is a power of two. */
static uint32_t counter_bits(const struct custom_parser *c)
{
	const struct custom_field *top = c->major.bytes ? &c->major : &c->counter;

	if (top->scale & (top->scale - 1))
		return 64;
	return MIN(top->bits + (uint32_t)__builtin_ctz(top->scale), 64);
}

static int declare(const struct value *values, struct custom_parser *c, struct error *error)
{
	const struct terms all[] = {
		{ KEY_COUNTER, 64, .fields = &c->counter },
		{ KEY_MAJOR, 64, .fields = &c->major },
		{ KEY_CHANNEL, 32, .fields = &c->channel },
		{ KEY_TIME, 64, .fields = &c->time },
		{ KEY_LENGTH, 32, .fields = &c->length },
		{ KEY_EXTRA, 24, .fields = c->extra, .count = &c->extras },
		{ KEY_MATCH, 64, .fields = c->match, .count = &c->matches, .wanted = c->wanted },
	};

	if (!values[KEY_HEADER].given || !values[KEY_COUNTER].given)
		return fail(error, EINVAL,
			    "the format custom needs the keys 'header' and 'counter', "
			    "as in custom,header=8,counter=0:u64be");
	c->header_bytes = (uint32_t)values[KEY_HEADER].number;
	c->length_from = (uint32_t)values[KEY_LENGTH_FROM].number;
	for (const struct terms *terms = all; terms < all + ARRAY_SIZE(all); terms++) {
		const struct value *value = &values[terms->key];
		int r = value->given ? read_terms(value, terms, c->header_bytes, error) : 0;

		if (r < 0)
			return r;
	}
	if (c->major.bytes && c->major.scale == 1)
		return fail(error, EINVAL,
			    "the key 'major' needs the counter's range as its scale, "
			    "as in major=0:u32be*1000");
	if (counter_bits(c) < 4)
		return fail(error, EINVAL, "the key 'counter' needs a field of at least 4 bits");
	return 0;
}

static int check_keys(const struct format *format, struct error *error)
{
	struct custom_parser c = { 0 };

	return declare(format->values, &c, error);
}

static size_t find_spots(const struct custom_parser *c, struct study *study, uint64_t payload,
			 bool by_time)
{
	size_t count = 0;

	for (size_t i = 0; i < study->count; i++) {
		struct sighting s;

		if (custom_parse(c, study->packets[i], &s) == VERDICT_DATA && s.size == payload)
			study->spots[count++] =
				(struct spot){ by_time ? s.time : s.counter, s.channel };
	}
	return count;
}

static int learn(struct format *format, struct study *study)
{
	struct custom_parser *c = &format->parser.custom;
	struct geometry *g = &format->parser.geometry;
	struct value *values = format->values;
	int r = declare(values, c, study->error);
	size_t count = 0;
	uint64_t payload, period;

	if (r < 0)
		return r;
	for (size_t i = 0; i < study->count; i++) {
		struct sighting s;

		if (custom_parse(c, study->packets[i], &s) == VERDICT_DATA)
			study->values[count++] = s.size;
	}
	payload = settle(&values[KEY_PAYLOAD], tally_mode(study->values, count).value);
	count = find_spots(c, study, payload, true);
	format->time_period = tally_pace(study->spots, count, study->values).mean;
	count = find_spots(c, study, payload, false);
	period = tally_pace(study->spots, count, study->values).mean;
	if (!count || (!period && !values[KEY_PERIOD].given && !study->last_chance))
		return 0;
	g->period = settle(&values[KEY_PERIOD], MIN(MAX(period, 1), INT64_MAX));
	g->counter_bits = counter_bits(c);
	whole_packet_cells(g, (uint32_t)payload);
	settle_coding(format, (struct coding){ .big_endian = c->counter.big_endian }, false);
	return settle_channels(format, study, count);
}

static struct stamp stamp(const struct format *format, const struct sighting *s, int64_t steps)
{
	if (!format->parser.custom.time.bytes)
		return counter_stamp(format, s, steps);
	return (struct stamp){ .timestamp = s->time + (uint64_t)steps * format->time_period };
}

const struct kind custom_kind = {
	.name = "custom",
	.title = "the declared header",
	.keys = keys,
	.key_count = KEYS,
	.learn = learn,
	.stamp = stamp,
	.check_keys = check_keys,
};
