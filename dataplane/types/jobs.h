/* The arguments of the kernels that move layouts. */
#pragma once

#include <gpudx/detail/walk.h>

#define JOB_THREADS 256

/* Divides numbers below 2^31 with a multiplication. */
struct divisor {
	uint32_t value, magic, shift;
};

static inline struct divisor divisor_of(uint32_t value)
{
	struct divisor d = { value, 0, value > 1 ? 32 - (uint32_t)__builtin_clz(value - 1) : 0 };

	d.magic = (uint32_t)((((1ULL << d.shift) - value) << 32) / value + 1);
	return d;
}

/*
 * Words: a thread finds each word on both sides from its number alone. The number is read as
 * digits, one for each axis, and a digit moves the word by its own value or its table's entry,
 * times the stride. Strides count words.
 */

#define WORDS_MOST_AXES 8 /* of one side */
#define BATCH_JOBS 32
#define BATCH_AXES 100 /* fills the 4 KiB that arguments may take */

struct axis {
	uint32_t value, magic; /* the count, as in a divisor */
	uint8_t shift;
	bool has_runs;
	int32_t stride;
	const int32_t *table;
};

/*
 * A table of runs has an entry for each run, which is added to the digit. These lie before it, in
 * reverse, one for each 32 digits, and find a digit's run with no search.
 */
struct __attribute__((aligned(8))) run_marks {
	uint32_t starts; /* a bit for each digit that starts a run */
	int32_t before;  /* the run of the digit before these */
};

enum store {
	STORE_PLAIN,
	STORE_FETCHED, /* fetch whole lines first, since most of their sectors have gaps */
	STORE_ONCE,    /* leave the cache to the source, which is read out of order */
};

struct words_job {
	char *to, *from;
	uint32_t to_start, from_start;  /* the first word's number */
	int32_t to_stride, from_stride; /* of what is left after the last axis */
	uint32_t count;
	uint8_t width, store;
	uint8_t first_axis, to_axes, from_axes; /* those of `to` come first */
};

struct words_args {
	struct words_job job;
	struct axis axes[2 * WORDS_MOST_AXES];
};

struct batch_args {
	uint32_t starts[BATCH_JOBS]; /* each job's first block; then all ones */
	struct words_job jobs[BATCH_JOBS];
	struct axis axes[BATCH_AXES];
};

/*
 * A thread's words in the deep kernels; in the others it has one. Dense narrow words need the
 * depth to keep memory busy. Sparse ones are quicker without, as fewer DRAM pages are open at once.
 */
#define WORDS_DEPTH(width) ((width) == 16 ? 2U : 4U)

/*
 * Tiles: elements that are neighbours along x in `from` are to be neighbours along y in `to`. A
 * block turns one tile in shared memory. Strides count words.
 */

#define TILE_DEPTH(width) ((width) == 16 ? 4U : (width) == 8 ? 8U : 16U) /* a thread's words */
#define TILE_ROOM (24 * 1024)

struct tile_axis {
	uint32_t count;
	struct divisor tiles;
	int64_t to, from;
};

struct tile_side {
	struct divisor length; /* of a row, in elements */
	uint32_t rows;         /* how many the block takes at once */
};

struct tiles_args {
	char *to, *from;
	uint32_t width;
	struct divisor element;       /* in words */
	struct tile_side read, write; /* rows along x, and along y */
	uint32_t pitch;               /* of the rows along x in shared memory */
	uint32_t outer_count;
	struct tile_axis x, y, outer[GPUDX_LAYOUT_LOOPS - 2];
};

/*
 * Settle: packing a scattered list by address would scatter the writes instead, which costs more.
 * So words go only to the right window of the packed bytes, next to others that were read at about
 * the same time. Then a block puts each window in order, in place, through shared memory.
 */

#define SETTLE_BYTES (48 * 1024)
#define SETTLE_THREADS 512

struct settle_args {
	char *first;
	const uint16_t *sources; /* for each word, where in its window it was left */
	uint32_t width;          /* 4 or 8 */
	uint32_t count, windows; /* of the list */
	uint64_t stride;         /* from one copy of the list to the next, in bytes */
};

/* Walk: any two layouts. A warp takes a span of the packed stream and looks up its runs. */

#define WALK_SHORTEST_SPAN 512
#define WALK_LONGEST_SPAN 4096

struct walk_args {
	struct gpudx_layout to, from;
	uint64_t to_offset, from_offset, size;
	uint32_t span;
};
