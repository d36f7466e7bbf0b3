#include <ctype.h>

#include "dataplane/frames/kind.h"

#define MAX_TEXT (64 * KiB)
#define PACKETS_TO_JUDGE 16 /* before the last chance, fewer never prove a format wrong */

_Static_assert(sizeof(struct parser) < KiB, "a kernel takes the parser by value");

static const struct kind *const kinds[] = {
#define X(name) &name##_kind,
	FORMATS(X)
#undef X
};

#define X(name) #name ", "
static const char kind_names[] = FORMATS(X) "auto";
#undef X

static const struct key common_keys[KEY_OWN] = {
	[KEY_CHANNELS] = { "channels", .example = "up to 4096 ids, such as 0-7 or 1:3:5" },
	[KEY_BITS] = { "bits", .min = 1, .max = SAMPLE_MAX_BITS },
	[KEY_COMPLEX] = { "complex", .words = KEY_FLAG },
	[KEY_CODING] = { "coding", .words = "signed|offset|unsigned|levels" },
	[KEY_ORDER] = { "order", .words = "little|big" },
	[KEY_SKIP] = { "skip", .min = 0, .max = MAX_SKIP },
};

static size_t key_count(const struct format *format)
{
	return format->kind ? format->kind->key_count : KEY_OWN;
}

static void set_kind(struct format *format, size_t id)
{
	format->kind = kinds[id];
	format->parser.id = (uint32_t)id;
	for (size_t i = KEY_OWN; i < format->kind->key_count; i++)
		format->values[i].key = &format->kind->keys[i];
}

/* Keeps the ids ascending, and each only once. */
static bool add_channel(struct format *format, uint32_t id)
{
	uint32_t *ids = format->channel_ids, count = format->given_channels, at = count;

	while (at && ids[at - 1] >= id)
		at--;
	if (count == MAX_CHANNELS || (at < count && ids[at] == id))
		return false;
	memmove(ids + at + 1, ids + at, (count - at) * sizeof(*ids));
	ids[at] = id;
	format->given_channels++;
	return true;
}

static bool read_channels(struct format *format, const char *text)
{
	do {
		uint64_t first, last;

		if (!keys_number(&text, UINT32_MAX, &first))
			return false;
		last = first;
		if (keys_skip(&text, "-") &&
		    (!keys_number(&text, UINT32_MAX, &last) || last < first))
			return false;
		for (uint64_t id = first; id <= last; id++)
			if (!add_channel(format, (uint32_t)id))
				return false;
	} while (keys_skip(&text, ":"));
	return !*text;
}

/* Lowers the case, and drops a byte order mark and all spaces that do not split a word. */
static char *tidy(const char *text)
{
	char *copy = malloc(strlen(text) + 1), *to = copy;

	if (!copy)
		return NULL;
	if (strncmp(text, "\xef\xbb\xbf", 3) == 0)
		text += 3;
	for (const unsigned char *c = (const unsigned char *)text; *c; c++)
		if (!isspace(*c) || (to > copy && isalnum((unsigned char)to[-1]) && isalnum(c[1])))
			*to++ = (char)tolower(*c);
	*to = '\0';
	return copy;
}

static int read_text(struct format *format, struct error *error)
{
	struct value *channels = &format->values[KEY_CHANNELS];
	char *rest = format->text;
	const char *name = keys_next(&rest, ',');
	int r;

	for (size_t i = 0; i < KEY_OWN; i++)
		format->values[i].key = &common_keys[i];
	for (size_t id = 0; id < ARRAY_SIZE(kinds); id++)
		if (strcmp(name, kinds[id]->name) == 0)
			set_kind(format, id);
	if (!format->kind && strcmp(name, "auto") != 0)
		return fail(error, EINVAL, "there is no format '%.40s' among: %s", name,
			    kind_names);
	r = keys_read(rest, name, format->values, key_count(format), error);
	if (r < 0)
		return r;
	if (channels->given && !read_channels(format, channels->text))
		return keys_refuse(channels, error);
	return format->kind && format->kind->check_keys ? format->kind->check_keys(format, error)
							: 0;
}

