/* A board in a host that notes all that the board does to it. */
#pragma once

#include <stdatomic.h>

#include "tests/harness/check.h"
#include "tests/models/litepcie/board.h"

#define RIG_BYTES (4u << 20)
#define RIG_UNTOUCHED 0xa5a5a5a5a5a5a5a5
#define MSIX_ADDRESS 0xfee00000

/* An engine's registers. */
enum {
	ENABLE = 0x00,
	VALUE_HIGH = 0x04,
	VALUE_LOW = 0x08,
	PUSH = 0x0c,
	LOOP = 0x10,
	STATUS = 0x14,
	LEVEL = 0x18,
	RESET = 0x1c,
};

#define IDLE 2u
#define QUIET (1u << 24)
#define IGNORES_LAST (1u << 25)

struct rig {
	struct board *board;
	const struct board_facts *facts;
	char *options;
	const char *dma, *msi; /* the blocks' names */

	uint64_t bus; /* of `memory`, above 4 GiB if the board can reach there */
	uint64_t *memory;

	/* Each digest is a sum, so the order does not matter. */
	_Atomic uint64_t packets, written_bytes, write_digest;
	_Atomic uint64_t read_bytes, read_digest;
	_Atomic uint32_t vectors;
	unsigned breaches;
	char breach[256]; /* the first */
};

/* The options are for board_parse(). `sink` may be NULL. */
struct rig *rig_new(void (*sink)(void *rig, unsigned channel, uint64_t position, const void *data,
				 size_t length),
		    const char *format, ...) __attribute__((format(printf, 2, 3)));
void rig_free(struct rig *rig);

uint64_t rig_hash(uint64_t a, uint64_t b);
/* Runs the board until it has nothing to do. */
void rig_settle(struct rig *rig);

/* An offset in BAR0, or -1. */
int64_t rig_part(const struct rig *rig, unsigned channel, const char *name);
int64_t rig_msi(const struct rig *rig, const char *name);
uint32_t rig_engine(const struct rig *rig, unsigned channel, enum board_direction direction);

/* These two take an offset from rig_part() or the like, which must exist. */
uint32_t rig_get(struct rig *rig, int64_t offset);
void rig_set(struct rig *rig, int64_t offset, uint32_t value);

/* Bypasses the synchronizers, and enables and unmasks every interrupt. */
void rig_open_up(struct rig *rig);
/* Leaves the engine disabled and empty, in program mode. */
void rig_clear(struct rig *rig, uint32_t engine);
void rig_push(struct rig *rig, uint32_t engine, uint64_t offset, uint32_t length_and_flags);

/* Puts a channel's counter, from its `index`th word, into memory, or asserts that it is there. */
void rig_fill(struct rig *rig, uint64_t offset, uint64_t bytes, unsigned channel, uint64_t index);
void rig_expect(const struct rig *rig, uint64_t offset, uint64_t bytes, unsigned channel,
		uint64_t index);
struct board_stream rig_stream(struct rig *rig, unsigned channel, enum board_direction direction);
