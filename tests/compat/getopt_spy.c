/* For LD_PRELOAD: prints the options that a program is about to parse, and ends it. */
#include <getopt.h>
#include <stdio.h>
#include <unistd.h>

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the others are glibc's */
int getopt_long(int argc, char *const *argv, const char *letters, const struct option *table,
		int *index) /* NOLINT(readability-non-const-parameter) */
{
	(void)argc, (void)argv, (void)index;
	for (; *letters; letters++)
		if (*letters != ':' && *letters != '+' && *letters != '-')
			dprintf(STDOUT_FILENO, "-%c%s\n", *letters, letters[1] == ':' ? "=" : "");
	for (; table->name; table++)
		dprintf(STDOUT_FILENO, "--%s%s\n", table->name,
			table->has_arg == required_argument ? "=" : "");
	_exit(0);
}
