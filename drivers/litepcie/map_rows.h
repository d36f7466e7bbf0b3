/* Between the map and the readers of its two formats, which give it rows of text. */
#pragma once

#include "drivers/litepcie/map.h"

enum row_kind {
	ROW_BLOCK,
	ROW_REGISTER,
	ROW_CONSTANT,
	ROW_REGION,
	ROW_KINDS
};

struct row {
	enum row_kind kind;
	const char *name;
	const char *value; /* an address, or a constant's value */
	const char *size;  /* a register's words, or a region's bytes */
};

/* What is being read. A failure does not say where: `line` does. */
struct reading {
	struct map *map;
	uint32_t line;
	struct error *error;
};

int map_add(struct reading *reading, const struct row *row);

/* Both take UTF-8 with no NUL before its end, and may change it. */
int map_read_csv(struct reading *reading, char *text);
int map_read_json(struct reading *reading, char *text);

enum spelling {
	NUMBER_EXACT,
	NUMBER_ROUNDED,   /* 4.03E+09 */
	NUMBER_AMBIGUOUS, /* 1.000 */
	NUMBER_NONE,
};

/* Reads a whole number as LiteX or a spreadsheet writes it. The first two answers set `ret`. */
enum spelling map_read_number(const char *text, uint64_t *ret);
