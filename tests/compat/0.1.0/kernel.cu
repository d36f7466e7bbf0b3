/* A kernel written for release 0.1.0. It packs a column, puts it, and sends it to itself. */
#include <cstdio>
#include <cstdlib>

#include <gpudx/rma.cuh>
#include <gpudx/rma.h>
#include <gpudx/types.h>

#define PATIENCE (20 * GPUDX_SECOND)
#define EXPECT(condition)                                                                          \
	((condition) ? (void)0 : (fprintf(stderr, "line %d\n", __LINE__), exit(1)))

struct memory {
	uint64_t signal;
	int32_t matrix[9], packed[3], put[3], received[3];
	int32_t failures;
};

struct job {
	gpudx_descriptor rx, tx;
	gpudx_rma_descriptor q;
	gpudx_layout column;
	gpudx_place mine, theirs;
	memory *m;
};

static __global__ void kernel(const job &j)
{
	using gpudx::block;
	using gpudx::warp;
	const uint32_t size = sizeof(j.m->packed);
	gpudx_packet in, out;
	bool ok;

	gpudx::pack<block>(j.column, 0, j.m->packed, size);
	__syncthreads();
	ok = gpudx::put_signal<block>(j.q, j.theirs + offsetof(memory, put),
				      j.mine + offsetof(memory, packed), size, j.theirs, 1) == 0 &&
	     gpudx::wait_signal<block>(j.q, j.mine, 1) == 0 && gpudx::flush<block>(j.q) == 0 &&
	     gpudx::reserve<warp>(j.tx, out, PATIENCE, 1) == 1;
	if (ok) {
		gpudx::copy<warp>(gpudx::share<warp>(j.tx, out, 0).data, j.m->put, size);
		out.size = size;
		gpudx::send<warp>(j.tx, out, 1);
		ok = gpudx::recv<warp>(j.rx, in, PATIENCE) == 1;
	}
	if (ok) {
		gpudx_packet shared = gpudx::share<warp>(j.rx, in, 0);

		gpudx::copy<warp>(j.m->received, shared.data, min(shared.size, size));
		gpudx::release<warp>(j.rx, in, 1);
	}
	atomicAdd(&j.m->failures, !ok);
}

static void open_queues(gpudx_tenant *tenant, job &j)
{
	gpudx_queue_options options = {};
	gpudx_queue_info info = {};
	gpudx_queue *rx, *tx;

	options.size = sizeof(options);
	options.memory = GPUDX_MEMORY_GPU;
	info.size = sizeof(info);
	EXPECT(gpudx_rx_open(tenant, "udp://127.0.0.1:0", &options, &rx) == 0);
	EXPECT(gpudx_queue_get_info(rx, &info) == 0);
	EXPECT(gpudx_tx_open(tenant, info.url, &options, &tx) == 0);
	EXPECT(gpudx_queue_get_descriptor(rx, GPUDX_DESCRIPTOR_VERSION, &j.rx) == 0);
	EXPECT(gpudx_queue_get_descriptor(tx, GPUDX_DESCRIPTOR_VERSION, &j.tx) == 0);
}

/* The queue is its own peer, and without every right, so the daemon carries the put. */
static void open_rma(gpudx_tenant *tenant, job &j)
{
	gpudx_rma_options options = {};
	gpudx_blob address, key;
	gpudx_region *region;
	gpudx_queue *q;
	uint32_t peer;

	options.size = sizeof(options);
	options.memory = GPUDX_MEMORY_GPU;
	EXPECT(gpudx_rma_open(tenant, "rma://local", &options, &q) == 0);
	EXPECT(gpudx_region_create(tenant, GPUDX_MEMORY_GPU, sizeof(memory), &region) == 0);
	EXPECT(gpudx_rma_offer(q, &peer, &address) == 0);
	EXPECT(gpudx_rma_connect(q, peer, &address) == 0);
	EXPECT(gpudx_rma_attach(q, region, &j.mine) == 0);
	EXPECT(gpudx_rma_export(q, j.mine, peer, GPUDX_RMA_PUT | GPUDX_RMA_ADD, &key, NULL) == 0);
	EXPECT(gpudx_rma_import(q, peer, &key, &j.theirs) == 0);
	EXPECT(gpudx_rma_get_descriptor(q, GPUDX_RMA_DESCRIPTOR_VERSION, &j.q) == 0);
	j.m = static_cast<memory *>(gpudx_region_data(region));
}

int main()
{
	memory m = { 0, { 0, 1, 2, 3, 4, 5, 6, 7, 8 }, {}, {}, {}, 0 };
	gpudx_type *column, *whole;
	gpudx_tenant *tenant;
	job j;

	EXPECT(gpudx_connect("0.1.0", &tenant) == 0);
	open_queues(tenant, j);
	open_rma(tenant, j);
	EXPECT(gpudx_type_vector(3, 1, 3, GPUDX_INT32, &column) == 0);
	EXPECT(gpudx_type_contiguous(sizeof(m), GPUDX_BYTE, &whole) == 0);
	EXPECT(gpudx_type_commit(column, GPUDX_MEMORY_GPU) == 0);
	EXPECT(gpudx_type_commit(whole, GPUDX_MEMORY_GPU) == 0);

	const gpudx_view of_column = { column, 1, j.m->matrix, sizeof(m.matrix), 4 };
	const gpudx_view of_whole = { whole, 1, j.m, sizeof(m), 0 };

	EXPECT(gpudx_view_get_layout(&of_column, GPUDX_LAYOUT_VERSION, &j.column) == 0);
	EXPECT(gpudx_unpack(&of_whole, 0, &m, sizeof(m), nullptr) == 0);
	launch_and_wait<job, kernel>(32, j);
	EXPECT(gpudx_pack(&of_whole, 0, &m, sizeof(m), nullptr) == 0);
	EXPECT(m.failures == 0 && m.signal == 1);
	EXPECT(m.received[0] == 1 && m.received[1] == 4 && m.received[2] == 7);
	gpudx_type_free(whole);
	gpudx_type_free(column);
	gpudx_disconnect(tenant);
	puts("ok");
	return 0;
}
