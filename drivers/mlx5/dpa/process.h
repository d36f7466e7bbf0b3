/* A process on a NIC's DPA, with one thread: all that the driver asks of FlexIO. */
#pragma once

#include <infiniband/verbs.h>
#include <stdint.h>

struct dpa_process;
struct flexio_mkey;

/* What DEVX commands and the thread call its parts. */
struct dpa_names {
	uint32_t uar_page, window, umem;
	uint64_t umem_address; /* of the umem's first byte, to the DPA */
};

/* A function that returns a string returns NULL, or else the name of the call that failed. */
struct dpa_runtime {
	/* `ret` is set even on failure, for destroy(). */
	const char *(*create)(struct ibv_pd *pd, struct dpa_process **ret, struct dpa_names *names);
	void (*destroy)(struct dpa_process *process);

	/* Zeroed memory on the DPA. */
	const char *(*allocate)(struct dpa_process *process, size_t size, uint64_t *ret);
	void (*free)(struct dpa_process *process, uint64_t address);

	/* Lets peers write those bytes of it. */
	const char *(*expose)(struct dpa_process *process, uint64_t address, size_t size,
			      struct flexio_mkey **ret, uint32_t *ret_key);
	void (*hide)(struct flexio_mkey *key);

	/* Copies `setup` to `address`, and starts the thread with that address. */
	const char *(*start)(struct dpa_process *process, uint64_t address, void *setup,
			     size_t size);
	/* The error that ended the process, or 0. */
	int (*status)(struct dpa_process *process);
};

/* A build without DOCA leaves it undefined, and so at address 0. */
extern const struct dpa_runtime gpudx_dpa_runtime __attribute__((weak, visibility("default")));
