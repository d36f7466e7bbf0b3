/*
 * Stream formats. Each has a header in formats/ with the parser, which both processors run, and a
 * source file that reads its keys and learns the rest from packets.
 */
#pragma once

#include "common/error.h"
#include "dataplane/frames/parse.h"

/* A whole packet in host memory. */
struct held {
	const uint8_t *data;
	uint32_t size;
	uint64_t time_ns; /* arrival, or 0 */
};

/* What the stream knows when it asks a format to learn. */
struct lesson {
	const struct held *packets; /* in order of arrival, with junk, losses and duplicates */
	size_t count;
	bool last_chance; /* no more will be held: decide, or name the key that is missing */
	bool need_coding; /* samples are to be converted */
	uint64_t newest;  /* when learning again: how far the stream's counter has come */
	bool may_wait;    /* even at the last chance, if the stream has only announced itself */
};

/* Data that format_special() has put together from earlier packets and this one. */
struct gathered {
	const uint8_t *data; /* NULL, or what `start` counts from; valid until the next call */
	uint32_t earlier;    /* packets that were ignored then, and are placed now */
};

struct stamp {
	uint64_t timestamp, time_ns;
};

struct format;

/* Reads "NAME[,KEY=VALUE...]". */
int format_new(const char *text, struct format **ret, struct error *error);
void format_free(struct format *format);

/* Whether its packets say nothing of their place, which is then that in their one source. */
bool format_is_raw(const struct format *format);

/*
 * For format_parse(), once format_learn() has returned 1. It changes only in the two calls below.
 */
const struct parser *format_parser(const struct format *format);

/*
 * Returns 1 once the geometry is known, 0 if it needs more packets, or -EINVAL, saying what the
 * data looks like or which key is missing. Learning again keeps the geometry, and counters go on
 * evenly.
 */
int format_learn(struct format *format, const struct lesson *lesson, struct error *error);

/* Whether the last lesson fitted the format, but had no data yet. */
bool format_awaits_data(const struct format *format);

/* Replaces VERDICT_SPECIAL by another. */
void format_special(struct format *format, const uint8_t *packet, uint32_t size,
		    struct sighting *sighting, struct gathered *gathered);

/*
 * Changes nothing, unlike format_special(). VERDICT_DATA means that the packet shows a step of
 * data: only `counter` and `sender` are sure then. VERDICT_BLANK comes with `counter` and `time`,
 * which format_parse() leaves out, or is replaced if they make no sense.
 */
struct sighting format_glimpse(const struct format *format, const uint8_t *packet, uint32_t size);

/* The time of the step that lies `steps` after a data packet's; before it, if negative. */
struct stamp format_stamp(const struct format *format, const struct sighting *sighting,
			  int64_t steps);

/* The text for format_new() with all keys that are known. Valid until the next call. */
const char *format_describe(struct format *format);
