/* The calls that are done when they return. */
#include "client/mpi/transfer.h"

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): each MPI has its own */

static const char *at_position(const void *packed, const int *position)
{
	return packed && position && *position >= 0 ? (const char *)packed + *position : NULL;
}

static int move_packed(const struct transfer *t, bool packs, const char *at, int size,
		       int *position, MPI_Comm comm)
{
	int result;

	if ((int64_t)t->size > (int64_t)size - *position)
		return raise_error(comm, MPI_ERR_TRUNCATE,
				   "the packed buffer is too small for the count and datatype");
	result = packs ? transfer_pack(t, (char *)at, comm) : transfer_unpack(t, at, t->size, comm);
	if (result == MPI_SUCCESS)
		result = transfer_wait(t, comm);
	if (result == MPI_SUCCESS)
		*position += (int)t->size;
	return result;
}

INTERPOSED int MPI_Pack(const void *data, int count, MPI_Datatype type, void *packed, int size,
			int *position, MPI_Comm comm)
{
	const char *at = at_position(packed, position);
	autoclose_transfer struct transfer t;
	int result = transfer_open(&t, data, count, type, at, comm);

	if (result != MPI_SUCCESS)
		return result;
	if (!t.context || !at)
		return PMPI_Pack(data, count, type, packed, size, position, comm);
	return move_packed(&t, true, at, size, position, comm);
}

INTERPOSED int MPI_Unpack(const void *packed, int size, int *position, void *data, int count,
			  MPI_Datatype type, MPI_Comm comm)
{
	const char *at = at_position(packed, position);
	autoclose_transfer struct transfer t;
	int result = transfer_open(&t, data, count, type, at, comm);

	if (result != MPI_SUCCESS)
		return result;
	if (!t.context || !at)
		return PMPI_Unpack(packed, size, position, data, count, type, comm);
	return move_packed(&t, false, at, size, position, comm);
}

static int open_filled(struct transfer *t, const void *data, int count, MPI_Datatype type, int to,
		       MPI_Comm comm)
{
	int result = transfer_open_message(t, data, count, type, to, comm);

	return result == MPI_SUCCESS ? transfer_fill(t, comm) : result;
}

#define SEND(name)                                                                                 \
	INTERPOSED int name(const void *data, int count, MPI_Datatype type, int to, int tag,       \
			    MPI_Comm comm)                                                         \
	{                                                                                          \
		autoclose_transfer struct transfer t;                                              \
		int result = open_filled(&t, data, count, type, to, comm);                         \
                                                                                                   \
		return result ? result : P##name(t.data, t.count, t.type, to, tag, comm);          \
	}

SEND(MPI_Send)
SEND(MPI_Bsend)
SEND(MPI_Rsend)
SEND(MPI_Ssend)

/* A staged receive needs its status, even if the program does not. */
static MPI_Status *status_for(const struct transfer *t, MPI_Status *given, MPI_Status *spare)
{
	return t->buffer && given == MPI_STATUS_IGNORE ? spare : given;
}

static int finish_receive(const struct transfer *t, int result, const MPI_Status *status,
			  MPI_Comm comm)
{
	int ours = transfer_deliver(t, result, status, comm);

	return first_error(result, ours == MPI_SUCCESS ? transfer_wait(t, comm) : ours);
}

INTERPOSED int MPI_Recv(void *data, int count, MPI_Datatype type, int from, int tag, MPI_Comm comm,
			MPI_Status *status)
{
	autoclose_transfer struct transfer t;
	MPI_Status spare = { 0 };
	int result = transfer_open_message(&t, data, count, type, from, comm);

	if (result != MPI_SUCCESS)
		return result;
	status = status_for(&t, status, &spare);
	result = PMPI_Recv(t.data, t.count, t.type, from, tag, comm, status);
	return finish_receive(&t, result, status, comm);
}

INTERPOSED int MPI_Mrecv(void *data, int count, MPI_Datatype type, MPI_Message *message,
			 MPI_Status *status)
{
	autoclose_transfer struct transfer t;
	MPI_Status spare = { 0 };
	int result = transfer_open_message(&t, data, count, type, peer_of(message), MPI_COMM_WORLD);

	if (result != MPI_SUCCESS)
		return result;
	status = status_for(&t, status, &spare);
	result = PMPI_Mrecv(t.data, t.count, t.type, message, status);
	return finish_receive(&t, result, status, MPI_COMM_WORLD);
}

INTERPOSED int MPI_Sendrecv(const void *out_data, int out_count, MPI_Datatype out_type, int to,
			    int out_tag, void *in_data, int in_count, MPI_Datatype in_type,
			    int from, int in_tag, MPI_Comm comm, MPI_Status *status)
{
	autoclose_transfer struct transfer out = { 0 }, in = { 0 };
	MPI_Status spare = { 0 };
	int result = open_filled(&out, out_data, out_count, out_type, to, comm);

	if (result == MPI_SUCCESS)
		result = transfer_open_message(&in, in_data, in_count, in_type, from, comm);
	if (result != MPI_SUCCESS)
		return result;
	status = status_for(&in, status, &spare);
	result = PMPI_Sendrecv(out.data, out.count, out.type, to, out_tag, in.data, in.count,
			       in.type, from, in_tag, comm, status);
	return finish_receive(&in, result, status, comm);
}

INTERPOSED int MPI_Sendrecv_replace(void *data, int count, MPI_Datatype type, int to, int out_tag,
				    int from, int in_tag, MPI_Comm comm, MPI_Status *status)
{
	struct transfer t;
	int result = transfer_open(&t, data, count, type, NULL, comm);
	bool is_ours = t.context;

	transfer_close(&t);
	if (result != MPI_SUCCESS)
		return result;
	if (!is_ours)
		return PMPI_Sendrecv_replace(data, count, type, to, out_tag, from, in_tag, comm,
					     status);
	/* Each direction is staged in a buffer of its own. */
	return MPI_Sendrecv(data, count, type, to, out_tag, data, count, type, from, in_tag, comm,
			    status);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
