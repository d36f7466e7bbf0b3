/* The direct cases that have no NIC: rings, records and doorbells are words of GPU memory. */
#include <gpudx/detail/efa.h>
#include <gpudx/detail/rma_layout.h>

#include "direct.h"
#include "launch.h"
#include "report.h"

#define ENTRY_BYTES 64U
#define LINE 128U
#define EFA_COMPLETION_BYTES 32U
#define EFA_BATCH 64U

/* All of it is zeroed for each run. */
struct memory {
	struct direct_totals totals;
	struct gpudx_rma_header header; /* read by a put that has waited long */
	struct direct_lock locks[DIRECT_MOST_QUEUES];
	struct {
		_Alignas(LINE) uint64_t doorbell;
		_Alignas(LINE) uint32_t record[2];
	} words[DIRECT_MOST_QUEUES];
	char rings[];
};

struct rig {
	enum direct_nic nic;
	struct direct_run run;
	struct memory *memory; /* the GPU's */
	size_t size;
	uint64_t checked[DIRECT_FENCED + 1];
};

/* An entry of each ring, and the scratch words. */
static size_t queue_bytes(void)
{
	return settings.wqe_ring * (2 * ENTRY_BYTES + GPUDX_EFA_SCRATCH_WORDS * 8);
}

static void upload(void *to, const void *from, size_t size)
{
	must_cuda(cudaMemcpy(to, from, size, cudaMemcpyHostToDevice), "describing the queues");
}

static struct gpudx_raw_geometry geometry_of(const struct rig *rig, uint32_t index)
{
	char *ring = rig->memory->rings + index * queue_bytes();
	uint8_t bits = (uint8_t)__builtin_ctzll(settings.wqe_ring);
	bool is_efa = rig->nic == DIRECT_EFA;

	return (struct gpudx_raw_geometry){
		.ring = ring,
		.completions = ring + settings.wqe_ring * ENTRY_BYTES,
		.scratch = (uint64_t *)(ring + settings.wqe_ring * 2 * ENTRY_BYTES),
		.doorbell = &rig->memory->words[index].doorbell,
		.record = rig->memory->words[index].record,
		.number = 0x100 + index,
		.flags = settings.wqe_remote ? GPUDX_RAW_IS_REMOTE : 0,
		.max_size = 1U << 30,
		.max_batch = is_efa ? EFA_BATCH : 0,
		.entry_bytes = ENTRY_BYTES,
		.completion_bytes = is_efa ? EFA_COMPLETION_BYTES : ENTRY_BYTES,
		.entry_bits = bits,
		.completion_bits = bits,
	};
}

/* What the daemon would write for one peer, one attachment and one import. */
static void describe_for_put(struct rig *rig)
{
	struct gpudx_raw_state *raw = (struct gpudx_raw_state *)(rig->run.descriptor.state + 1);
	uint64_t set = GPUDX_RAW_SET(0, rig->run.queue_count), one = 1;
	const struct gpudx_raw_window windows[] = {
		{ .last = rig->run.local + DIRECT_WINDOW_BYTES - 1,
		  .address = DIRECT_LOCAL,
		  .key = DIRECT_LOCAL_KEY,
		  .uses = GPUDX_RAW_LOCAL },
		{ .last = rig->run.remote + DIRECT_WINDOW_BYTES - 1,
		  .address = DIRECT_REMOTE,
		  .route = rig->nic == DIRECT_EFA ? DIRECT_ROUTE : set,
		  .key = DIRECT_REMOTE_KEY,
		  .uses = GPUDX_RMA_PUT },
	};

	upload(&raw->set_count, &one, sizeof(one));
	upload(&raw->sets[0], &set, sizeof(set));
	upload(&raw->windows[1], windows, sizeof(windows));
}

static void reset(struct rig *rig)
{
	static struct gpudx_raw_queue queues[DIRECT_MOST_QUEUES];

	for (uint32_t i = 0; i < rig->run.queue_count; i++)
		queues[i].geometry = geometry_of(rig, i);
	upload(rig->run.queues, queues, rig->run.queue_count * sizeof(*queues));
	must_cuda(cudaMemset(rig->memory, 0, rig->size), "zeroing the rings");
	must_cuda(cudaDeviceSynchronize(), "zeroing the rings");
}

static struct rig set_up(enum direct_nic nic, uint32_t queues, bool is_single)
{
	size_t state_bytes = sizeof(struct gpudx_rma_state) + sizeof(struct gpudx_raw_state);
	struct rig rig = { nic, .size = sizeof(struct memory) + queues * queue_bytes() };
	struct gpudx_rma_state *state;

