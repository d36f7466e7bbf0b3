/*
 * rma/descriptors: how many puts a second kernels can post and one thread can check. The daemon has
 * no back end that only counts, so a thread of this program runs the daemon's proxy loop over one.
 */
#include <string.h>

#include <gpudx/detail/rma_ring.h>

#include "dataplane/rma/proxy.h"
#include "launch.h"
#include "report.h"
#include "rma.h"
#include "rma_posting.h"
#include "threads.h"

#define OPERATIONS (1U << 23)
#define FIFO_ENTRIES (1U << 20) /* fewer, as it is slow with many blocks */
#define FIFO_THREADS 512        /* its best, for one block */
#define SLOT_BITS 14
#define WINDOW_BYTES MiB

struct rig {
	struct proxy proxy;
	struct rma_backend backend;
	struct proxy_channel channel;
	struct rma_window windows[2 + POSTING_PEERS];
	struct posting posting;
	struct fifo fifo;
	uint64_t count, sum;
	uint64_t start, end;
};

static struct rig *rig;

static unsigned count_ops(struct rma_backend *backend, const struct rma_op *ops, unsigned count,
			  rma_ticket ticket)
{
	uint64_t sum = 0;

	(void)backend;
	for (unsigned i = 0; i < count; i++)
		sum += ops[i].remote;
	rig->sum += sum;
	rig->count += count;
	proxy_finished(&rig->proxy, ticket, count);
	return count;
}

static void ring_nothing(struct rma_backend *backend, bool is_awaited)
{
	(void)backend;
	(void)is_awaited;
}

static bool reap_nothing(struct rma_backend *backend)
{
	(void)backend;
	return false;
}

static void check_slots(void)
{
	if (proxy_poll(&rig->proxy, UINT32_MAX) < 0 || rig->proxy.fault.code)
		fail("the proxy refused a descriptor");
}

/* The floor: the same ring, read for its tags alone. */
static void glance_at_slots(void)
{
	const struct gpudx_rma_descriptor *q = &rig->posting.q;
	uint32_t seq = rig->channel.head, end = seq + 256;

	for (; seq != end; seq++) {
		const struct gpudx_rma_slot *slot = gpudx_rma_slot_of(q, 0, seq);
		uint64_t remote = LOAD(slot->remote) ^ GPUDX_RMA_TAG(SLOT_BITS, seq);

		if (remote & GPUDX_SLOT_TAG)
			break;
		__builtin_prefetch(slot + 64);
		rig->sum += remote;
	}
	if (seq != rig->channel.head)
		STORE(rig->channel.shared->limit, seq + (1U << SLOT_BITS));
	rig->count += seq - rig->channel.head;
	rig->channel.head = seq;
}

static void pop_entries(void)
{
	uint64_t seq = rig->count, end = seq + 256;

	while (seq < end && LOAD(rig->fifo.entries[seq % (1U << SLOT_BITS)][1]) == seq + 1)
		seq++;
	if (seq != rig->count)
		STORE(*rig->fifo.tail, seq);
	rig->count = seq;
}

struct reader {
	void (*poll)(void);
	uint64_t total;
};

/* Like a worker, it reads the clock after each poll. */
static void *read_all(void *arg)
{
	const struct reader *reader = arg;
	uint64_t deadline = gpudx_now() + kernel_timeout_ns();

	do {
		bool has_begun = rig->count;

		reader->poll();
		rig->end = gpudx_now();
		if (!has_begun)
			rig->start = rig->end;
	} while (rig->count < reader->total && rig->end < deadline);
	return NULL;
}

static double finish(pthread_t thread, uint64_t total)
{
	thread_join(thread);
	gpu_finish();
	if (rig->count != total || *rig->posting.status)
		fail("%llu of %llu descriptors came", (unsigned long long)rig->count,
		     (unsigned long long)total);
	return (double)total * 1e3 / (double)(rig->end - rig->start);
}

static void reset(void)
{
	static struct gpudx_rma_state state;

	rig->count = rig->sum = 0;
	proxy_start(&rig->proxy, rig->posting.q.channels);
	state.channels[0].claim = gpudx_claim_state(GPUDX_RMA_FIRST_SEQ, 0);
	must_cuda(cudaMemcpy(rig->posting.q.state, &state,
			     offsetof(struct gpudx_rma_state, mappings), cudaMemcpyDefault),
		  "resetting the state");
	must_cuda(cudaDeviceSynchronize(), "resetting the state");
}

