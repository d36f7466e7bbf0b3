/*
 * inih reads through next_line(), which makes up for what it would get wrong in silence: it splits
 * a long line in two, takes any indented line for more of a value, keeps a `#` comment in a value,
 * cuts a section's title at 49 bytes, and never reports a section that has no keys.
 */
#include "ini/lines.h"

#include <ini.h>
#include <stdio.h>
#include <string.h>

#include "ini/words.h"

#define TAB_WIDTH 8

struct reader {
	const char *next, *end;
	const struct line_handlers *handlers;
	void *context;
	uint32_t *line;
	struct error *error;
	int result;

	bool in_key, continues, backslash;
	size_t key_indent;
	char value[CONFIG_MAX_LINE + 1];
};

#ifdef HAVE_INI_MAX_LINE
/* Debian's build has a variable for this. Others take lines of 197 bytes. */
__attribute__((constructor)) static void allow_long_lines(void)
{
	ini_max_line = CONFIG_MAX_LINE + 3;
}
#endif

/* Copies one character, or the ASCII that was meant by one pasted from a document. */
static size_t copy_plain(const char *from, size_t size, char **to)
{
	static const char *const plain[][2] = {
		{ "\xef\xbb\xbf", "" },  /* a byte order mark; joined files have several */
		{ "\xe2\x80\x8b", "" },  /* zero width space */
		{ "\xc2\xa0", " " },     /* no-break space */
		{ "\xe2\x80\xaf", " " }, /* narrow no-break space */
		{ "\xe2\x80\x93", "-" }, /* en dash */
		{ "\xe2\x80\x98", "'" },  { "\xe2\x80\x99", "'" },
		{ "\xe2\x80\x9c", "\"" }, { "\xe2\x80\x9d", "\"" },
	};

	for (size_t i = 0; (*from & 0x80) && i < ARRAY_SIZE(plain); i++) {
		size_t length = strlen(plain[i][0]);

		if (length <= size && memcmp(from, plain[i][0], length) == 0) {
			*to = mempcpy(*to, plain[i][1], strlen(plain[i][1]));
			return length;
		}
	}
	*(*to)++ = *from;
	return 1;
}

/*
 * Copies the next line without its indent, comment or end. `to` has room for `longest` and a NUL.
 */
static int take_line(struct reader *r, char *to, size_t longest, size_t *ret_indent)
{
	const char *from = r->next, *end = from;
	char *out = to;
	size_t indent = 0;

	while (end < r->end && *end != '\n' && *end != '\r')
		end++;
	r->next = end + (end < r->end) + (r->end - end >= 2 && memcmp(end, "\r\n", 2) == 0);
	++*r->line;
	if (memchr(from, '\0', (size_t)(end - from)))
		return fail(r->error, EINVAL,
			    "this is not text: it has a NUL byte; save it as UTF-8");
	if ((size_t)(end - from) > longest)
		return fail(r->error, EINVAL,
			    "the line is over %zu bytes; a list may go on in indented lines",
			    longest);

	while (from < end) {
		char *at = out;

		if ((*from == '#' || *from == ';') && (out == to || out[-1] == ' '))
			break;
		from += copy_plain(from, (size_t)(end - from), &out);
		if (out == at || !strchr(" \t\f\v", *at))
			continue;
		if (at == to) {
			indent = *at == '\t' ? round_up(indent + 1, TAB_WIDTH) : indent + 1;
			out = to;
		}
		*at = ' ';
	}
	while (out > to && out[-1] == ' ')
		out--;
	*out = '\0';
	*ret_indent = indent;
	return 0;
}

static int take_section(struct reader *r, char *text)
{
	char *close = strchr(text, ']');

	r->in_key = false;
	if (!close)
		return fail(r->error, EINVAL, "'%.60s' lacks its ']'", text);
	if (close[1])
		return fail(r->error, EINVAL,
			    "'%.60s' follows the ']'; put it on a line of its own",
			    word_trim(close + 1));
	*close = '\0';
	return r->handlers->section(r->context, word_trim(text + 1), r->error);
}

/* Leaves in `to` nothing, a key and its value, or a space and more of the last key's value. */
static int prepare_line(struct reader *r, char *to, size_t room)
{
	char *text = to + 1;
	size_t indent, length;
	int result = take_line(r, text, MIN(room - 3, CONFIG_MAX_LINE), &indent);

	to[0] = '\0';
	if (result < 0 || !*text)
		return result;
	length = strlen(text);
	r->continues = r->in_key && !strchr(text, '=') && (r->backslash || indent > r->key_indent);
	r->backslash = text[length - 1] == '\\';
	if (r->backslash)
		text[--length] = '\0';

	if (r->continues) {
		to[0] = ' ';
		return 0;
	}
	if (*text == '[')
		return take_section(r, text);
	if (!strpbrk(text, "=:") || strchr("=:", *text))
		return fail(
			r->error, EINVAL,
			"expected 'key = value' or '[section]', not '%.60s'; start a comment with "
			"'#', and indent the further lines of a list",
			text);
	r->in_key = true;
	r->key_indent = indent;
	memmove(to, text, length + 1);
	return 0;
}

static char *next_line(char *to, int room, void *reader)
{
	struct reader *r = reader;

	if (r->result < 0 || r->next == r->end)
		return NULL;
	r->result = prepare_line(r, to, (size_t)room);
	return r->result < 0 ? NULL : to;
}

static int on_pair(void *reader, const char *section, const char *key, const char *value)
{
	struct reader *r = reader;
	char *text;

	(void)section;
	if (!r->continues) {
		snprintf(r->value, sizeof(r->value), "%s", key);
		r->result = r->handlers->key(r->context, word_trim(r->value), r->error);
	}
	snprintf(r->value, sizeof(r->value), "%s", value);
	text = word_trim(r->value);
	if (r->result == 0 && *text)
		r->result = r->handlers->value(r->context, text, r->error);
	return 1;
}

int lines_read(const char *text, size_t size, const struct line_handlers *handlers, void *context,
	       uint32_t *line, struct error *error)
{
	struct reader r = { .next = text,
			    .end = text + size,
			    .handlers = handlers,
			    .context = context,
			    .line = line,
			    .error = error };
	int bad_line;

	*line = 1;
	if (size >= 2 && (memcmp(text, "\xff\xfe", 2) == 0 || memcmp(text, "\xfe\xff", 2) == 0 ||
			  !text[0] != !text[1]))
		return fail(error, EINVAL,
			    "the file is in UTF-16; save it as UTF-8, or use 'iconv -f UTF-16 -t "
			    "UTF-8'");

	*line = 0;
	bad_line = ini_parse_stream(next_line, &r, on_pair, &r);
	if (bad_line < 0)
		return fail(error, ENOMEM, "out of memory");
	if (bad_line > 0) {
		*line = (uint32_t)bad_line;
		return fail(error, EINVAL, "expected 'key = value' or '[section]'");
	}
	return r.result;
}
