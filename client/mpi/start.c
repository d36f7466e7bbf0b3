/* The calls that make, start and free requests. */
#include "client/mpi/pending.h"

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): each MPI has its own */

struct posting {
	struct transfer transfer;
	struct pending *pending; /* made first: once MPI has the buffer, nothing may fail */
};

static void posting_close(struct posting *posting)
{
	transfer_close(&posting->transfer);
	free(posting->pending);
}

#define autoclose_posting __attribute__((cleanup(posting_close)))

static int posting_open(struct posting *posting, unsigned flags, const void *data, int count,
			MPI_Datatype type, int peer, MPI_Comm comm)
{
	int result;

	pending_reap(false);
	posting->pending = NULL;
	result = transfer_open_message(&posting->transfer, data, count, type, peer, comm);
	if (result != MPI_SUCCESS || !posting->transfer.buffer)
		return result;
	posting->pending = malloc(sizeof(struct pending));
	if (!posting->pending)
		return raise_error(comm, MPI_ERR_NO_MEM, "out of memory");
	*posting->pending =
		(struct pending){ .flags = flags, .is_active = !(flags & PENDING_PERSISTS) };
	return flags == PENDING_SENDS ? transfer_fill(&posting->transfer, comm) : MPI_SUCCESS;
}

static int posting_keep(struct posting *posting, int result, const MPI_Request *request)
{
	struct pending *p = posting->pending;
	int done = 0;

	if (!p || result != MPI_SUCCESS)
		return result;
	/*
	 * Sends that complete at once may all share one handle, so they must not be in the table.
	 */
	if (p->flags == PENDING_SENDS)
		PMPI_Request_get_status(*request, &done, MPI_STATUS_IGNORE);
	if (done)
		return result;
	p->transfer = posting->transfer;
	p->request = *request;
	pending_put(p);
	*posting = (struct posting){ 0 };
	return result;
}

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define POST(name, pointer, flags)                                                                 \
	INTERPOSED int name(pointer data, int count, MPI_Datatype type, int peer, int tag,         \
			    MPI_Comm comm, MPI_Request *request)                                   \
	{                                                                                          \
		autoclose_posting struct posting posting;                                          \
		const struct transfer *t = &posting.transfer;                                      \
		int result = posting_open(&posting, flags, data, count, type, peer, comm);         \
                                                                                                   \
		if (result == MPI_SUCCESS)                                                         \
			result = P##name(t->data, t->count, t->type, peer, tag, comm, request);    \
		return posting_keep(&posting, result, request);                                    \
	}
/* NOLINTEND(bugprone-macro-parentheses) */

POST(MPI_Isend, const void *, PENDING_SENDS)
POST(MPI_Ibsend, const void *, PENDING_SENDS)
POST(MPI_Irsend, const void *, PENDING_SENDS)
POST(MPI_Issend, const void *, PENDING_SENDS)
POST(MPI_Irecv, void *, PENDING_RECEIVES)
POST(MPI_Send_init, const void *, PENDING_PERSISTS)
POST(MPI_Bsend_init, const void *, PENDING_PERSISTS)
POST(MPI_Rsend_init, const void *, PENDING_PERSISTS)
POST(MPI_Ssend_init, const void *, PENDING_PERSISTS)
POST(MPI_Recv_init, void *, PENDING_PERSISTS | PENDING_RECEIVES)

INTERPOSED int MPI_Imrecv(void *data, int count, MPI_Datatype type, MPI_Message *message,
			  MPI_Request *request)
{
	autoclose_posting struct posting posting;
	const struct transfer *t = &posting.transfer;
	int result = posting_open(&posting, PENDING_RECEIVES, data, count, type, peer_of(message),
				  MPI_COMM_WORLD);

	if (result == MPI_SUCCESS)
		result = PMPI_Imrecv(t->data, t->count, t->type, message, request);
	return posting_keep(&posting, result, request);
}

INTERPOSED int MPI_Start(MPI_Request *request)
{
	struct pending *p = request ? pending_take(*request) : NULL;
	int result = MPI_SUCCESS;

	if (!p)
		return PMPI_Start(request);
	if (!p->is_active && !(p->flags & PENDING_RECEIVES))
		result = transfer_fill(&p->transfer, MPI_COMM_WORLD);
	if (result == MPI_SUCCESS)
		result = PMPI_Start(request);
	p->is_active |= result == MPI_SUCCESS;
	/* Open MPI may start a buffered send under a new handle. */
	p->request = *request;
	pending_put(p);
	return result;
}

/* One by one, so that each message travels while the next is packed. */
INTERPOSED int MPI_Startall(int count, MPI_Request requests[])
{
	int result = MPI_SUCCESS;

	if (!pending_any() || count <= 0 || !requests)
		return PMPI_Startall(count, requests);
	for (int i = 0; i < count && result == MPI_SUCCESS; i++)
		result = MPI_Start(&requests[i]);
	return result;
}

INTERPOSED int MPI_Request_free(MPI_Request *request)
{
	struct pending *p = request ? pending_take(*request) : NULL;

	if (p && p->is_active) {
		pending_adopt(p);
		*request = MPI_REQUEST_NULL;
		pending_reap(false);
		return MPI_SUCCESS;
	}
	if (p)
		pending_free(p);
	return PMPI_Request_free(request);
}

INTERPOSED int MPI_Finalize(void)
{
	int result;

	pending_reap(true);
	result = PMPI_Finalize();
	buffers_free();
	return result;
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