static double time_ring(void (*poll)(void), bool is_mixed)
{
	struct posting *p = &rig->posting;
	struct reader reader = { poll, OPERATIONS };
	uint64_t sum = 0;
	pthread_t thread;
	double rate;

	reset();
	p->is_mixed = is_mixed;
	thread = thread_start(1, read_all, &reader);
	gpu_start_posting(p);
	rate = finish(thread, OPERATIONS);

	for (unsigned i = 0; i < p->rounds; i++)
		for (unsigned t = 0; t < POSTING_THREADS; t++)
			sum += p->remotes[is_mixed ? t % POSTING_PEERS : 0] + posting_offset(t, i);
	if (sum * p->blocks != rig->sum)
		fail("the descriptors that came are not those that were posted");
	return rate;
}

static double time_fifo(unsigned blocks)
{
	struct reader reader = { pop_entries, FIFO_ENTRIES / (blocks > 1 ? 4 : 1) };
	pthread_t thread;

	must_cuda(cudaMemset(rig->fifo.cached, 0, 16), "resetting the FIFO");
	reset();
	memset(rig->fifo.entries, 0, sizeof(*rig->fifo.entries) << SLOT_BITS);
	*rig->fifo.tail = 0;
	thread = thread_start(1, read_all, &reader);
	gpu_start_fifo(&rig->fifo, blocks, FIFO_THREADS,
		       (unsigned)reader.total / blocks / FIFO_THREADS);
	return finish(thread, reader.total);
}

static void set_up(unsigned blocks)
{
	struct gpudx_rma_descriptor *q;

	rig = must_alloc(sizeof(*rig));
	rig->posting = (struct posting){ .blocks = blocks,
					 .rounds = OPERATIONS / POSTING_THREADS / blocks,
					 .status = gpu_host_alloc(sizeof(int)) };
	q = &rig->posting.q;
	*q = (struct gpudx_rma_descriptor){ .channel_count = 1,
					    .slot_bits = SLOT_BITS,
					    .header = gpu_host_alloc(sizeof(*q->header)),
					    .channel_bytes =
						    proxy_channel_bytes(SLOT_BITS, false) };
	q->channels = gpu_host_alloc(q->channel_bytes);
	must_cuda(cudaMalloc((void **)&q->state, sizeof(*q->state)), "allocating the state");

	for (uint32_t i = 1; i < ARRAY_SIZE(rig->windows); i++) {
		gpudx_place place = (uint64_t)i << GPUDX_PLACE_INDEX_SHIFT;

		rig->windows[i] = (struct rma_window){ .place = place,
						       .size = WINDOW_BYTES,
						       .uses = i == 1 ? USE_LOCAL : USE_PUT,
						       .peer = i };
		*(i == 1 ? &rig->posting.local : &rig->posting.remotes[i - 2]) = place;
	}
	rig->backend = (struct rma_backend){ count_ops, ring_nothing, reap_nothing };
	rig->proxy = (struct proxy){ .backend = &rig->backend,
				     .header = q->header,
				     .channels = &rig->channel,
				     .channel_count = 1,
				     .slot_bits = SLOT_BITS,
				     .windows = rig->windows,
				     .window_count = ARRAY_SIZE(rig->windows) };

	rig->fifo = (struct fifo){ gpu_host_alloc(sizeof(*rig->fifo.entries) << SLOT_BITS),
				   gpu_host_alloc(sizeof(uint64_t)), NULL, SLOT_BITS };
	must_cuda(cudaMalloc((void **)&rig->fifo.cached, 16), "allocating the FIFO's state");
}

static void tear_down(void)
{
	cudaFree(rig->fifo.cached);
	cudaFree(rig->posting.q.state);
	gpu_host_free(rig->fifo.entries);
	gpu_host_free(rig->fifo.tail);
	gpu_host_free(rig->posting.q.channels);
	gpu_host_free(rig->posting.q.header);
	gpu_host_free(rig->posting.status);
	free(rig);
}

void rma_descriptors(unsigned blocks)
{
	struct series alike = { 0 }, mixed = { 0 }, floor = { 0 }, fifo = { 0 };

	set_up(blocks);
	for (uint64_t i = 0; i < settings.repeats; i++) {
		series_add(&floor, time_ring(glance_at_slots, false));
		series_add(&alike, time_ring(check_slots, false));
		series_add(&mixed, time_ring(check_slots, true));
		series_add(&fifo, time_fifo(blocks));
	}
	tear_down();

	for (int is_mixed = 0; is_mixed < 2; is_mixed++)
		report(&(struct row){
			.figure = is_mixed ? "8 peers and sizes" : "one peer",
			.unit = "M/s",
			.ours = is_mixed ? &mixed : &alike,
			.beside = { { "unchecked FIFO", &fifo }, { "tags alone", &floor } },
			.target = { is_mixed ? TARGET_NONE : TARGET_AT_LEAST, 200 },
			.checked = settings.repeats * OPERATIONS,
		});
}
