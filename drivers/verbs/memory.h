/* Registers memory with a port: host pages, or a GPU's by dma-buf, else by peermem. */
#pragma once

#include "drivers/rma/rma.h"
#include "drivers/verbs/port.h"

struct registration {
	struct ibv_mr *mr; /* NULL for none */
	/*
	 * Of the first byte, to the NIC. Its high bits are random, so that peers learn nothing of
	 * the daemon's addresses, and a guessed key is of no use.
	 */
	uint64_t address;
};

/* A region that the NIC reaches, or a zeroed one that it does not. */
struct pinned {
	struct registration local; /* it gives peers no right */
	const struct memory *memory;
	uint64_t size;
	bool is_dma_buf;
	int dma_buf;
	bool takes_windows;
	bool needs_flush; /* before a running kernel sees what the NIC wrote */
};

/* Whether GPU memory stands a chance here. If not, `why` says so. */
bool verbs_may_reach_gpus(const struct verbs_port *port, struct error *why);

int verbs_register(const struct verbs_port *port, void *start, uint64_t size, unsigned access,
		   struct registration *ret, struct error *error);
void verbs_deregister(struct registration *registration);

/*
 * For buffers that no peer names, at their own address. A provider may follow a request's address
 * with the CPU: mlx5 copies a message of up to 32 bytes out of its completion.
 */
int verbs_register_buffers(const struct verbs_port *port, void *start, uint64_t size,
			   struct registration *ret, struct error *error);

/* Takes the first `size` bytes. For GPU memory, a failure says why it must be staged. */
int verbs_pin(const struct verbs_port *port, const struct memory *memory, uint64_t size,
	      struct pinned *ret, struct error *error);
void verbs_unpin(struct pinned *pinned);

/* Registers it once more, for other rights. */
int verbs_register_again(const struct verbs_port *port, const struct pinned *pinned,
			 unsigned access, struct registration *ret, struct error *error);
