/* rma/fabric-* and rma/peers: two daemons over libfabric's TCP, beside libfabric alone. */
#include "rma_fabric.h"
#include "rma.h"

#include <string.h>

#include "gpu.h"
#include "process.h"
#include "rma_fabric_pong.h"
#include "threads.h"

#ifdef HAVE_CUDA
#include "launch.h"
#endif

#define PUTS_A_FLUSH 4
#define FLAT 1.5 /* ten times the peers may cost this much more each */

struct rig {
	bool is_gpu;
	struct fabric_end ends[2];
	struct pong_side *sides;
	uint64_t *sent, *got;
};

struct player {
	struct gpudx_queue *q;
	struct pong_side *side;
	uint64_t duration_ns; /* 0 for the side that answers */
};

static void copy(const struct rig *r, void *to, const void *from, size_t size)
{
#ifdef HAVE_CUDA
	if (r->is_gpu) {
		must_cuda(cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, gpu_stream),
			  "copying");
		gpu_finish();
		return;
	}
#endif
	(void)r;
	memcpy(to, from, size);
}

static void put_and_flush(const struct rig *r, unsigned puts)
{
	const struct fabric_end *e = &r->ends[0];
	struct gpudx_how how = { .timeout_ns = PATIENCE };

#ifdef HAVE_CUDA
	how.cuda_stream = gpu_stream;
#endif
	for (unsigned i = 0; i < puts; i++)
		must_gpudx(gpudx_put(e->q, e->theirs + PONG_BYTES, e->mine + PONG_BYTES,
				     FABRIC_REGION_BYTES - PONG_BYTES, &how),
			   "putting");
	must_gpudx(gpudx_rma_flush(e->q, &how), "flushing");
#ifdef HAVE_CUDA
	if (r->is_gpu)
		must_cuda(cudaStreamSynchronize(gpu_stream), "waiting for the flush");
#endif
	must_gpudx(gpudx_rma_status(e->q), "putting");
}

static double measure_bandwidth(const struct rig *r, uint64_t seed)
{
	size_t size = FABRIC_REGION_BYTES - PONG_BYTES;
	uint64_t bytes = 0, start, took;

	put_and_flush(r, 1);
	fabric_fill(r->sent, seed);
	copy(r, r->ends[0].data + PONG_BYTES, r->sent, size);
	start = gpudx_now();
	do {
		put_and_flush(r, PUTS_A_FLUSH);
		bytes += PUTS_A_FLUSH * size;
	} while ((took = gpudx_now() - start) < run_ns());
	copy(r, r->got, r->ends[1].data + PONG_BYTES, size);
	if (memcmp(r->got, r->sent, size) != 0)
		fail("the peer's region does not hold what was put");
	return 8 * (double)bytes / (double)took;
}

static void hit(const struct player *p, uint64_t ball, const struct gpudx_how *how)
{
	const struct pong_side *s = p->side;

	*(uint64_t *)(s->data + PONG_OUTBOX) = ball;
	must_gpudx(gpudx_put_signal(p->q, s->theirs + PONG_INBOX, s->mine + PONG_OUTBOX,
				    sizeof(ball), s->theirs + PONG_SIGNAL, 1, how),
		   "putting");
}

static void *play(void *arg)
{
	const struct gpudx_how how = { .timeout_ns = PATIENCE };
	const struct player *p = arg;
	struct pong_side *s = p->side;
	uint64_t start = gpudx_now(), ball = 0;

	while (!(ball & PONG_LAST)) {
		s->rounds++;
		if (p->duration_ns)
			hit(p, s->rounds | (gpudx_now() - start > p->duration_ns ? PONG_LAST : 0),
			    &how);
		must_gpudx(gpudx_wait_signal(p->q, s->mine + PONG_SIGNAL, s->rounds, &how),
			   "waiting for a signal");
		ball = *(const uint64_t *)(s->data + PONG_INBOX);
		s->stale += (ball & ~PONG_LAST) != s->rounds;
		if (!p->duration_ns)
			hit(p, ball, &how);
	}
	s->took_ns = gpudx_now() - start;
	return NULL;
}

/* Microseconds one way. */
static double measure_latency(const struct rig *r, uint64_t duration_ns)
{
	struct player players[] = { { r->ends[0].q, &r->sides[0], duration_ns },
				    { r->ends[1].q, &r->sides[1], 0 } };
	uint64_t before = r->sides[0].rounds;

	if (ON_GPU && r->is_gpu) {
		gpu_start_pong(r->sides, duration_ns);
		sleep_ns(duration_ns);
		gpu_finish();
	} else {
		pthread_t other = thread_start(2, play, &players[1]);

		thread_join(thread_start(0, play, &players[0]));
		thread_join(other);
	}
	for (const struct pong_side *s = r->sides; s < r->sides + 2; s++) {
		if (s->status)
			fail("a kernel's call failed: %s", gpudx_strerror(s->status));
		if (s->stale)
			fail("%u signals came before their data", s->stale);
	}
	return (double)r->sides[0].took_ns / 2e3 / (double)(r->sides[0].rounds - before);
}

