/* rma/typed-*: typed transfers between two daemons, beside a contiguous put of the same size. */
#include <string.h>

#include <gpudx/typed.h>

#include "gpu.h"
#include "process.h"
#include "rma.h"
#include "rma_fabric.h"
#include "rma_typed_cutouts.h"
#include "threads.h"

#ifdef HAVE_CUDA
#include "launch.h"
#endif

#define ARRAY_BYTES (CUTOUT_ARRAY_WORDS * sizeof(uint64_t))

struct side {
	struct fabric_end *end;
	struct gpudx_courier *courier;
	struct gpudx_how how;
	void *array;
	struct gpudx_message messages[CUTOUT_MOST_PARTS];
	size_t message_count;
	uint64_t exchanges; /* for the receiver to make */
};

struct rig {
	struct fabric_end ends[2];
	struct side from, to;
	struct cutout cutout;
	struct gpudx_view whole;
	uint64_t *sent, *got;
};

static void finish(const struct side *s)
{
#ifdef HAVE_CUDA
	if (ON_GPU)
		must_cuda(cudaStreamSynchronize(s->how.cuda_stream), "waiting for a transfer");
#endif
	must_gpudx(gpudx_rma_status(s->end->q), "transferring");
}

static void copy(const struct side *s, void *to, const void *from, size_t size)
{
#ifdef HAVE_CUDA
	if (ON_GPU)
		must_cuda(cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, s->how.cuda_stream),
			  "copying");
#endif
	if (!ON_GPU)
		memcpy(to, from, size);
	finish(s);
}

/* The array is no region, as a user's would not be. */
static void side_open(struct side *s, struct fabric_end *end, const struct cutout *cutout)
{
	*s = (struct side){ end, .how.timeout_ns = PATIENCE, .message_count = cutout->part_count };
#ifdef HAVE_CUDA
	if (ON_GPU) {
		must_cuda(cudaMalloc(&s->array, ARRAY_BYTES), "allocating an array");
		must_cuda(cudaStreamCreateWithFlags((cudaStream_t *)&s->how.cuda_stream,
						    cudaStreamNonBlocking),
			  "making a stream");
	}
#endif
	if (!ON_GPU)
		s->array = must_alloc(ARRAY_BYTES);
	must_gpudx(gpudx_courier_create(end->q, settings.typed_window, &s->courier),
		   "making a courier");
	for (size_t i = 0; i < cutout->part_count; i++)
		s->messages[i] =
			(struct gpudx_message){ end->peer,
						{ cutout->parts[i], 1, s->array, ARRAY_BYTES, 0 } };
}

static void side_close(struct side *s)
{
	gpudx_courier_destroy(s->courier);
#ifdef HAVE_CUDA
	if (ON_GPU) {
		cudaStreamDestroy(s->how.cuda_stream);
		cudaFree(s->array);
	}
#endif
	if (!ON_GPU)
		free(s->array);
}

static void introduce(struct side *a, struct side *b)
{
	struct gpudx_blob keys[2];

	must_gpudx(gpudx_courier_offer(a->courier, a->end->peer, &keys[0]), "offering");
	must_gpudx(gpudx_courier_offer(b->courier, b->end->peer, &keys[1]), "offering");
	must_gpudx(gpudx_courier_accept(a->courier, a->end->peer, &keys[1]), "accepting");
	must_gpudx(gpudx_courier_accept(b->courier, b->end->peer, &keys[0]), "accepting");
}

/* These three move the cutout `count` times. Each waits for its stream, whose room is limited. */

static void put(struct rig *r, uint64_t count)
{
	const struct side *s = &r->from;

	for (uint64_t i = 0; i < count; i++) {
		must_gpudx(gpudx_put(s->end->q, s->end->theirs, s->end->mine, r->cutout.bytes,
				     &s->how),
			   "putting");
		must_gpudx(gpudx_rma_flush(s->end->q, &s->how), "flushing");
		finish(s);
	}
}

static void put_typed(struct rig *r, uint64_t count)
{
	const struct side *s = &r->from;

	for (uint64_t i = 0; i < count; i++) {
		must_gpudx(gpudx_put_typed(s->courier, s->end->theirs, &r->whole, &s->how),
			   "putting a type");
		must_gpudx(gpudx_rma_flush(s->end->q, &s->how), "flushing");
		finish(s);
	}
}

