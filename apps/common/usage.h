/* Reading a command line, and answering on stderr. */
#ifndef APPS_USAGE_H
#define APPS_USAGE_H

#include <getopt.h>
#include <stdint.h>

/* Each program defines it. */
extern const char program[];

/* Prints a line under the program's name, with no control character of a user's in it. */
__attribute__((format(printf, 1, 2))) void say(const char *format, ...);

/* Shows a line on a terminal until the next one, or until something is said. */
void show_status(const char *line);

/* Says it, points to --help, and exits with 2. */
__attribute__((format(printf, 1, 2))) _Noreturn void wrong_usage(const char *format, ...);

/* For the ':' or '?' that getopt_long() has just returned. */
_Noreturn void wrong_option(int result, char **argv, const struct option *table);

/* Returns which of `names`, a list that ends with NULL, `text` is in any case. `what` names it. */
unsigned one_of(const char *what, const char *text, const char *const *names);

/* These read `optarg` as the value of --`name`. A size may end in K, M or G. */
double option_number(const char *name, double least, double most);
uint64_t option_integer(const char *name, uint64_t least, uint64_t most);
uint64_t option_size(const char *name, unsigned most_gib);

#endif
