#include "ini/words.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#define LONGEST 40

static char *trim_spaces(char *text)
{
	size_t length;

	text += strspn(text, " ");
	for (length = strlen(text); length && text[length - 1] == ' '; length--)
		text[length - 1] = '\0';
	return text;
}

char *word_trim(char *text)
{
	size_t length;

	text = trim_spaces(text);
	length = strlen(text);
	if (length < 2 || !strchr("\"'", text[0]) || strchr(text + 1, text[0]) != text + length - 1)
		return text;
	text[length - 1] = '\0';
	return trim_spaces(text + 1);
}

static int fold(char c)
{
	return c == '-' || c == ' ' ? '_' : tolower((unsigned char)c);
}

bool word_is(const char *text, const char *word)
{
	for (; *text && fold(*text) == fold(*word); text++)
		word++;
	return !*text && !*word;
}

char *word_next(char **list)
{
	char *item = *list + strspn(*list, ", "), *from = item, *to = item;

	if (!*item)
		return NULL;
	for (; *from && *from != ','; from++) {
		if (*from != ' ')
			*to++ = *from;
		else if (to[-1] != '-' && from[strspn(from, " ")] != '-')
			break;
	}
	*list = *from ? from + 1 : from;
	*to = '\0';
	return word_trim(item);
}

/* Edits from one to the other, where swapping two neighbours is one edit. */
static unsigned distance(const char *a, const char *b)
{
	size_t rows = strnlen(a, LONGEST), columns = strnlen(b, LONGEST);
	unsigned d[LONGEST + 1][LONGEST + 1] = { 0 };

	for (unsigned i = 0; i <= LONGEST; i++)
		d[i][0] = d[0][i] = i;
	for (size_t i = 1; i <= rows; i++) {
		for (size_t j = 1; j <= columns; j++) {
			unsigned best = d[i - 1][j - 1] + (fold(a[i - 1]) != fold(b[j - 1]));

			best = MIN(best, MIN(d[i - 1][j], d[i][j - 1]) + 1);
			if (i > 1 && j > 1 && fold(a[i - 1]) == fold(b[j - 2]) &&
			    fold(a[i - 2]) == fold(b[j - 1]))
				best = MIN(best, d[i - 2][j - 2] + 1);
			d[i][j] = best;
		}
	}
	return d[rows][columns];
}

void hint_offer(struct hint *hint, const char *word)
{
	size_t said = strlen(hint->choices), length = strlen(hint->wrong);
	unsigned d = distance(hint->wrong, word);
	bool part = length >= 3 && (strcasestr(word, hint->wrong) || strcasestr(hint->wrong, word));

	snprintf(hint->choices + said, sizeof(hint->choices) - said, "%s%s", said ? ", " : "",
		 word);
	if ((part || d <= MAX(length / 3, 1)) && (!hint->nearest || d < hint->distance)) {
		hint->nearest = word;
		hint->distance = d;
	}
}

const char *hint_text(struct hint *hint)
{
	if (hint->nearest)
		snprintf(hint->text, sizeof(hint->text), "did you mean '%s'?", hint->nearest);
	else
		snprintf(hint->text, sizeof(hint->text), "use one of: %s", hint->choices);
	return hint->text;
}

const char *path_tail(const char *path)
{
	size_t length = strlen(path);

	return path + length - MIN(length, 127);
}
