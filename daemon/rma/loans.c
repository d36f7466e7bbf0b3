#include "daemon/rma/loans.h"

#include <fcntl.h>
#include <pthread.h>
#include <search.h>

/* An export's is in the tree. An import's is in its export's list, until either ends. */
struct loan {
	struct handle *handle;
	struct list link;
	struct {
		uint64_t queue, place, owner_secret[2], importer_secret[2];
	} name;
	uint64_t size;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *exports;

static int compare(const void *a, const void *b)
{
	const struct loan *x = a, *y = b;

	return memcmp(&x->name, &y->name, sizeof(x->name));
}

static struct loan *loan_new(struct handle *h, uint64_t place, const struct rma_contact *owner,
			     const struct rma_contact *importer)
{
	struct loan *loan = malloc(sizeof(*loan));

	if (!loan)
		return NULL;
	*loan = (struct loan){ .handle = h,
			       .name = { owner->queue,
					 place,
					 { owner->secret[0], owner->secret[1] },
					 { importer->secret[0], importer->secret[1] } },
			       .size = handle_window(h)->size };
	list_init(&loan->link);
	return loan;
}

static const struct rma_peer *peer_of(const struct handle *h)
{
	return &h->rma->core.peers[handle_window(h)->peer];
}

void loan_offer(struct handle *h)
{
	h->loan = loan_new(h, handle_window(h)->place, &peer_of(h)->ours, &peer_of(h)->theirs);
	pthread_mutex_lock(&lock);
	if (h->loan)
		tsearch(h->loan, &exports, compare);
	pthread_mutex_unlock(&lock);
}

static bool reach_gpu_state(struct rma *rma)
{
	struct error error;

	if (rma_reach_gpu_state(rma, &error) == 0)
		return true;
	log_limited(LOG_WARNING, NULL, "a peer's region will not be mapped: %s", error.message);
	return false;
}

bool loan_take(struct handle *h, const struct rma_key *key, struct loaned *ret)
{
	bool for_kernels = h->rma->queue->task.silent;
	struct loan *const *found;

	if (for_kernels && !reach_gpu_state(h->rma))
		return false;
	h->loan = loan_new(h, key->place, &peer_of(h)->theirs, &peer_of(h)->ours);
	if (!h->loan)
		return false;

	ret->fd = -1;
	pthread_mutex_lock(&lock);
	found = tfind(h->loan, &exports, compare);
	if (found && (for_kernels || !(*found)->handle->region->gpu)) {
		const struct region *region = (*found)->handle->region;

		*ret = (struct loaned){ fcntl(region->fd, F_DUPFD_CLOEXEC, 0), region->size,
					region->gpu,
					region->gpu && memcmp(&region->uuid, &h->rma->gpu_uuid,
							      sizeof(region->uuid)) != 0 };
		h->loan->size = MIN(h->loan->size, (*found)->size);
		if (ret->fd >= 0)
			list_append(&(*found)->link, &h->loan->link);
	}
	pthread_mutex_unlock(&lock);
	return ret->fd >= 0;
}

/* The import may be another tenant's, but what this reads of it stays while its loan is listed. */
static void set_last(const struct loan *import, bool is_on)
{
	const struct rma *rma = import->handle->rma;
	uint64_t place = handle_window(import->handle)->place;
	uint64_t last = is_on ? place + import->size - 1 : 0;
	uint64_t offset = offsetof(struct gpudx_rma_state, mappings[GPUDX_PLACE_INDEX(place)].last);
	struct error error;

	if (!rma->stream)
		__atomic_store_n(
			(uint64_t *)((char *)rma->queue->memory + rma->state_offset + offset), last,
			__ATOMIC_SEQ_CST);
	else if (gpu_store(&rma->gpu_state, rma->stream, offset, last, &error) < 0)
		log_limited(LOG_WARNING, NULL, "cannot change a queue's mappings: %s",
			    error.message);
}

void loan_begin(struct handle *h)
{
	pthread_mutex_lock(&lock);
	if (h->loan && !list_empty(&h->loan->link))
		set_last(h->loan, true);
	pthread_mutex_unlock(&lock);
}

static void recall(struct loan *import)
{
	set_last(import, false);
	list_remove(&import->link);
}

void loan_end(struct handle *h)
{
	if (!h->loan)
		return;
	pthread_mutex_lock(&lock);
	if (handle_window(h)->uses == USE_EXPORT) {
		tdelete(h->loan, &exports, compare);
		list_for_each(struct loan, import, &h->loan->link, link)
			recall(import);
	} else if (!list_empty(&h->loan->link)) {
		recall(h->loan);
	}
	pthread_mutex_unlock(&lock);
	free(h->loan);
	h->loan = NULL;
}
