/* What the C model and the gateware's host side share. */
#pragma once

#include <pthread.h>
#include <stdalign.h>
#include <stdarg.h>
#include <stdatomic.h>

#include "tests/models/litepcie/layout.h"
#include "tests/models/litepcie/turn.h"

#define WORD_BYTES 8
#define MAX_PIECE_BYTES 512 /* of one write or read request */
#define MAX_PENDING_READS 8
#define MAX_THREADS 64

struct board_ops {
	uint32_t (*read32)(struct board *board, uint32_t offset);
	void (*write32)(struct board *board, uint32_t offset, uint32_t value);
	bool (*run)(struct board *board);
	/* Something outside the registers has changed. Returns when no DMA is under way. */
	void (*stir)(struct board *board);
	void (*free)(struct board *board);
};

/* One channel's source, or its sink. */
struct stream {
	alignas(64) _Atomic uint64_t allowed;
	_Atomic uint64_t bytes, wrong_words, marks;
	uint64_t started_ns;
};

struct board {
	struct board_options options;
	struct board_host host;
	struct layout layout;
	const struct board_ops *ops;
	void *inner;

	atomic_bool is_gone, is_closing;
	_Atomic uint32_t unsent; /* MSI vectors, which go out once no lock is held */
	pthread_t threads[MAX_THREADS];
	unsigned thread_count;

	struct stream streams[BOARD_MAX_CHANNELS][2];
	alignas(64) _Atomic uint64_t reads;
	_Atomic uint64_t writes, interrupts;
};

void model_attach(struct board *board);
void gateware_attach(struct board *board);

uint64_t board_now(void);
_Noreturn void board_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
void board_breach(struct board *board, const char *format, ...)
	__attribute__((format(printf, 2, 3)));
void board_check_request(struct board *board, uint64_t address, uint32_t length);

static inline void *board_needs(void *memory)
{
	if (!memory)
		board_fail("out of memory");
	return memory;
}

/* SplitMix64. */
static inline uint32_t draw(uint64_t *state, uint32_t bound)
{
	uint64_t z = *state += 0x9e3779b97f4a7c15;

	z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
	z = (z ^ z >> 27) * 0x94d049bb133111eb;
	return (uint32_t)((z ^ z >> 31) >> 32) % bound;
}

/* User logic. Positions and lengths are whole words. */
void user_restart(struct board *board, unsigned channel, enum board_direction direction);
/* How far the stream may have got by now. */
uint64_t user_limit(struct board *board, unsigned channel, enum board_direction direction);
bool user_marks_last(const struct board *board, uint64_t position);
void user_give(struct board *board, unsigned channel, uint64_t position, uint64_t *words,
	       size_t length);
void user_take(struct board *board, unsigned channel, uint64_t position, const uint64_t *words,
	       size_t length);
