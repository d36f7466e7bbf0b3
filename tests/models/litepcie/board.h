/*
 * A LitePCIe board, as a host sees it: BAR0, DMA and interrupts. Behind it is either a fast model
 * in C or the real gateware under Verilator. Link `litepcie_model`.
 *
 * Any thread may call anything, but one at a time programs an engine. A board moves data only in
 * board_run(), which the test or the threads of board_start() call, and a little during a register
 * access. Once a table has been reset, the descriptor that was running still runs.
 *
 * Each channel has user logic: a source that feeds the Writer and a sink that drains the Reader.
 * Both start again from byte 0 whenever their engine is enabled.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define BOARD_MAX_CHANNELS 16
#define BOARD_BAR_BYTES (1u << 20)
#define BOARD_TABLE_DEPTH 256
#define BOARD_ENDLESS UINT64_MAX

enum board_direction {
	BOARD_WRITER, /* board to memory */
	BOARD_READER,
};

enum board_interrupts {
	BOARD_MSI,
	BOARD_MULTI_MSI,
	BOARD_MSIX,
};

/* How older releases differ. Only the C model plays them. */
enum board_quirk {
	BOARD_EARLY_WRITER = 1, /* status counts a descriptor while its last packet awaits data */
	BOARD_EARLY_READER = 2, /* it reports when the last read is issued, and marks no `last` */
	BOARD_NO_IDLE_BIT = 4,  /* bit 1 of `enable` reads 0 */
	BOARD_SHORT_STATUS = 8, /* in program mode, status wraps at 16 bits */
};

/* Only `interrupt` may call the board. With `is_bulk`, several threads call these at once. */
struct board_host {
	void *context;
	/* DMA. An MSI-X message is a write of 4 bytes too, as it is on a bus. */
	void (*write)(void *context, uint64_t address, const void *data, size_t length);
	void (*read)(void *context, uint64_t address, void *data, size_t length);

	/* The rest may be NULL. */
	void (*interrupt)(void *context, unsigned vector);
	/* User logic in place of the counter's. `position` counts bytes of the stream. */
	void (*source)(void *context, unsigned channel, uint64_t position, void *data,
		       size_t length);
	void (*sink)(void *context, unsigned channel, uint64_t position, const void *data,
		     size_t length);
	/*
	 * Hears what hardware would suffer in silence, and the board carries on as hardware would.
	 * If this is NULL, the board prints the sentence and aborts.
	 */
	void (*breach)(void *context, const char *sentence);
};

/* Zero is the default everywhere. The comments begin with the words of board_parse(). */
struct board_options {
	const char *map;      /* map=PATH: a csr.csv from LiteX */
	const char *gateware; /* gateware=PATH: the Verilated design that `map` describes */

	/* With no map, the model lays itself out; see board_save_map(). */
	unsigned channels;                /* channels=1 */
	unsigned address_bits;            /* address_bits=64 */
	enum board_interrupts interrupts; /* interrupts=msi, multi or msix */

	unsigned quirks;       /* early_writer, early_reader, no_idle_bit, short_status */
	uint32_t first_status; /* first_status=N: what a table's reset leaves in its status */
	uint64_t seed;         /* seed=N: if not 0, user logic stalls, and reads complete late */
	unsigned max_payload;  /* max_payload=256 */
	unsigned max_request;  /* max_request=512 */
	uint64_t rate;         /* rate=N: each source and sink moves at most N bytes a second */
	uint64_t last_every;   /* last_every=N: the sources mark every Nth byte as `last` */
	bool has_pulse; /* pulse: C model only; a channel gets one PPS, when it first waits */
	bool is_held;   /* held: sources and sinks wait for board_allow() */

	/* bulk: the model moves whole descriptors where it can, on many threads at once. */
	bool is_bulk;
	/* stamps: in bulk, and only the first and the last 8 bytes of each descriptor. */
	bool is_stamping;
};

struct board_facts {
	unsigned channels;
	unsigned address_bits;
	unsigned word_bytes; /* the data path's width */
	enum board_interrupts interrupts;
	uint32_t msix_table, msix_pba; /* offsets in BAR0 */
};

struct board_stream {
	uint64_t bytes;       /* that the user logic has moved since its engine was enabled */
	uint64_t wrong_words; /* ever: those that the counter's sink did not expect */
	uint64_t marks;       /* ever: the sum of the sink's `bytes` after each word with `last` */
};

struct board_counts {
	uint64_t reads, writes; /* of registers */
	uint64_t interrupts;    /* MSI messages */
	struct board_stream streams[BOARD_MAX_CHANNELS][2];
};

struct board;

/* The counter: what a source gives, and a sink expects, as the stream's `index`th 64-bit word. */
static inline uint64_t board_word(unsigned channel, uint64_t index)
{
	return (uint64_t)channel << 56 | index;
}

/* Adds "map=csr.csv,seed=3,bulk" to `options`, which then points into `text`. Aborts if wrong. */
void board_parse(struct board_options *options, char *text);

/* Aborts with a sentence if it cannot. */
struct board *board_new(const struct board_options *options, const struct board_host *host);
void board_free(struct board *board);

const struct board_facts *board_facts(const struct board *board);
/* Writes the board's csr.csv. */
void board_save_map(const struct board *board, const char *path);
/* A register's offset in BAR0, or a constant's value, by its name in the map; else -1. */
int64_t board_lookup(const struct board *board, const char *format, ...)
	__attribute__((format(printf, 2, 3)));

uint32_t board_read32(struct board *board, uint32_t offset);
void board_write32(struct board *board, uint32_t offset, uint32_t value);

/* Lets a little time pass. Returns false once the board has nothing to do until it is told. */
bool board_run(struct board *board);
/* Calls board_run() on threads of its own, which sleep when idle, until board_free(). */
void board_start(struct board *board, unsigned threads);

/*
 * The source, or the sink, stalls when its stream has reached `bytes`. That holds for later
 * streams too. It is BOARD_ENDLESS at first, or 0 if `is_held`.
 */
void board_allow(struct board *board, unsigned channel, enum board_direction direction,
		 uint64_t bytes);
/* As if unplugged: once this returns, there is no DMA, and registers read all ones. */
void board_vanish(struct board *board);

void board_count(struct board *board, struct board_counts *ret);

#ifdef __cplusplus
}
#endif
