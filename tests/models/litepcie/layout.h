/* A csr.csv, as LiteX writes it. This reader shares nothing with the driver's, on purpose. */
#pragma once

#include "tests/models/litepcie/board.h"

#define LAYOUT_NAME_BYTES 96
#define LAYOUT_BLOCK_BYTES 0x800

enum layout_kind {
	LAYOUT_BLOCK,
	LAYOUT_REGISTER,
	LAYOUT_CONSTANT,
};

struct layout_entry {
	enum layout_kind kind;
	char name[LAYOUT_NAME_BYTES];
	int64_t value; /* an address is an offset in BAR0 */
	unsigned words;
	bool is_writable;
};

struct layout {
	char *text;
	struct layout_entry *entries;
	size_t count;

	char identifier[256];
	const char *dma_blocks[BOARD_MAX_CHANNELS];
	const char *msi_block;
	struct board_facts facts;
};

/* From options->map, or else made up. */
void layout_load(struct layout *layout, const struct board_options *options);
void layout_free(struct layout *layout);
