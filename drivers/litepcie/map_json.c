/* csr.json: an object for each kind of row, whose keys are the names. */
#include <jansson.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "drivers/litepcie/map_rows.h"

static const struct {
	const char *key;
	const char *address; /* NULL if a member is its value */
} sections[ROW_KINDS] = {
	[ROW_BLOCK] = { "csr_bases", NULL },
	[ROW_REGISTER] = { "csr_registers", "addr" },
	[ROW_CONSTANT] = { "constants", NULL },
	[ROW_REGION] = { "memories", "base" },
};

struct number_text {
	char text[32];
};

/* jansson keeps the order of keys but not their lines, so a cursor follows them in the text. */
static void follow(struct reading *reading, const char **cursor, const char *key)
{
	size_t length = strlen(key);

	for (const char *at = *cursor; (at = strchr(at, '"')); at++) {
		if (strncmp(at + 1, key, length) != 0 || at[length + 1] != '"' ||
		    at[length + 2 + strspn(at + length + 2, " \t\r\n")] != ':')
			continue;
		for (; *cursor < at; ++*cursor)
			reading->line += **cursor == '\n';
		return;
	}
	/* It was written with escapes. Searching again for each key could take long. */
	*cursor += strlen(*cursor);
}

static json_t *member(json_t *object, const char *wanted, const char **ret_key)
{
	json_t *value;

	json_object_foreach(object, *ret_key, value) {
		if (strcasecmp(*ret_key, wanted) == 0)
			return value;
	}
	return NULL;
}

static const char *as_text(const json_t *value, struct number_text *room)
{
	if (json_is_string(value))
		return json_string_value(value);
	if (json_is_boolean(value))
		return json_is_true(value) ? "True" : "False";
	if (!json_is_number(value))
		return "";
	snprintf(room->text, sizeof(room->text), "%.17g", json_number_value(value));
	return room->text;
}

static int read_section(struct reading *reading, json_t *root, enum row_kind kind, const char *text)
{
	const char *address = sections[kind].address, *key;
	json_t *section = member(root, sections[kind].key, &key), *value;
	struct number_text rooms[2];
	struct row row = { .kind = kind };
	int r;

	reading->line = 1;
	if (!json_is_object(section))
		return fail(reading->error, EINVAL,
			    "this is not a register map of LiteX's: it has no object \"%s\"",
			    sections[kind].key);
	follow(reading, &text, key);
	json_object_foreach(section, row.name, value) {
		follow(reading, &text, row.name);
		row.value = as_text(address ? member(value, address, &key) : value, &rooms[0]);
		row.size = as_text(member(value, "size", &key), &rooms[1]);
		r = map_add(reading, &row);
		if (r < 0)
			return r;
	}
	return 0;
}

int map_read_json(struct reading *reading, char *text)
{
	json_error_t why;
	/* As reals, since a constant may be too large for jansson's integers. */
	json_t *root = json_loads(text, JSON_REJECT_DUPLICATES | JSON_DECODE_INT_AS_REAL, &why);
	int r = 0;

	if (!root) {
		bool is_cut = json_error_code(&why) == json_error_premature_end_of_input;

		reading->line = (uint32_t)MAX(why.line, 1);
		return fail(reading->error, EINVAL, "%s: %s",
			    is_cut ? "the file is cut short" : "this is not valid JSON", why.text);
	}
	for (enum row_kind kind = 0; kind < ROW_KINDS && r == 0; kind++)
		r = read_section(reading, root, kind, text);
	json_decref(root);
	return r;
}
