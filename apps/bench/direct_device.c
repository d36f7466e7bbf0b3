/*
 * direct/device: puts between two tenants of a running daemon, through the device that --device
 * names. The baseline is a CPU thread on a host queue of the same device, which the proxy serves.
 */
#include <string.h>

#include <gpudx/detail/ring.h>

#include "direct.h"
#include "process.h"
#include "report.h"

#ifdef HAVE_CUDA
#include "launch.h"
#endif

#define CHANNELS 16

struct end {
	struct gpudx_tenant *tenant;
	struct gpudx_queue *q;
	void *data;
	gpudx_place place;
	uint32_t peer;
	struct gpudx_blob address;
};

struct link {
	struct end from, to;
	gpudx_place remote;
	bool is_gpu;
	uint64_t checked;
};

static size_t region_bytes(void)
{
	return settings.wqe_blocks * settings.wqe_threads * DIRECT_PUT_BYTES;
}

static struct end open_end(bool is_gpu)
{
	struct gpudx_rma_options options = { .size = sizeof(options),
					     .memory =
						     is_gpu ? GPUDX_MEMORY_GPU : GPUDX_MEMORY_HOST,
					     .flags = GPUDX_QUEUE_BUSY_POLL,
					     .channels = is_gpu ? CHANNELS : 1,
					     .slots = (uint32_t)settings.wqe_ring };
	struct end e = { .tenant = tenant_connect() };
	struct gpudx_region *region;
	char url[256];

	snprintf(url, sizeof(url), "rma://%s", settings.device);
	must_gpudx(gpudx_rma_open(e.tenant, url, &options, &e.q), "opening a queue");
	must_gpudx(gpudx_region_create(e.tenant, options.memory, region_bytes(), &region),
		   "making a region");
	must_gpudx(gpudx_rma_attach(e.q, region, &e.place), "attaching");
	must_gpudx(gpudx_rma_offer(e.q, &e.peer, &e.address), "offering");
	e.data = gpudx_region_data(region);
	return e;
}

static struct link open_link(bool is_gpu)
{
	struct link l = { open_end(is_gpu), open_end(is_gpu), .is_gpu = is_gpu };
	struct gpudx_blob key;

	must_gpudx(gpudx_rma_connect(l.from.q, l.from.peer, &l.to.address), "connecting");
	must_gpudx(gpudx_rma_connect(l.to.q, l.to.peer, &l.from.address), "connecting");
	must_gpudx(gpudx_rma_export(l.to.q, l.to.place, l.to.peer, GPUDX_RMA_ALL, &key, NULL),
		   "exporting");
	must_gpudx(gpudx_rma_import(l.from.q, l.from.peer, &key, &l.remote), "importing");
	return l;
}

static void copy(void *to, const void *from, size_t size)
{
#ifdef HAVE_CUDA
	if (ON_GPU) {
		must_cuda(cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, gpu_stream),
			  "copying");
		must_cuda(cudaStreamSynchronize(gpu_stream), "copying");
		return;
	}
#endif
	memcpy(to, from, size);
}

/* These return the seconds taken. */

static double put_from_host(const struct link *l, bool flushes_each, uint64_t *ret_count)
{
	uint64_t start = gpudx_now(), places = region_bytes() / DIRECT_PUT_BYTES, count = 0;

	do {
		for (int i = 0; i < 64; i++, count++) {
			/* Downwards, so that the proxy merges no neighbours. */
			uint64_t offset = (places - 1 - count % places) * DIRECT_PUT_BYTES;

			offset = flushes_each ? 0 : offset;
			must_gpudx(gpudx_put(l->from.q, l->remote + offset, l->from.place + offset,
					     DIRECT_PUT_BYTES, NULL),
				   "putting");
			if (flushes_each)
				must_gpudx(gpudx_rma_flush(l->from.q, NULL), "flushing");
		}
	} while (gpudx_now() - start < run_ns() || (!flushes_each && count < places));
	must_gpudx(gpudx_rma_flush(l->from.q, NULL), "flushing");
	*ret_count = count;
	return (double)(gpudx_now() - start) / GPUDX_SECOND;
}

