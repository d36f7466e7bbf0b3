/* csr.csv: a row a line, as KIND,NAME,VALUE,SIZE,TYPE. */
#include <string.h>
#include <strings.h>

#include "drivers/litepcie/map_rows.h"

#define SEPARATORS ",;\t|"

static const char *const kinds[ROW_KINDS] = {
	[ROW_BLOCK] = "csr_base",
	[ROW_REGISTER] = "csr_register",
	[ROW_CONSTANT] = "constant",
	[ROW_REGION] = "memory_region",
};

static size_t blank_length(const char *text)
{
	if (*text == ' ' || *text == '\t')
		return 1;
	return strncmp(text, "\u00a0", 2) == 0 ? 2 : 0;
}

/* Returns the cell at `*next`, without its quotes and the blanks around it, and moves past it. */
static char *take_cell(char **next, char separator)
{
	char *from = *next, *cell = from, *to = from, *end = from;
	bool is_quoted = false;

	for (; *from && (is_quoted || *from != separator); from++) {
		size_t blank = blank_length(from);

		if (*from == '"' && (is_quoted ? from[1] != '"' : to == cell)) {
			is_quoted = !is_quoted;
		} else if (blank) {
			if (to != cell)
				to = (char *)memmove(to, from, blank) + blank;
			from += blank - 1;
		} else {
			from += is_quoted && *from == '"';
			*to++ = *from;
			end = to;
		}
	}
	*next = from + !!*from;
	*end = '\0';
	return cell;
}

/* Returns the first cell that is not empty. A row's first separator is the one that it uses. */
static char *take_kind(char **next, char *ret_separator)
{
	char *cell;

	*next += strspn(*next, SEPARATORS " ");
	*ret_separator = (*next)[strcspn(*next, SEPARATORS)];
	do
		cell = take_cell(next, *ret_separator);
	while (!*cell && **next);
	return cell;
}

/* LiteX once wrote text without quotes, whatever commas it had, so take the rest of the row. */
static char *take_constant(char **next, char separator)
{
	char *value = *next, *end = value + strlen(value);

	if (value[strspn(value, " ")] == '"')
		return take_cell(next, separator);
	while (end > value && strchr(SEPARATORS " ", end[-1]))
		*--end = '\0';
	return take_cell(next, '\0');
}

static int read_row(struct reading *reading, char *next, bool *has_begun)
{
	char separator, *first = take_kind(&next, &separator);
	struct row row = { .size = "" };
	const char *type = "";

	/* A spreadsheet that expects another separator puts the whole row in one cell. */
	if (strpbrk(first, SEPARATORS)) {
		next = first;
		first = take_kind(&next, &separator);
	}
	while (row.kind < ROW_KINDS && strcasecmp(first, kinds[row.kind]) != 0)
		row.kind++;
	/* Titles and headings may come first. */
	if (row.kind == ROW_KINDS && (!*first || *first == '#' || !*has_begun))
		return 0;
	if (row.kind == ROW_KINDS)
		return fail(reading->error, EINVAL,
			    "a row starts with csr_base, csr_register, constant or memory_region, "
			    "not '%.40s'; the file is cut short or was edited",
			    first);

	*has_begun = true;
	row.name = take_cell(&next, separator);
	if (row.kind == ROW_CONSTANT) {
		row.value = take_constant(&next, separator);
	} else {
		row.value = take_cell(&next, separator);
		row.size = take_cell(&next, separator);
		type = take_cell(&next, separator);
	}
	/* Only the type shows that the size before it is whole. */
	if (!*type && (row.kind == ROW_REGISTER || row.kind == ROW_REGION))
		return fail(reading->error, EINVAL, "the row is cut short: a %s has five columns",
			    kinds[row.kind]);
	return map_add(reading, &row);
}

int map_read_csv(struct reading *reading, char *text)
{
	bool has_begun = false;
	int r = 0;

	while (*text && r == 0) {
		char *line = text, *end = text + strcspn(text, "\r\n");

		text = end + !!*end + (strncmp(end, "\r\n", 2) == 0);
		*end = '\0';
		reading->line++;
		r = read_row(reading, line, &has_begun);
	}
	return r;
}
