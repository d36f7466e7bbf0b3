/*
 * One buffer of an MPI call. If it is of a derived type and in GPU memory, it is staged: MPI is
 * given packed bytes in pinned memory in its place. Both libraries count a status in bytes, so
 * MPI_Get_count() and the other end need not know.
 *
 * These return MPI's codes, and have called the communicator's error handler for a failure.
 */
#pragma once

#include "client/mpi/cache.h"
#include "client/mpi/memory.h"

/* What the library puts in place of MPI's own. */
#define INTERPOSED __attribute__((visibility("default")))

struct transfer {
	/* What to give MPI: the program's own arguments, unless there is a `buffer`. */
	void *data;
	int count;
	MPI_Datatype type;

	struct cuda_context *context; /* NULL if it is passed through */
	struct cached_type *cached;
	struct gpudx_view view;
	uint64_t size;
	struct buffer *buffer;
};

/* Decides whether this is ours. It is too if only `packed`, which may be NULL, is on a GPU. */
int transfer_open(struct transfer *t, const void *data, int count, MPI_Datatype type,
		  const void *packed, MPI_Comm comm);

/* Opens a message and stages it if need be. One of MPI_PROC_NULL is passed through. */
int transfer_open_message(struct transfer *t, const void *data, int count, MPI_Datatype type,
			  int peer, MPI_Comm comm);

/* What stands for the peer of a matched receive. */
static inline int peer_of(const MPI_Message *message)
{
	return message && *message == MPI_MESSAGE_NO_PROC ? MPI_PROC_NULL : MPI_ANY_SOURCE;
}

/* Close a transfer even if opening it failed. */
void transfer_close(struct transfer *t);

#define autoclose_transfer __attribute__((cleanup(transfer_close)))

/* These only queue the work. */
int transfer_pack(const struct transfer *t, void *packed, MPI_Comm comm);
int transfer_unpack(const struct transfer *t, const void *packed, uint64_t size, MPI_Comm comm);

/* Queues the unpacking of what a receive brought, which ended with `result`. */
int transfer_deliver(const struct transfer *t, int result, const MPI_Status *status, MPI_Comm comm);

int transfer_wait(const struct transfer *t, MPI_Comm comm);

/* Packs a staged message and waits for that. */
int transfer_fill(const struct transfer *t, MPI_Comm comm);

/* Prints the cause, since MPI's codes cannot carry it. */
int raise_error(MPI_Comm comm, int code, const char *cause);

static inline int error_class(int code)
{
	int class = code;

	if (code != MPI_SUCCESS)
		PMPI_Error_class(code, &class);
	return class;
}

static inline int first_error(int a, int b)
{
	return a != MPI_SUCCESS ? a : b;
}