#ifdef HAVE_CUDA
static double put_from_kernels(const struct link *l, bool flushes_each, uint64_t *ret_count)
{
	struct direct_puts p = { .local = l->from.place,
				 .remote = l->remote,
				 .blocks = flushes_each ? 1 : (uint32_t)settings.wqe_blocks,
				 .threads = flushes_each ? 1 : (uint32_t)settings.wqe_threads,
				 .flushes_each = flushes_each,
				 .run_ns = run_ns(),
				 .timeout_ns = kernel_timeout_ns() };
	struct direct_totals totals = { 0 };
	double seconds;

	must_gpudx(gpudx_rma_get_descriptor(l->from.q, GPUDX_RMA_DESCRIPTOR_VERSION, &p.q),
		   "getting the descriptor");
	must_cuda(cudaMalloc((void **)&p.totals, sizeof(totals)), "allocating the totals");
	copy(p.totals, &totals, sizeof(totals));
	seconds = gpu_run_puts(&p);
	copy(&totals, p.totals, sizeof(totals));
	cudaFree(p.totals);
	if (totals.status)
		fail("a put or flush failed: %s", gpudx_strerror(totals.status));
	*ret_count = totals.posted;
	return seconds;
}
#endif

static double put(const struct link *l, bool flushes_each, uint64_t *ret_count)
{
#ifdef HAVE_CUDA
	if (l->is_gpu)
		return put_from_kernels(l, flushes_each, ret_count);
#endif
	return put_from_host(l, flushes_each, ret_count);
}

/* Returns the puts a microsecond. */
static double measure(struct link *l, bool flushes_each)
{
	size_t size = flushes_each ? DIRECT_PUT_BYTES : region_bytes();
	uint64_t *sent = must_alloc(size), *got = must_alloc(size), count;
	double seconds;

	for (size_t i = 0; i < size / sizeof(*sent); i++)
		sent[i] = (i + l->checked + 1) * UINT64_C(0x9e3779b97f4a7c15);
	copy(l->from.data, sent, size);
	seconds = put(l, flushes_each, &count);
	copy(got, l->to.data, size);
	if (memcmp(got, sent, size) != 0)
		fail("the peer's region does not hold what was put");
	l->checked += size / DIRECT_PUT_BYTES;
	free(sent);
	free(got);
	return (double)count / seconds / 1e6;
}

struct side {
	struct series rate, latency;
	uint64_t checked;
	char note[1024];
};

static void measure_side(bool is_gpu, struct side *side)
{
	struct link l = open_link(is_gpu);
	struct gpudx_queue_info info = queue_info(l.from.q);

	for (uint64_t i = 0; i < settings.repeats; i++) {
		series_add(&side->rate, measure(&l, false));
		series_add(&side->latency, 1 / measure(&l, true));
	}
	side->checked = l.checked;
	snprintf(side->note, sizeof(side->note), "driver %s, doorbell %s%s%s", info.driver,
		 info.doorbell, *info.why ? ": " : "", info.why);
	gpudx_queue_close(l.from.q);
	gpudx_queue_close(l.to.q);
	gpudx_disconnect(l.from.tenant);
	gpudx_disconnect(l.to.tenant);
}

void direct_device(const void *arg)
{
	struct side ours = { 0 }, host = { 0 };
	pid_t daemon;

	(void)arg;
	if (!settings.device) {
		report_skipped("it needs --device");
		return;
	}
	daemon = daemon_start(1);
	measure_side(ON_GPU, &ours);
	if (ON_GPU)
		measure_side(false, &host);
	daemon_stop(daemon);

	report(&(struct row){ .figure = "puts",
			      .unit = "M/s",
			      .ours = &ours.rate,
			      .beside = { { "host queue", &host.rate } },
			      .checked = ours.checked,
			      .details = json_pack("{ss}", "note", ours.note) });
	report(&(struct row){ .figure = "put and flush",
			      .unit = "us",
			      .ours = &ours.latency,
			      .beside = { { "host queue", &host.latency } },
			      .checked = settings.repeats });
}