int format_new(const char *text, struct format **ret, struct error *error)
{
	struct format *format;
	int r;

	if (strnlen(text, MAX_TEXT) == MAX_TEXT)
		return fail(error, EINVAL, "a format's text must be under 64 KiB");
	format = calloc(1, sizeof(*format));
	if (format && (format->text = tidy(text)))
		r = read_text(format, error);
	else
		r = fail(error, ENOMEM, "no memory for a format");
	if (r < 0) {
		format_free(format);
		return r;
	}
	*ret = format;
	return 0;
}

void format_free(struct format *format)
{
	if (!format)
		return;
	if (format->state)
		format->kind->free_state(format->state);
	free(format->text);
	free(format->description);
	free(format);
}

bool format_is_raw(const struct format *format)
{
	return format->kind == &raw_kind;
}

const struct parser *format_parser(const struct format *format)
{
	return &format->parser;
}

static size_t count_resembling(const struct kind *kind, const struct study *study)
{
	size_t count = 0;

	for (size_t i = 0; i < study->count && kind->resembles; i++)
		count += kind->resembles(study->packets[i]);
	return count;
}

/* The first kind that most packets resemble, or -1. */
static int recognise(const struct study *study)
{
	for (size_t id = 0; id < ARRAY_SIZE(kinds); id++)
		if (count_resembling(kinds[id], study) * 2 > study->count)
			return (int)id;
	return -1;
}

static int wrong_format(const struct format *format, const struct study *study, int likely)
{
	const char *title = format->kind ? format->kind->title : "any known format";
	char start[3 * 16 + 1] = " nothing";

	if (likely >= 0 && kinds[likely] != format->kind)
		return fail(study->error, EINVAL,
			    "the packets do not fit %s; this looks like %s: try --format %s", title,
			    kinds[likely]->title, kinds[likely]->name);
	if (likely >= 0 || !study->count)
		return fail(study->error, EINVAL, "none of the first %zu packets holds data in %s",
			    study->count, title);
	for (size_t i = 0; i < MIN(study->packets[0].size, 16); i++)
		snprintf(start + 3 * i, 4, " %02x", study->packets[0].data[i]);
	return fail(study->error, EINVAL,
		    "the packets do not fit %s; the first has %u bytes and starts with%s. "
		    "The format 'custom' takes a header's fields as keys",
		    title, study->packets[0].size, start);
}

/* Checks the coding against the cell, and gives it one axis unless the kind has shaped it. */
static int finish_samples(struct format *format, const struct study *study)
{
	struct geometry *g = &format->parser.geometry;
	uint32_t bits = g->coding.bits * (g->is_complex ? 2U : 1U);

	if (!bits && study->need_coding)
		return missing_key(study, "how many bits a sample has", "bits");
	if (bits && g->cell_bytes * UINT64_C(8) % bits)
		return fail(
			study->error, EINVAL,
			"%u bytes hold no whole number of %s%u-bit samples: check the key 'bits'",
			g->cell_bytes, g->is_complex ? "complex " : "", g->coding.bits);
	if (bits && !g->axes)
		g->shape[g->axes++] = g->cell_bytes * INT64_C(8) / bits;
	return 1;
}

static int learn_first(struct format *format, struct study *study, bool may_wait)
{
	bool can_judge = study->last_chance || study->count >= PACKETS_TO_JUDGE;
	int likely = recognise(study), r;

	format->awaits_data = false;
	if (!format->kind && likely >= 0 && can_judge)
		set_kind(format, likely);
	if (!format->kind)
		return study->last_chance ? wrong_format(format, study, likely) : 0;
	if (format->kind->resembles && likely != (int)format->parser.id) {
		if (likely >= 0)
			return can_judge ? wrong_format(format, study, likely) : 0;
		if (count_resembling(format->kind, study) * 4 < study->count)
			return study->last_chance ? wrong_format(format, study, likely) : 0;
	}

	format->parser = (struct parser){ .id = format->parser.id, .skip = format->parser.skip };
	r = format->kind->learn(format, study);
	if (r > 0)
		r = finish_samples(format, study);
	if (r == 0 && study->last_chance && !(format->awaits_data && may_wait))
		return wrong_format(format, study, likely);
	format->learned = r > 0;
	return r;
}