static void set_up_sides(struct rig *r)
{
	r->sides = shared_alloc(2 * sizeof(*r->sides));
	for (unsigned i = 0; i < 2; i++) {
		const struct fabric_end *e = &r->ends[i];

		r->sides[i] =
			(struct pong_side){ .data = e->data, .mine = e->mine, .theirs = e->theirs };
		if (r->is_gpu)
			must_gpudx(gpudx_rma_get_descriptor(e->q, GPUDX_RMA_DESCRIPTOR_VERSION,
							    &r->sides[i].q),
				   "getting a descriptor");
	}
}

void rma_fabric_speed(const void *is_gpu)
{
	struct series bandwidth = { 0 }, latency = { 0 }, bare_bandwidth = { 0 },
		      bare_latency = { 0 };
	struct rig r = { .is_gpu = *(const bool *)is_gpu };
	uint64_t rounds;

	if (r.is_gpu && !ON_GPU) {
		report_skipped("it needs a GPU");
		return;
	}
	if (!fabric_ends_open(r.ends, r.is_gpu ? GPUDX_MEMORY_GPU : GPUDX_MEMORY_HOST,
			      queue_options(r.is_gpu).flags))
		return;
	fabric_ends_pair(r.ends);
	set_up_sides(&r);
	r.sent = must_alloc(FABRIC_REGION_BYTES);
	r.got = must_alloc(FABRIC_REGION_BYTES);
	for (uint64_t i = 0; i < settings.repeats; i++) {
		series_add(&bandwidth, measure_bandwidth(&r, i));
		measure_latency(&r, warm_up_ns());
		series_add(&latency, measure_latency(&r, run_ns()));
	}
	rounds = r.sides[0].rounds;
	fabric_ends_close(r.ends);
	shared_free(r.sides);
	free(r.sent);
	free(r.got);
	for (uint64_t i = 0; i < settings.repeats; i++)
		bare_fabric_measure(&bare_bandwidth, &bare_latency);

	report(&(struct row){ .figure = "put",
			      .unit = "Gb/s",
			      .ours = &bandwidth,
			      .beside = { { "bare libfabric", &bare_bandwidth } },
			      .target = { TARGET_AT_LEAST_TIMES, 0.85 },
			      .checked = settings.repeats });
	report(&(struct row){ .figure = "put, signal",
			      .unit = "us",
			      .ours = &latency,
			      .beside = { { "bare libfabric", &bare_latency } },
			      .target = { TARGET_AT_MOST_PLUS, 5 },
			      .checked = 2 * rounds });
}

struct costs {
	struct series set_up, memory;
};

/* A pair counts as set up once an add has crossed it. */
static void add_pairs(struct fabric_end ends[2], uint64_t count)
{
	const struct gpudx_how how = { .timeout_ns = PATIENCE };

	for (uint64_t i = 0; i < count; i++) {
		fabric_ends_pair(ends);
		must_gpudx(gpudx_add(ends[0].q, ends[0].theirs, 1, &how), "adding");
	}
	must_gpudx(gpudx_rma_flush(ends[0].q, &how), "flushing");
}

static bool measure_peers(uint64_t count, struct costs *costs)
{
	struct fabric_end ends[2];
	uint64_t start;
	double before;

	if (!fabric_ends_open(ends, GPUDX_MEMORY_HOST, queue_options(false).flags))
		return false;
	/* What the first pages in is no part of the cost of each. */
	add_pairs(ends, 1);
	before = (double)program_rss_bytes(ends[0].daemon);
	start = gpudx_now();
	add_pairs(ends, count);
	series_add(&costs->set_up, (double)(gpudx_now() - start) / 1e3 / (double)count);
	series_add(&costs->memory,
		   ((double)program_rss_bytes(ends[0].daemon) - before) / KiB / (double)count);
	if (LOAD(*(uint64_t *)ends[1].data) != count + 1)
		fail("not every peer's add arrived");
	fabric_ends_close(ends);
	return true;
}

void rma_fabric_peers(const void *arg)
{
	struct target flat = { TARGET_AT_MOST_TIMES, FLAT };
	struct costs few = { 0 }, many = { 0 };
	size_t count = settings.tenants;
	char name[48];

	(void)arg;
	for (uint64_t i = 0; i < settings.repeats; i++)
		if (!measure_peers(count / 10, &few) || !measure_peers(count, &many))
			return;
	snprintf(name, sizeof(name), "with %zu peers", count / 10);
	report(&(struct row){ "set-up each",
			      "us",
			      &many.set_up,
			      { { name, &few.set_up } },
			      .target = flat,
			      .checked = settings.repeats * count });
	report(&(struct row){
		"memory each", "KiB", &many.memory, { { name, &few.memory } }, .target = flat });
}
