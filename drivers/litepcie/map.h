/*
 * A bitstream's register map, as LiteX writes it: csr.csv or csr.json. Names are in lower case.
 * Build `map_sources`, with jansson.
 */
#pragma once

#include "common/error.h"

#define MAP_MAX_BYTES (8 * MiB)
#define MAP_MAX_ROWS 65536
#define MAP_MAX_NAME 255

struct map;

/*
 * Refuses, with its line and cause, a file that is no map, is cut short, has registers that are not
 * aligned words above the `csr` region's base, or is for a CSR bus that is not 32 bits wide.
 */
int map_load(const char *path, struct map **ret, struct error *error);

/* The same for a file's contents. */
int map_parse(const char *path, const void *bytes, size_t size, struct map **ret,
	      struct error *error);

/* Takes NULL. */
void map_free(struct map *map);

/* The base of the `csr` region. The stock kernel driver wants it added to each offset. */
uint32_t map_base(const struct map *map);

/* The offset in BAR0 of a register's first word, or -1 if the map has none of that name. */
int64_t map_register(const struct map *map, const char *format, ...) PRINTF_LIKE(2, 3);

/* The same for a block, such as `identifier_mem`. */
int64_t map_block(const struct map *map, const char *format, ...) PRINTF_LIKE(2, 3);

/* A constant as text, which is empty if it has no value, or NULL. It lives as long as the map. */
const char *map_text(const struct map *map, const char *format, ...) PRINTF_LIKE(2, 3);

/* A constant from 0 to 2^32 - 1, or -1 if there is none, or it is something else. */
int64_t map_number(const struct map *map, const char *format, ...) PRINTF_LIKE(2, 3);

/* The line of a constant, for a message about it, or 0. */
uint32_t map_line(const struct map *map, const char *constant);
