#include "client/mpi/pending.h"

#include <pthread.h>

#define BUCKET_BITS 12

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct pending *buckets[1 << BUCKET_BITS];
static struct pending *_Atomic adopted;
static atomic_size_t in_table;

/* A handle is a pointer or an int. */
static struct pending **bucket_of(MPI_Request request)
{
	return &buckets[(uintptr_t)request * UINT64_C(0x9e3779b97f4a7c15) >> (64 - BUCKET_BITS)];
}

bool pending_any(void)
{
	return in_table || adopted;
}

struct pending *pending_take(MPI_Request request)
{
	struct pending **link = bucket_of(request), *p;

	if (!in_table)
		return NULL;
	pthread_mutex_lock(&mutex);
	while ((p = *link) && p->request != request)
		link = &p->next;
	if (p) {
		*link = p->next;
		in_table--;
	}
	pthread_mutex_unlock(&mutex);
	return p;
}

void pending_put(struct pending *p)
{
	struct pending **bucket = bucket_of(p->request);

	pthread_mutex_lock(&mutex);
	p->next = *bucket;
	*bucket = p;
	in_table++;
	pthread_mutex_unlock(&mutex);
}

void pending_free(struct pending *p)
{
	transfer_close(&p->transfer);
	free(p);
}

/* The request's communicator may have been freed, so errors go to that of the world. */
int pending_complete(struct pending *p, int result, const MPI_Status *status)
{
	if (!p || !p->is_active)
		return MPI_SUCCESS;
	p->is_active = false;
	p->is_unpacking = p->flags & PENDING_RECEIVES;
	return p->is_unpacking ? transfer_deliver(&p->transfer, result, status, MPI_COMM_WORLD)
			       : MPI_SUCCESS;
}

int pending_settle(struct pending *p, MPI_Request now)
{
	int result = MPI_SUCCESS;

	if (!p)
		return result;
	if (p->is_unpacking)
		result = transfer_wait(&p->transfer, MPI_COMM_WORLD);
	p->is_unpacking = false;
	if (now == MPI_REQUEST_NULL)
		pending_free(p);
	else
		pending_put(p);
	return result;
}

void pending_adopt(struct pending *p)
{
	pthread_mutex_lock(&mutex);
	p->next = adopted;
	adopted = p;
	pthread_mutex_unlock(&mutex);
}

static void reap(struct pending *p, bool is_end)
{
	MPI_Status status = { 0 };
	int done = 0, result = PMPI_Test(&p->request, &done, &status);

	if (result == MPI_SUCCESS && !done) {
		if (!is_end) {
			pending_adopt(p);
			return;
		}
		if (p->flags & PENDING_RECEIVES)
			PMPI_Cancel(&p->request);
		result = PMPI_Wait(&p->request, &status);
	}
	pending_complete(p, result, &status);
	if (p->request != MPI_REQUEST_NULL)
		PMPI_Request_free(&p->request);
	pending_settle(p, MPI_REQUEST_NULL);
}

void pending_reap(bool is_end)
{
	struct pending *p, *next;

	if (!adopted)
		return;
	pthread_mutex_lock(&mutex);
	p = atomic_exchange(&adopted, NULL);
	pthread_mutex_unlock(&mutex);
	for (; p; p = next) {
		next = p->next;
		reap(p, is_end);
	}
}
