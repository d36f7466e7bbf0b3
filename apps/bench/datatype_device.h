/* What the datatype benchmark asks of the processor under test: the GPU, or else the host. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "datatype_sweep.h"

#ifdef __cplusplus
extern "C" {
#endif

#define MAX_TIMED 99

typedef void action(const void *arg);

struct device {
	void *(*alloc)(size_t size, bool pinned);
	void (*free)(void *memory, bool pinned);
	void *(*stream)(void);

	/* These only queue work. Ordinary host memory may be used again at once. */
	void (*copy)(void *to, const void *from, size_t size);
	void (*launch_nothing)(const void *unused);

	/* With cudaMemcpy2D or 3D. Returns false, having done nothing, if they do not suit. */
	bool (*copy_rows)(const struct shape *shape, char *buffer, char *packed, bool unpack);

	struct tally (*sweep)(const struct sweep *sweep, uint64_t steps);

	/* Fills in the microseconds of each run. `cold` empties the GPU's L2 first, by a write. */
	void (*time)(action *run, const void *arg, bool cold, unsigned runs, double *us);
};

extern const struct device gpu_device;

#ifdef __cplusplus
}
#endif
