/* What the proxy asks of a device. Like the proxy, this needs no C library. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include <gpudx/detail/rma_layout.h>

#define RMA_NO_PEER UINT32_MAX

/* Linux's errno values, for a processor that has no <errno.h>. */
enum rma_fault {
	FAULT_RIGHTS = 1,        /* EPERM */
	FAULT_DEVICE = 5,        /* EIO */
	FAULT_HANDLE = 9,        /* EBADF */
	FAULT_INVALID = 22,      /* EINVAL */
	FAULT_RANGE = 34,        /* ERANGE */
	FAULT_MISMATCH = 52,     /* EBADE */
	FAULT_TIMEOUT = 62,      /* ETIME */
	FAULT_GONE = 107,        /* ENOTCONN */
	FAULT_UNREACHABLE = 113, /* EHOSTUNREACH */
	FAULT_REVOKED = 128,     /* EKEYREVOKED */
};

/* An import has the first three as its key gave them. */
enum rma_use {
	USE_GET = 1 << 0,
	USE_PUT = 1 << 1,
	USE_ADD = 1 << 2,
	USE_LOCAL = 1 << 3,  /* an attachment */
	USE_EXPORT = 1 << 4, /* and nothing else, so that no operation of this queue can name it */
};

/* What a handle names. A queue has one table of these, by index. A free entry is all zeros. */
struct rma_window {
	uint64_t place; /* of its first byte */
	uint64_t size;
	uint32_t uses;
	uint32_t peer;
	/* The back end's. */
	uint64_t address, key;
	void *state;
};

enum rma_kind {
	RMA_PUT,
	RMA_PUT_BYTES, /* up to GPUDX_SLOT_PAYLOAD */
	RMA_GET,
	RMA_ADD,
};

/* A checked operation. Its places lie in windows that allow it, and all at one peer. */
struct rma_op {
	enum rma_kind kind;
	uint32_t size; /* 1 to 2^30; 0 for an add */
	union {
		uint64_t local;
		const void *bytes; /* valid during post(); the tenant may be changing them */
	};
	uint64_t remote;
	uint64_t signal; /* the word to add to afterwards, or 0 */
	uint64_t addend;
};

/* Tells the proxy's batches apart. Its low 8 bits are the channel. */
typedef uint32_t rma_ticket;

struct rma_backend {
	/*
	 * Starts as many of the operations as there is room for, in order, and returns how many.
	 * The device need not hear of them before ring(). Each must end, however the peer behaves,
	 * in proxy_finished(), after proxy_fault() if it failed; both may be called from here. An
	 * add takes effect after the earlier puts and adds to its peer, and only if they succeeded.
	 */
	unsigned (*post)(struct rma_backend *backend, const struct rma_op *ops, unsigned count,
			 rma_ticket ticket);

	/* `is_awaited` says that the tenant wants to hear soon that all so far have finished. */
	void (*ring)(struct rma_backend *backend, bool is_awaited);

	/* Reaps completions and serves peers, a bounded amount. Returns whether it did any work. */
	bool (*progress)(struct rma_backend *backend);
};
