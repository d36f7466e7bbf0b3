/*
 * Many threads of a kernel post to a NIC's model, through mapped host memory. A NIC's program
 * describes it, and calls stress_main().
 */
#pragma once

#include <stddef.h>

#include "tests/direct/stress/kernels.h"

#define STRESS_MOST_QUEUES 128

struct stress_nic {
	const char *kernel;
	const char *prelude; /* optional: a kernel that runs first, with a thread for each queue */
	uint32_t bad_key_error, error_mask;

	/*
	 * Makes all of `memory` reachable, and fills in `key`, `nic_offset`, `route`, `has_adds`.
	 */
	void (*open)(void *memory, size_t size, struct stress_args *args);
	/* Makes a queue of 2^bits entries. Those of different `index` may differ in kind. */
	void (*add_queue)(unsigned index, unsigned bits, struct gpudx_raw_geometry *ret);
	void (*pause)(bool is_paused);
	void (*close)(void);
};

/* Zeroed pages of that memory, which last until close(). */
void *stress_pages(size_t size);

/* Takes the number of operations for the long test, and optionally a pattern of tests. */
int stress_main(const struct stress_nic *chosen, int argc, char **argv);
