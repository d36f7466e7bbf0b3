/* Counts in words, and the line that shows them live on a terminal. */
#ifndef GPUDX_PROGRESS_H
#define GPUDX_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

struct words {
	char text[96];
};

/* "1 packet", "2 packets" */
struct words counted(uint64_t count, const char *noun);

/* "374 packets, 11.2 kB" */
struct words volume(uint64_t packets, uint64_t bytes);

/* "2.5 Gb/s" */
struct words bit_rate(uint64_t bytes, uint64_t ns);

struct progress {
	bool on_terminal;
	uint64_t at, bytes; /* of the last update */
};

struct progress progress_start(void);
bool progress_is_due(const struct progress *progress, uint64_t now);
void progress_show(struct progress *progress, uint64_t packets, uint64_t bytes, const char *more);

#endif
