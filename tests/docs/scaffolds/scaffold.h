/* A scaffold declares what a block of the manual takes for granted, and checks what it did. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <gpudx/rma.h>

/* The blocks ignore statuses, so any call that has failed so far fails this too. */
#define expect(condition)                                                                          \
	do {                                                                                       \
		if (!(condition) || strcmp(gpudx_last_error(), "no error") != 0) {                 \
			fprintf(stderr, "%s: %s\n", #condition, gpudx_last_error());               \
			exit(1);                                                                   \
		}                                                                                  \
	} while (0)

/* The queue is its own peer. */
static inline void swap(const struct gpudx_blob *ours, struct gpudx_blob *theirs)
{
	*theirs = *ours;
}