	must_cuda(cudaMalloc((void **)&rig.memory, rig.size), "allocating the rings");
	must_cuda(cudaMalloc((void **)&state, state_bytes), "allocating the state");
	must_cuda(cudaMemset(state, 0, state_bytes), "zeroing the state");
	rig.run = (struct direct_run){
		.queues = ((struct gpudx_raw_state *)(state + 1))->queues,
		.locks = rig.memory->locks,
		.totals = &rig.memory->totals,
		/* It has no proxy ring, so a put that missed the raw queues would crash the run. */
		.descriptor = { .header = &rig.memory->header,
				.state = state,
				.channel_count = queues,
				.flags = nic == DIRECT_EFA ? GPUDX_RMA_HAS_EFA
							   : GPUDX_RMA_HAS_MLX5 },
		.local = UINT64_C(1) << GPUDX_PLACE_INDEX_SHIFT,
		.remote = UINT64_C(2) << GPUDX_PLACE_INDEX_SHIFT,
		.queue_count = queues,
		.blocks = is_single ? 1 : (uint32_t)settings.wqe_blocks,
		.threads = (uint32_t)settings.wqe_threads,
		.warps = is_single ? 1 : (uint32_t)settings.wqe_threads / 32,
		.lanes = is_single ? 1 : (uint32_t)settings.wqe_lanes,
		.defer = settings.wqe_defer,
		.run_ns = run_ns(),
		.timeout_ns = kernel_timeout_ns(),
	};
	describe_for_put(&rig);
	return rig;
}

static void tear_down(struct rig *rig)
{
	cudaFree(rig->memory);
	cudaFree(rig->run.descriptor.state);
}

/* Returns the WQEs a microsecond. */
static double measure(struct rig *rig, enum direct_method method)
{
	struct direct_totals t;
	double seconds;

	reset(rig);
	seconds = gpu_run_direct(rig->nic, method, &rig->run);
	must_cuda(cudaMemcpy(&t, rig->run.totals, sizeof(t), cudaMemcpyDeviceToHost),
		  "reading the totals");
	if (t.status)
		fail("posting failed: %s", gpudx_strerror(t.status));
	if (method < DIRECT_STORES && (t.wrong || t.seen != t.posted || t.seen_sum != t.posted_sum))
		fail("of %llu WQEs, %llu came and %llu were malformed; their addresses %s",
		     (unsigned long long)t.posted, (unsigned long long)t.seen,
		     (unsigned long long)t.wrong, t.seen_sum == t.posted_sum ? "add up" : "differ");
	rig->checked[method] += t.seen;
	return (double)t.posted / seconds / 1e6;
}

/* The better of NVSHMEM's batch and the longest that the NIC allows. */
static double measure_baseline(struct rig *rig)
{
	double usual, longest;

	rig->run.batch = 32;
	usual = measure(rig, DIRECT_LOCKED);
	if (rig->nic == DIRECT_EFA)
		return usual;
	rig->run.batch = (uint32_t)settings.wqe_ring / 4;
	longest = measure(rig, DIRECT_LOCKED);
	return usual > longest ? usual : longest;
}

static void compare(enum direct_nic nic, unsigned queues, bool is_single, double target)
{
	struct rig rig = set_up(nic, queues, is_single);
	struct series series[DIRECT_FENCED + 1] = { 0 };

	for (uint64_t i = 0; i < settings.repeats; i++) {
		for (int m = 0; m <= (is_single ? DIRECT_FENCED : DIRECT_STORES); m++) {
			double rate =
				m == DIRECT_LOCKED ? measure_baseline(&rig) : measure(&rig, m);

			series_add(&series[m], is_single ? 1 / rate : rate);
		}
	}
	tear_down(&rig);

	for (int m = DIRECT_POST; m <= DIRECT_PUT; m++) {
		int registers = gpu_direct_registers(nic, m);

		report(&(struct row){
			.figure = m == DIRECT_POST ? "post" : "gpudx::put",
			.unit = is_single ? "us" : "M/s",
			.ours = &series[m],
			.beside = { { "lock and ring", &series[DIRECT_LOCKED] },
				    { "stores and fences", &series[DIRECT_FENCED] },
				    { "bare stores", &series[DIRECT_STORES] } },
			.target = { target > 0 ? TARGET_AT_LEAST : TARGET_NONE, target },
			.checked = rig.checked[m],
			.details = json_pack(
				"{si so}", "registers", registers, "note",
				json_sprintf("no NIC; %d registers, baseline %d", registers,
					     gpu_direct_registers(nic, DIRECT_LOCKED))),
		});
	}
}

void direct_rate(enum direct_nic nic, unsigned queues, double target)
{
	compare(nic, queues, false, target);
}

void direct_single(enum direct_nic nic)
{
	compare(nic, 1, true, 0);
}
