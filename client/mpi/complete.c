/* The calls that complete requests. A receive is in GPU memory before one of them says so. */
#include "client/mpi/pending.h"

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): each MPI has its own */

/* The requests of one call. */
struct set {
	int count;
	MPI_Request *requests;
	MPI_Status *statuses;     /* the program's, or `spare` */
	struct pending **pending; /* for each request; NULL if none can be staged */
	MPI_Status *spare;
	int result; /* of our own part */
};

/* `ignored` is the value of `statuses` that asks for none. Returns false after an error. */
static bool set_open(struct set *s, int count, MPI_Request *requests, MPI_Status *statuses,
		     const MPI_Status *ignored)
{
	*s = (struct set){ .count = count, .requests = requests, .statuses = statuses };
	if (!pending_any() || count <= 0 || !requests)
		return true;

	s->pending = calloc((size_t)count, sizeof(struct pending *));
	if (statuses == ignored)
		s->statuses = s->spare = calloc((size_t)count, sizeof(MPI_Status));
	if (!s->pending || (statuses == ignored && !s->spare)) {
		free(s->pending);
		free(s->spare);
		s->result = raise_error(MPI_COMM_WORLD, MPI_ERR_NO_MEM, "out of memory");
		return false;
	}
	for (int i = 0; i < count; i++)
		s->pending[i] = pending_take(requests[i]);
	return true;
}

static void set_complete(struct set *s, int i, int result, const MPI_Status *status)
{
	if (i >= 0 && i < s->count)
		s->result = first_error(s->result, pending_complete(s->pending[i], result, status));
}

static int set_close(struct set *s, int result)
{
	if (!s->pending)
		return result;
	for (int i = 0; i < s->count; i++)
		s->result = first_error(s->result, pending_settle(s->pending[i], s->requests[i]));
	free(s->pending);
	free(s->spare);
	pending_reap(false);
	return first_error(result, s->result);
}

/* After other errors, a call's outputs may be unset. */
static bool has_outputs(const struct set *s, int result)
{
	int class = error_class(result);

	return s->pending &&
	       (class == MPI_SUCCESS || class == MPI_ERR_TRUNCATE || class == MPI_ERR_IN_STATUS);
}

/* A NULL `flag` belongs to a call that waits, and a NULL `index` to one of a single request. */
static int close_one(struct set *s, int result, const int *flag, const int *index)
{
	if (has_outputs(s, result) && (!flag || *flag || result != MPI_SUCCESS))
		set_complete(s, index ? *index : 0, result, s->statuses);
	return set_close(s, result);
}

/* A NULL `indices` stands for all of them. */
static int close_many(struct set *s, int result, const int *count, const int *indices)
{
	for (int i = 0; has_outputs(s, result) && i < *count; i++) {
		int its = result == MPI_SUCCESS ? result : s->statuses[i].MPI_ERROR;

		if (error_class(its) != MPI_ERR_PENDING)
			set_complete(s, indices ? indices[i] : i, its, &s->statuses[i]);
	}
	return set_close(s, result);
}

INTERPOSED int MPI_Wait(MPI_Request *request, MPI_Status *status)
{
	struct set s;

	if (!set_open(&s, 1, request, status, MPI_STATUS_IGNORE))
		return s.result;
	return close_one(&s, PMPI_Wait(request, s.statuses), NULL, NULL);
}

INTERPOSED int MPI_Test(MPI_Request *request, int *flag, MPI_Status *status)
{
	struct set s;

	if (!set_open(&s, 1, request, status, MPI_STATUS_IGNORE))
		return s.result;
	return close_one(&s, PMPI_Test(request, flag, s.statuses), flag, NULL);
}

INTERPOSED int MPI_Request_get_status(MPI_Request request, int *flag, MPI_Status *status)
{
	struct set s;

	if (!set_open(&s, 1, &request, status, MPI_STATUS_IGNORE))
		return s.result;
	return close_one(&s, PMPI_Request_get_status(request, flag, s.statuses), flag, NULL);
}

INTERPOSED int MPI_Waitany(int count, MPI_Request requests[], int *index, MPI_Status *status)
{
	struct set s;

	if (!set_open(&s, count, requests, status, MPI_STATUS_IGNORE))
		return s.result;
	return close_one(&s, PMPI_Waitany(count, requests, index, s.statuses), NULL, index);
}

INTERPOSED int MPI_Testany(int count, MPI_Request requests[], int *index, int *flag,
			   MPI_Status *status)
{
	struct set s;

	if (!set_open(&s, count, requests, status, MPI_STATUS_IGNORE))
		return s.result;
	return close_one(&s, PMPI_Testany(count, requests, index, flag, s.statuses), flag, index);
}

INTERPOSED int MPI_Waitall(int count, MPI_Request requests[], MPI_Status statuses[])
{
	struct set s;

	if (!set_open(&s, count, requests, statuses, MPI_STATUSES_IGNORE))
		return s.result;
	return close_many(&s, PMPI_Waitall(count, requests, s.statuses), &count, NULL);
}

INTERPOSED int MPI_Testall(int count, MPI_Request requests[], int *flag, MPI_Status statuses[])
{
	struct set s;
	int result;

	if (!set_open(&s, count, requests, statuses, MPI_STATUSES_IGNORE))
		return s.result;
	result = PMPI_Testall(count, requests, flag, s.statuses);
	if (result == MPI_SUCCESS && !*flag)
		return set_close(&s, result);
	return close_many(&s, result, &count, NULL);
}

#define SOME(name)                                                                                 \
	INTERPOSED int name(int count, MPI_Request requests[], int *done, int indices[],           \
			    MPI_Status statuses[])                                                 \
	{                                                                                          \
		struct set s;                                                                      \
                                                                                                   \
		if (!set_open(&s, count, requests, statuses, MPI_STATUSES_IGNORE))                 \
			return s.result;                                                           \
		return close_many(&s, P##name(count, requests, done, indices, s.statuses), done,   \
				  indices);                                                        \
	}

SOME(MPI_Waitsome)
SOME(MPI_Testsome)

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
