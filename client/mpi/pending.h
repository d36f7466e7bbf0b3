/*
 * The staged transfers of requests. The program holds MPI's own handles, so they work in any call.
 *
 * MPI may reuse a handle, in another thread, as soon as it has completed it. So a call takes its
 * entries out of the table first, and puts back those that live on.
 */
#pragma once

#include "client/mpi/transfer.h"

enum pending_flags {
	PENDING_SENDS = 0,
	PENDING_RECEIVES = 1,
	PENDING_PERSISTS = 2,
};

struct pending {
	struct transfer transfer;
	MPI_Request request;
	unsigned flags;
	bool is_active;
	bool is_unpacking;
	struct pending *next;
};

bool pending_any(void);

/* NULL unless the request is staged. */
struct pending *pending_take(MPI_Request request);
void pending_put(struct pending *p);
void pending_free(struct pending *p);

/* MPI has completed it with `result`. This queues the unpacking, and pending_settle() waits. */
int pending_complete(struct pending *p, int result, const MPI_Status *status);

/* Puts it back, or frees it if its handle has become MPI_REQUEST_NULL. Takes NULL. */
int pending_settle(struct pending *p, MPI_Request now);

/* For an active request that the program has freed: it is ours until it completes. */
void pending_adopt(struct pending *p);

/* Frees the adopted requests that have completed. At the end, it leaves none. */
void pending_reap(bool is_end);
