/* The two kinds of work in a typed transfer, for the CPU or for kernels in stream order. */
#pragma once

#include <gpudx/detail/walk.h>

#include "dataplane/rma/call.h"

/* It travels with each fragment. */
struct label {
	uint64_t stamp; /* a hash of the sizes, plus the fragment's number */
	uint64_t total; /* bytes of all the messages, to word an error */
};

/*
 * An inbox, and the outbox that mirrors it at the sender, is BOX_SLOTS slots. Each is this head and
 * a fragment. The counts, of fragments, are used in an inbox's first slot alone. They live here and
 * not in a kernel's arguments, so that a graph can be replayed.
 */
#define BOX_SLOTS 4

struct slot_head {
	uint64_t arrived; /* the peer's signal */
	uint64_t pad0[7];
	uint64_t freed; /* the peer's signal: it has unpacked what we sent */
	uint64_t pad1[7];
	uint64_t sent, taken;
	uint64_t pad2[12];
	struct label label;
};

enum errand_kind {
	ERRAND_SEND,   /* labels a fragment, and makes the request */
	ERRAND_POST,   /* only makes the request */
	ERRAND_MARKED, /* makes it, and notes in `word` how to tell when it is done */

	/* These wait. */
	ERRAND_ROOM,    /* until at most `slack` fragments are not freed */
	ERRAND_ARRIVAL, /* for a fragment; if its label is wrong, the request's signal says so */
	ERRAND_SETTLE,  /* until what `word` notes is done */
};

struct errand {
	enum errand_kind kind;
	uint32_t slack;
	gpudx_place word; /* or the inbox */
	gpudx_place label_place;
	struct label label;
	struct gpudx_rma_request request;
};

#define ERRANDS_A_LAUNCH 32

/* Those that wait come last, and are for different peers or words. */
struct errands_args {
	struct gpudx_rma_descriptor q;
	struct gpudx_how how;
	uint32_t count;
	bool is_quiet; /* a failure is no fault */
	struct errand errands[ERRANDS_A_LAUNCH];
};

/* Part of a view, and the place of its packed bytes. */
struct load {
	struct gpudx_layout layout;
	uint64_t offset, size;
	gpudx_place packed;
};

#define CARRY_THREADS 256
#define LOADS_A_LAUNCH 24

struct carry_args {
	struct gpudx_rma_descriptor q;
	struct gpudx_how how;
	gpudx_place scratch; /* a byte of an attachment */
	uint32_t span;       /* bytes a warp */
	bool is_pack;
	uint32_t ends[LOADS_A_LAUNCH]; /* one past each load's last block */
	struct load loads[LOADS_A_LAUNCH];
};

/* The address of an attachment's bytes or a mapped import's, or NULL. */
GPUDX_INLINE char *typed_reach(const struct gpudx_rma_descriptor *q, gpudx_place place,
			       uint64_t size)
{
	return gpudx_mapping_reach(gpudx_rma_mapping_of(q, place), place, size, 0, 0);
}

/* Makes a failure the queue's fault, unless it has one. */
GPUDX_INLINE void typed_fault(const struct gpudx_rma_descriptor *q, int status)
{
	uint32_t fault, ended;

	gpudx_sys_load2x32(&q->header->fault, &fault, &ended);
	if (gpudx_rma_heed(q, fault, ended))
		return;
	fault = status == -ETIMEDOUT ? ETIME : (uint32_t)-status;
	gpudx_dev_store32(&q->state->status, fault);
	gpudx_sys_store32(&q->header->fault, fault);
}