static void *receive(void *arg)
{
	const struct side *s = arg;

	for (uint64_t i = 0; i < s->exchanges; i++) {
		must_gpudx(
			gpudx_exchange(s->courier, NULL, 0, s->messages, s->message_count, &s->how),
			"receiving");
		finish(s);
	}
	return NULL;
}

static void exchange(struct rig *r, uint64_t count)
{
	const struct side *s = &r->from;
	pthread_t receiver;

	r->to.exchanges = count;
	receiver = thread_start(2, receive, &r->to);
	for (uint64_t i = 0; i < count; i++) {
		must_gpudx(
			gpudx_exchange(s->courier, s->messages, s->message_count, NULL, 0, &s->how),
			"sending");
		finish(s);
	}
	thread_join(receiver);
}

static double gbps_of(void (*move)(struct rig *, uint64_t), struct rig *r, uint64_t count)
{
	uint64_t start = gpudx_now();

	move(r, count);
	return 8 * (double)(count * r->cutout.bytes) / (double)(gpudx_now() - start);
}

static void check(struct rig *r)
{
	const uint64_t *packed = r->got;

	copy(&r->to, r->got, r->to.end->data, r->cutout.bytes);
	for (const struct cutout_run *run = r->cutout.runs; run->words; packed += run++->words)
		if (memcmp(packed, r->sent + run->first, run->words * sizeof(*packed)) != 0)
			fail("the peer's region does not hold the packed cutout");

	copy(&r->to, r->got, r->to.array, ARRAY_BYTES);
	for (const struct cutout_run *run = r->cutout.runs; run->words; run++) {
		if (memcmp(r->got + run->first, r->sent + run->first,
			   run->words * sizeof(*packed)) != 0)
			fail("the peer's array does not hold the cutout");
		memset(r->got + run->first, 0, run->words * sizeof(*packed));
	}
	for (size_t i = 0; i < CUTOUT_ARRAY_WORDS; i++)
		if (r->got[i])
			fail("the exchange wrote outside the cutout");
}

static void fill(struct rig *r, uint64_t seed)
{
	for (size_t i = 0; i < CUTOUT_ARRAY_WORDS; i++)
		r->sent[i] = (i + seed + 1) * UINT64_C(0x9e3779b97f4a7c15);
	copy(&r->from, r->from.array, r->sent, ARRAY_BYTES);
}

static void measure(struct rig *r)
{
	struct series plain = { 0 }, one_sided = { 0 }, two_sided = { 0 };
	struct row row = { .unit = "Gb/s",
			   .beside = { { "contiguous put", &plain } },
			   .target = { TARGET_AT_LEAST_TIMES, 0.9 },
			   .checked = settings.repeats };
	uint64_t count;

	copy(&r->to, r->to.array, r->got, ARRAY_BYTES);
	fill(r, 0);
	put_typed(r, 1);
	exchange(r, 1);
	count = 1 + (uint64_t)(gbps_of(put, r, 2) / 8 * (double)run_ns()) / r->cutout.bytes;
	for (uint64_t i = 1; i <= settings.repeats; i++) {
		fill(r, i);
		series_add(&plain, gbps_of(put, r, count));
		series_add(&one_sided, gbps_of(put_typed, r, count));
		series_add(&two_sided, gbps_of(exchange, r, count));
		check(r);
	}
	row.figure = "typed put";
	row.ours = &one_sided;
	report(&row);
	row.figure = "both ends";
	row.ours = &two_sided;
	report(&row);
}

void rma_typed(const void *kind)
{
	enum gpudx_memory memory = ON_GPU ? GPUDX_MEMORY_GPU : GPUDX_MEMORY_HOST;
	struct rig r = { 0 };

	if (!fabric_ends_open(r.ends, memory, queue_options(ON_GPU).flags))
		return;
	fabric_ends_pair(r.ends);
	cutout_make(&r.cutout, *(const enum cutout_kind *)kind, memory);
	side_open(&r.from, &r.ends[0], &r.cutout);
	side_open(&r.to, &r.ends[1], &r.cutout);
	introduce(&r.from, &r.to);
	r.whole = (struct gpudx_view){ r.cutout.whole, 1, r.from.array, ARRAY_BYTES, 0 };
	r.sent = must_alloc(ARRAY_BYTES);
	r.got = must_alloc(ARRAY_BYTES);

	measure(&r);

	free(r.sent);
	free(r.got);
	side_close(&r.from);
	side_close(&r.to);
	cutout_free(&r.cutout);
	fabric_ends_close(r.ends);
}
