/* JSON objects as aligned text. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdio.h>

#define CELL_ROOM 512

struct format {
	void (*write)(char cell[CELL_ROOM], const json_t *value);
	bool right_aligned;
};

/* Null and missing values show as "-" in every format. */
extern const struct format as_text, as_count, as_size, as_duration, as_rate;

/* A list of columns ends with an empty one. */
struct column {
	const char *title;
	const char *key; /* NULL gives the format the whole row */
	const struct format *format;
};

void table_cell(char cell[CELL_ROOM], const struct column *column, const json_t *row);

/* A line of titles, then a line for each object in the array `rows`. */
void table_write(FILE *out, const struct column *columns, const json_t *rows);

/* One object, with a line for each column. */
void table_print_record(const struct column *columns, const json_t *record);
