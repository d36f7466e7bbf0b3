/*
 * Senders of each format, with a geometry that chance picks. They share no code with the parsers.
 */
#pragma once

#include "tests/frames/decoder.h"
#include "tests/frames/oracle.h"

#define WIRE_MAX_PACKET 2560

struct wire {
	char format[256];
	struct coding coding;
	uint32_t channels, channel_ids[8];
	uint32_t cell_bytes, pieces, piece_bytes;
	uint32_t part_bytes;             /* what an entry of the mask covers */
	uint32_t lead_bytes;             /* by how much a cell's first piece is shorter */
	uint32_t counter_bits;           /* how far steps can be told apart */
	int64_t wrap;                    /* a step at which a counter wraps or carries */
	uint32_t variant, rate, padding; /* the format's own choices */
	bool has_sender, has_chatter, has_foreign, stamps_ns;
	uint8_t spoiled_byte, spoils; /* flipping those bits makes a header malformed */

	/* Returns the header's size. */
	size_t (*header)(const struct wire *w, const struct sent *p, uint8_t *to);
	/* The timestamp or, with `stamps_ns`, time_ns of a step. NULL where there is jitter. */
	uint64_t (*stamp)(const struct wire *w, int64_t step);
};

typedef void wire_maker(struct wire *w);
wire_maker wire_vdif, wire_vita49, wire_spead, wire_rtp, wire_st2110, wire_declared;

/* A declared header with a 32-bit counter and channels from 0, and nothing left to chance. */
void wire_plain(struct wire *w, uint32_t channels, uint32_t bytes);

/* The tests' seeded choices. */
void chance_seed(uint32_t seed);
uint32_t chance(uint32_t limit);

#define ONE_OF(...)                                                                                \
	one_of((const uint32_t[]){ __VA_ARGS__ }, ARRAY_SIZE(((uint32_t[]){ __VA_ARGS__ })))

static inline uint32_t one_of(const uint32_t *choices, uint32_t count)
{
	return choices[chance(count)];
}

uint32_t piece_offset(const struct wire *w, uint32_t piece);
uint32_t piece_size(const struct wire *w, uint32_t piece);

/* Returns the packet's size. */
size_t wire_write(const struct wire *w, const struct sent *p, uint8_t to[WIRE_MAX_PACKET]);

/* Returns the end. */
uint8_t *put_big(uint8_t *to, size_t bytes, uint64_t value);
uint8_t *put_rtp(uint8_t *to, uint32_t marker_and_type, uint64_t sequence, uint64_t timestamp,
		 uint32_t sender);