int format_learn(struct format *format, const struct lesson *lesson, struct error *error)
{
	autofree struct wire *packets = calloc(lesson->count + 1, sizeof(*packets));
	autofree uint64_t *values = calloc(lesson->count + 1, sizeof(*values));
	autofree struct spot *spots = calloc(lesson->count + 1, sizeof(*spots));
	struct study study = { packets,
			       lesson->count,
			       lesson->last_chance,
			       lesson->need_coding,
			       lesson->newest,
			       values,
			       spots,
			       error };
	int r;

	if (!packets || !values || !spots)
		return fail(error, ENOMEM, "no memory to study %zu packets", lesson->count);
	if (!format->learned)
		format->parser.skip = (uint32_t)format->values[KEY_SKIP].number;
	for (size_t i = 0; i < lesson->count; i++) {
		uint32_t skip = MIN(format->parser.skip, lesson->packets[i].size);
		uint32_t size = lesson->packets[i].size - skip;

		packets[i] = (struct wire){ lesson->packets[i].data + skip, size, size };
	}
	if (format->learned)
		return format->kind->learn_again ? format->kind->learn_again(format, &study) : 1;

	r = learn_first(format, &study, lesson->may_wait);
	for (size_t i = 0; i < MAX_KEYS && r <= 0; i++)
		if (!format->values[i].given)
			format->values[i] = (struct value){ .key = format->values[i].key };
	return r;
}

bool format_awaits_data(const struct format *format)
{
	return format->awaits_data;
}

void format_special(struct format *format, const uint8_t *packet, uint32_t size,
		    struct sighting *sighting, struct gathered *gathered)
{
	const struct parser *parser = &format->parser;
	uint32_t rest = size - parser->skip;

	*gathered = (struct gathered){ 0 };
	*sighting = parse_within(parser, packet, size, size);
	if (sighting->verdict != VERDICT_SPECIAL)
		return;
	sighting->verdict = (uint8_t)format->kind->gather(
		format, (struct wire){ packet + parser->skip, rest, rest }, sighting, gathered);
	if (sighting->verdict == VERDICT_DATA &&
	    !find_channel(&parser->geometry, &sighting->channel)) {
		sighting->verdict = VERDICT_UNKNOWN_CHANNEL;
		*gathered = (struct gathered){ 0 };
	}
}

struct sighting format_glimpse(const struct format *format, const uint8_t *packet, uint32_t size)
{
	const struct parser *parser = &format->parser;
	struct sighting sighting = parse_within(parser, packet, size, size);
	uint32_t skip = MIN(parser->skip, size);
	struct wire wire = { packet + skip, size - skip, size - skip };

	if (sighting.verdict == VERDICT_SPECIAL && format->kind->glimpse(parser, wire, &sighting))
		sighting.verdict = VERDICT_DATA;
	if (sighting.verdict == VERDICT_BLANK)
		sighting.verdict = (uint8_t)format->kind->date_blank(parser, wire, &sighting);
	return sighting;
}

struct stamp format_stamp(const struct format *format, const struct sighting *sighting,
			  int64_t steps)
{
	return format->kind->stamp(format, sighting, steps);
}

static void write_channels(FILE *to, const uint32_t *ids, uint32_t count)
{
	for (uint32_t first = 0, last; first < count; first = last + 1) {
		for (last = first; last + 1 < count && ids[last + 1] == ids[last] + 1;)
			last++;
		fprintf(to, "%s%u", first ? ":" : ",channels=", ids[first]);
		if (last > first)
			fprintf(to, "-%u", ids[last]);
	}
}

const char *format_describe(struct format *format)
{
	const char *name = format->kind ? format->kind->name : "auto";
	const struct geometry *g = &format->parser.geometry;
	size_t size;
	FILE *to;

	free(format->description);
	format->description = NULL;
	to = open_memstream(&format->description, &size);
	if (!to)
		return name;
	fputs(name, to);
	keys_write(to, format->values + KEY_OWN, key_count(format) - KEY_OWN);
	if (format->learned && !format->given_channels && (g->channels > 1 || g->first_channel))
		write_channels(to, g->channel_ids, g->channels);
	keys_write(to, format->values, KEY_OWN);
	return fclose(to) == 0 ? format->description : name;
}
