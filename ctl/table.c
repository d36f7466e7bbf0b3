#include "ctl/table.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>
#include <wchar.h>

#include "common/text.h"

#define MAX_COLUMNS 16
#define GAP 2

static void write_text(char cell[CELL_ROOM], const json_t *value)
{
	if (json_is_integer(value))
		snprintf(cell, CELL_ROOM, "%lld", json_integer_value(value));
	else
		text_printable(cell, CELL_ROOM, json_string_value(value),
			       json_string_length(value));
}

static void write_size(char cell[CELL_ROOM], const json_t *value)
{
	static const char *const units[] = { "B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB" };
	double size = json_number_value(value);
	size_t unit = 0;

	/* From 1023.95, one decimal would read 1024.0. */
	for (; size >= 1023.95 && unit + 1 < ARRAY_SIZE(units); unit++)
		size /= 1024;
	snprintf(cell, CELL_ROOM, "%.*f %s", unit > 0, size, units[unit]);
}

static void write_duration(char cell[CELL_ROOM], const json_t *value)
{
	json_int_t seconds = json_integer_value(value), minutes = seconds / 60;
	json_int_t hours = minutes / 60, days = hours / 24;

	if (days)
		snprintf(cell, CELL_ROOM, "%lldd%02lldh", days, hours % 24);
	else if (hours)
		snprintf(cell, CELL_ROOM, "%lldh%02lldm", hours, minutes % 60);
	else if (minutes)
		snprintf(cell, CELL_ROOM, "%lldm%02llds", minutes, seconds % 60);
	else
		snprintf(cell, CELL_ROOM, "%llds", seconds);
}

/* Three digits, and a decimal prefix. */
static void write_rate(char cell[CELL_ROOM], const json_t *value)
{
	static const char *const prefixes[] = { "", "k", "M", "G", "T", "P", "E" };
	double rate = json_number_value(value);
	size_t prefix = 0;

	for (; rate >= 999.5 && prefix + 1 < ARRAY_SIZE(prefixes); prefix++)
		rate /= 1000;
	snprintf(cell, CELL_ROOM, "%.*f%s", rate > 0 ? (rate < 9.995) + (rate < 99.95) : 0, rate,
		 prefixes[prefix]);
}

const struct format as_rate = { write_rate, true };
const struct format as_text = { write_text, false };
const struct format as_count = { write_text, true };
const struct format as_size = { write_size, true };
const struct format as_duration = { write_duration, true };

/* The terminal columns that `text` takes: two for a CJK character, none for an accent. */
static int width_of(const char *text)
{
	wchar_t wide[CELL_ROOM];
	size_t length = mbstowcs(wide, text, ARRAY_SIZE(wide));
	int width = 0;

	if (length == (size_t)-1)
		return (int)strlen(text);
	for (size_t i = 0; i < length; i++) {
		int known = wcwidth(wide[i]);

		width += known < 0 ? 1 : known;
	}
	return width;
}

void table_cell(char cell[CELL_ROOM], const struct column *column, const json_t *row)
{
	const json_t *value = column->key ? json_object_get(row, column->key) : row;

	if (!value || json_is_null(value))
		snprintf(cell, CELL_ROOM, "-");
	else
		column->format->write(cell, value);
}

/* Without a row, it is the line of titles. */
static void write_line(FILE *out, const struct column *columns, const int *widths,
		       const json_t *row)
{
	char cell[CELL_ROOM];
	int owed = 0; /* spaces wait for the next cell, so that no line ends in them */

	for (size_t i = 0; columns[i].title; i++) {
		int spare, before;

		if (row)
			table_cell(cell, &columns[i], row);
		else
			snprintf(cell, CELL_ROOM, "%s", columns[i].title);
		spare = widths[i] - width_of(cell);
		before = columns[i].format->right_aligned ? spare : 0;
		fprintf(out, "%*s%s", owed + before, "", cell);
		owed = spare - before + GAP;
	}
	fputc('\n', out);
}

void table_write(FILE *out, const struct column *columns, const json_t *rows)
{
	int widths[MAX_COLUMNS] = { 0 };
	char cell[CELL_ROOM];
	const json_t *row;
	size_t index;

	for (size_t i = 0; columns[i].title; i++) {
		assert(i < MAX_COLUMNS);
		widths[i] = width_of(columns[i].title);
		json_array_foreach(rows, index, row) {
			table_cell(cell, &columns[i], row);
			widths[i] = MAX(widths[i], width_of(cell));
		}
	}
	write_line(out, columns, widths, NULL);
	json_array_foreach(rows, index, row)
		write_line(out, columns, widths, row);
}

void table_print_record(const struct column *columns, const json_t *record)
{
	char cell[CELL_ROOM];
	int width = 0;

	for (const struct column *column = columns; column->title; column++)
		width = MAX(width, width_of(column->title));
	for (const struct column *column = columns; column->title; column++) {
		table_cell(cell, column, record);
		printf("%-*s%s\n", width + GAP, column->title, cell);
	}
}
