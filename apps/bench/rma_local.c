/* rma/round-trip and rma/local: the costs within one host, through a real daemon. */
#include <string.h>

#include <gpudx/detail/ring.h>

#include "process.h"
#include "report.h"
#include "rma.h"
#include "rma_posting.h"
#include "threads.h"

#ifdef HAVE_CUDA
#include "launch.h"
#endif

#define TRIPS 20000U
#define PUT_BYTES (64 * MiB)
#define PUTS 20

struct end {
	struct gpudx_tenant *tenant;
	struct gpudx_queue *q;
	struct gpudx_region *region;
	gpudx_place mine;
	uint32_t peer;
	struct gpudx_blob address;
};

static struct end open_end(size_t bytes)
{
	struct gpudx_rma_options options = { .size = sizeof(options),
					     .memory =
						     ON_GPU ? GPUDX_MEMORY_GPU : GPUDX_MEMORY_HOST,
					     .flags = GPUDX_QUEUE_BUSY_POLL };
	struct end e = { .tenant = tenant_connect() };

	must_gpudx(gpudx_rma_open(e.tenant, "rma://local", &options, &e.q), "opening a queue");
	must_gpudx(gpudx_region_create(e.tenant, options.memory, bytes, &e.region),
		   "making a region");
	must_gpudx(gpudx_rma_attach(e.q, e.region, &e.mine), "attaching");
	must_gpudx(gpudx_rma_offer(e.q, &e.peer, &e.address), "offering");
	return e;
}

struct echo {
	_Alignas(128) uint64_t call;
	_Alignas(128) uint64_t answer;
};

static void *answer(void *arg)
{
	struct echo *echo = arg;
	uint64_t start = 0;

	for (uint64_t i = 1; i <= TRIPS; i++) {
		for (unsigned spins = 1; LOAD(echo->call) != i; spins++) {
			if (spins % 4096 == 0 && gpudx_expired(&start, kernel_timeout_ns()))
				fail("the caller has stopped");
			if (!ON_GPU)
				relax();
		}
		STORE(echo->answer, i);
	}
	return NULL;
}

static double time_echoes(void)
{
	struct echo *echo = shared_alloc(sizeof(*echo));
	pthread_t thread = thread_start(2, answer, echo);
	uint64_t took = gpudx_now();

	if (ON_GPU) {
		gpu_start_calls(&echo->call, &echo->answer, TRIPS);
		gpu_finish();
	}
	for (uint64_t i = 1; !ON_GPU && i <= TRIPS; i++)
		for (STORE(echo->call, i); LOAD(echo->answer) != i;)
			relax();
	took = gpudx_now() - took;
	thread_join(thread);
	shared_free(echo);
	return (double)took / 1e3 / TRIPS;
}

static double time_flushes(struct gpudx_queue *q)
{
	int *status = shared_alloc(sizeof(*status));
	uint64_t took = gpudx_now();

	if (ON_GPU) {
		struct gpudx_rma_descriptor descriptor;

		must_gpudx(gpudx_rma_get_descriptor(q, GPUDX_RMA_DESCRIPTOR_VERSION, &descriptor),
			   "getting the descriptor");
		gpu_start_flushes(descriptor, TRIPS, status);
		gpu_finish();
	}
	for (unsigned i = 0; !ON_GPU && i < TRIPS && *status == 0; i++)
		*status = gpudx_rma_flush(q, NULL);
	took = gpudx_now() - took;
	if (*status)
		fail("a flush failed: %s", gpudx_strerror(*status));
	shared_free(status);
	return (double)took / 1e3 / TRIPS;
}

void rma_round_trip(const void *arg)
{
	struct series ours = { 0 }, floor = { 0 };
	pid_t daemon = daemon_start(1);
	struct end e = open_end(4096);

	(void)arg;
	for (uint64_t i = 0; i < settings.repeats; i++)
		series_add(&ours, time_flushes(e.q));
	gpudx_disconnect(e.tenant);
	daemon_stop(daemon);
	for (uint64_t i = 0; i < settings.repeats; i++)
		series_add(&floor, time_echoes());

	report(&(struct row){ .figure = "flush",
			      .unit = "us",
			      .ours = &ours,
			      .beside = { { "echoed word", &floor } },
			      .target = { TARGET_UNDER, 3 },
			      .checked = settings.repeats * TRIPS });
}

static void copy(void *to, const void *from)
{
#ifdef HAVE_CUDA
	if (ON_GPU) {
		must_cuda(cudaMemcpyAsync(to, from, PUT_BYTES, cudaMemcpyDefault, gpu_stream),
			  "copying");
		return;
	}
#endif
	memcpy(to, from, PUT_BYTES);
}

static uint64_t now_when_done(void)
{
#ifdef HAVE_CUDA
	if (ON_GPU)
		must_cuda(cudaStreamSynchronize(gpu_stream), "waiting for the copies");
#endif
	return gpudx_now();
}

static double rate_since(uint64_t start)
{
	return (double)(PUTS * PUT_BYTES) / (double)(now_when_done() - start);
}

void rma_local_put(const void *arg)
{
	struct series ours = { 0 }, floor = { 0 };
	pid_t daemon = daemon_start(1);
	struct end a = open_end(PUT_BYTES), b = open_end(PUT_BYTES);
	char *from = gpudx_region_data(a.region), *to = gpudx_region_data(b.region);
	uint64_t *sent = must_alloc(PUT_BYTES), *got = must_alloc(PUT_BYTES);
	struct gpudx_how how = { 0 };
	struct gpudx_blob key;
	gpudx_place theirs;

	(void)arg;
#ifdef HAVE_CUDA
	how.cuda_stream = gpu_stream;
#endif
	must_gpudx(gpudx_rma_connect(a.q, a.peer, &b.address), "connecting");
	must_gpudx(gpudx_rma_connect(b.q, b.peer, &a.address), "connecting");
	must_gpudx(gpudx_rma_export(b.q, b.mine, b.peer, GPUDX_RMA_ALL, &key, NULL), "exporting");
	must_gpudx(gpudx_rma_import(a.q, a.peer, &key, &theirs), "importing");

	for (uint64_t i = 0; i < settings.repeats; i++) {
		uint64_t start = now_when_done();

		for (int k = 0; k < PUTS; k++)
			copy(to, from);
		series_add(&floor, rate_since(start));

		for (size_t k = 0; k < PUT_BYTES / 8; k++)
			sent[k] = (k + i + 1) * UINT64_C(0x9e3779b97f4a7c15);
		copy(from, sent);
		start = now_when_done();
		for (int k = 0; k < PUTS; k++)
			must_gpudx(gpudx_put(a.q, theirs, a.mine, PUT_BYTES, &how), "putting");
		series_add(&ours, rate_since(start));

		copy(got, to);
		now_when_done();
		if (memcmp(got, sent, PUT_BYTES) != 0)
			fail("the peer's region does not hold what was put");
	}
	free(sent);
	free(got);
	gpudx_disconnect(a.tenant);
	gpudx_disconnect(b.tenant);
	daemon_stop(daemon);

	report(&(struct row){ .figure = "64 MiB",
			      .unit = "GB/s",
			      .ours = &ours,
			      .beside = { { "plain copy", &floor } },
			      .target = { TARGET_AT_LEAST_TIMES, 0.9 },
			      .checked = settings.repeats });
}
