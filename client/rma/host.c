#include "client/rma/host.h"

#include <sched.h>
#include <string.h>

#include "common/bell.h"
#include "dataplane/rma/call.h"

/* A peer's store can wake nobody, so a wait spins, then yields, then naps ever longer. */
#define SPIN 5000U
#define YIELD 200000U
#define LONGEST_NAP 1000000U

struct wait {
	uint64_t timeout_ns, start;
};

/* Returns false once the time is up. */
static bool wait_on(struct wait *w)
{
	uint64_t waited;

	if (gpudx_expired(&w->start, w->timeout_ns))
		return false;
	waited = gpudx_now() - w->start;
	if (waited > YIELD)
		nanosleep(&(struct timespec){ .tv_nsec = (long)MIN(waited / 8, LONGEST_NAP) },
			  NULL);
	else if (waited > SPIN)
		sched_yield();
	return true;
}

static int status_of(const struct gpudx_rma_descriptor *d)
{
	uint32_t fault, status;

	gpudx_sys_load_acquire2x32(&d->header->fault, &fault, &status);
	return gpudx_rma_heed(d, fault, status);
}

/* Returns a count of 1 and the slot's number, or a status. */
static struct gpudx_span post_slot(struct gpudx_queue *q, const struct gpudx_how *how,
				   const struct gpudx_rma_slot *slot)
{
	const struct gpudx_rma_descriptor *d = &q->rma->host;
	struct wait wait = { gpudx_how_timeout(how), 0 };
	struct gpudx_span span;

	while ((span = gpudx_rma_claim(d, how->channel, 1, 0)).count == -ETIMEDOUT) {
		bell_ring(&d->header->daemon_asleep, q->bell);
		if (!wait_on(&wait))
			break;
	}
	if (span.count < 0)
		return span;

	struct gpudx_rma_slot *to = gpudx_rma_slot_of(d, how->channel, span.first);
	uint64_t tag = GPUDX_RMA_TAG(d->slot_bits, span.first);

	gpudx_sys_store64(&to->local, slot->local | tag);
	gpudx_sys_store64(&to->remote, slot->remote | tag);
	gpudx_sys_store64(&to->signal, slot->signal | tag);
	gpudx_sys_store_release64(&to->head, slot->head | tag);
	if (!(slot->head & GPUDX_SLOT_DEFER))
		bell_ring(&d->header->daemon_asleep, q->bell);
	return span;
}

static int post(struct gpudx_queue *q, const struct gpudx_how *how, struct gpudx_rma_request r)
{
	struct gpudx_rma_slot slot;
	bool has_more;
	int count;

	do {
		has_more = gpudx_rma_cut(&r, how->flags, &slot);
		count = post_slot(q, how, &slot).count;
	} while (has_more && count > 0);
	return MIN(count, 0);
}

struct gpudx_span rma_host_mark(struct gpudx_queue *q, const struct gpudx_how *how)
{
	const struct gpudx_rma_slot slot = { .head = (uint64_t)GPUDX_OP_FLUSH
						     << GPUDX_SLOT_OP_SHIFT };

	return post_slot(q, how, &slot);
}

int rma_host_await(struct gpudx_queue *q, const struct gpudx_how *how, uint32_t seq)
{
	struct wait wait = { gpudx_how_timeout(how), 0 };
	int status;

	while ((status = gpudx_rma_await(&q->rma->host, how->channel, seq, 0)) == -ETIMEDOUT &&
	       wait_on(&wait))
		gpudx_pause();
	return status;
}

static int flush(struct gpudx_queue *q, struct gpudx_how how)
{
	struct gpudx_span span;

	how.flags = 0;
	span = rma_host_mark(q, &how);
	return span.count < 0 ? span.count : rma_host_await(q, &how, span.first);
}

/* Moves a request's bytes if both ends are mapped, and takes them off it. */
static void move_mapped(const struct gpudx_rma_descriptor *d, struct gpudx_rma_request *r)
{
	uint64_t value = htole64(r->local);
	char *to, *from = (char *)&value;

	if (r->op == GPUDX_OP_PUT_VALUE)
		to = gpudx_rma_reach(d, r->remote, r->size, GPUDX_MAPPING_IMPORT);
	else if (!gpudx_rma_reach_both(d, r, &to, &from))
		return;
	if (to) {
		memmove(to, from, r->size);
		r->size = 0;
	}
}

static int transfer(struct gpudx_queue *q, const struct gpudx_how *how, struct gpudx_rma_request r)
{
	const struct gpudx_rma_descriptor *d = &q->rma->host;
	uint64_t *word = NULL, addend = r.addend;
	int status = 0;

	if (d->flags & GPUDX_RMA_MAPS_PEERS) {
		if (r.size)
			move_mapped(d, &r);
		word = r.signal ? gpudx_rma_reach_word(d, r.signal) : NULL;
	}
	if (word)
		r.signal = r.addend = 0;
	if (r.size || r.signal)
		status = post(q, how, r);
	if (status == 0 && word && gpudx_rma_is_unflushed(d, how->channel))
		status = flush(q, *how);
	if (status == 0 && word)
		__atomic_fetch_add(word, addend, __ATOMIC_RELEASE);
	return status;
}

static int wait_signal(const struct gpudx_rma_descriptor *d, const struct gpudx_how *how,
		       gpudx_place place, uint64_t value)
{
	const uint64_t *word = (const uint64_t *)gpudx_rma_reach(d, place, 8, 0);
	struct wait wait = { gpudx_how_timeout(how), 0 };

	if (!word || place % 8)
		return word ? -EINVAL : -EBADF;
	for (;;) {
		/* First, so that a signal that came before a fault is not missed. */
		int status = status_of(d);

		if (gpudx_has_reached(gpudx_sys_load_acquire64(word), value))
			return 0;
		if (status || !wait_on(&wait))
			return status ? status : -ETIMEDOUT;
		gpudx_pause();
	}
}

int rma_host_call(struct gpudx_queue *q, const struct gpudx_how *how, struct gpudx_rma_request r)
{
	int status;

	if (r.op == CALL_WAIT_SIGNAL)
		return gpudx_how_status(how, wait_signal(&q->rma->host, how, r.remote, r.local));
	status = status_of(&q->rma->host);
	if (status)
		return status;
	if (r.op == GPUDX_OP_FLUSH)
		return flush(q, *how);
	return gpudx_how_status(how,
				r.op == GPUDX_OP_NOTIFY ? post(q, how, r) : transfer(q, how, r));
}

int rma_host_take(struct gpudx_queue *q, const struct gpudx_how *how, struct gpudx_completion *ret)
{
	const struct gpudx_rma_descriptor *d = &q->rma->host;
	struct wait wait = { gpudx_how_timeout(how), 0 };
	int status;

	while ((status = gpudx_rma_take(d, how->channel, &d->state->channels[how->channel].taken,
					ret, 0)) < 0 &&
	       !gpudx_sys_load32(&d->header->status) && wait_on(&wait))
		bell_ring(&d->header->daemon_asleep, q->bell);
	return gpudx_how_status(how, status);
}
