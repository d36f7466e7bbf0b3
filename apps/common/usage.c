#include "usage.h"

#include <limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

static bool status_shown;

void show_status(const char *line)
{
	struct winsize window = { 0 };

	/* A line that wrapped could not be written over. */
	ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
	fprintf(stderr, "\r%.*s\033[K", (window.ws_col ? window.ws_col : 80) - 1, line);
	status_shown = true;
}

__attribute__((format(printf, 1, 0))) static void say_list(const char *format, va_list args)
{
	char text[PATH_MAX + 1024];

	vsnprintf(text, sizeof(text), format, args);
	for (unsigned char *c = (unsigned char *)text; *c; c++) {
		if (c[0] == 0xc2 && c[1] >= 0x80 && c[1] < 0xa0) /* U+0080 to U+009F */
			c[0] = c[1] = '?';
		if (*c < ' ' || *c == 0x7f)
			*c = '?';
	}
	fprintf(stderr, "%s%s: %s\n", status_shown ? "\r\033[K" : "", program, text);
	status_shown = false;
}

void say(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	say_list(format, args);
	va_end(args);
}

void wrong_usage(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	say_list(format, args);
	va_end(args);
	fprintf(stderr, "Try '%s --help'.\n", program);
	exit(2);
}

/* Whether the two share at least half of `word` at their ends, and little lies between. */
static bool is_near(const char *text, size_t length, const char *word)
{
	size_t other = strlen(word), shorter = length < other ? length : other, head = 0, tail = 0;

	while (head < shorter && strncasecmp(text + head, word + head, 1) == 0)
		head++;
	while (head + tail < shorter && text[length - 1 - tail] == word[other - 1 - tail])
		tail++;
	return 2 * (head + tail) >= other && length - head - tail <= 4;
}

void wrong_option(int result, char **argv, const struct option *table)
{
	const char *text = argv[optind - 1];
	size_t length = strcspn(text, "=");

	if (result == ':')
		wrong_usage("%s needs a value", text);
	if (strncmp(text, "--", 2) != 0)
		wrong_usage("unknown option '-%c'", optopt);
	if (optopt && text[length])
		wrong_usage("%.*s takes no value", (int)length, text);
	for (; table->name; table++)
		if (is_near(text + 2, length - 2, table->name))
			wrong_usage("unknown option '%s'; did you mean '--%s'?", text, table->name);
	wrong_usage("unknown option '%s'", text);
}

unsigned one_of(const char *what, const char *text, const char *const *names)
{
	const char *near = NULL;
	char all[256] = "";

	for (unsigned i = 0; names[i]; i++) {
		size_t said = strlen(all);

		if (strcasecmp(text, names[i]) == 0)
			return i;
		if (is_near(text, strlen(text), names[i]))
			near = near ? "" : names[i];
		snprintf(all + said, sizeof(all) - said, "%s%s", i ? ", " : "", names[i]);
	}
	if (near && *near)
		wrong_usage("there is no %s '%s'; did you mean '%s'?", what, text, near);
	wrong_usage("there is no %s '%s'; use one of: %s", what, text, all);
}

double option_number(const char *name, double least, double most)
{
	char *end;
	double value = strtod(optarg, &end);

	if (end == optarg || *end || !(value >= least && value <= most))
		wrong_usage("--%s takes a number from %g to %g, not '%s'", name, least, most,
			    optarg);
	return value;
}

uint64_t option_integer(const char *name, uint64_t least, uint64_t most)
{
	double value = option_number(name, (double)least, (double)most);

	if (value != (double)(uint64_t)value)
		wrong_usage("--%s takes a whole number, not '%s'", name, optarg);
	return (uint64_t)value;
}

uint64_t option_size(const char *name, unsigned most_gib)
{
	static const char units[] = "KMG";
	char *end;
	double bytes = strtod(optarg, &end);
	const char *unit = *end ? strchr(units, *end) : NULL;

	if (unit) {
		bytes *= 1024 << 10 * (unit - units);
		end += strcmp(end + 1, "iB") == 0 ? 3 : 1;
	}
	if (*end || !(bytes >= 0x1p20 && bytes <= 0x1p30 * most_gib))
		wrong_usage("--%s takes a size from 1M to %uG, not '%s'", name, most_gib, optarg);
	return (uint64_t)bytes;
}
