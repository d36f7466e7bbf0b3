/* Assembling frames on the GPU. group.h tells how these kernels and the window share the work. */
#include "common/kernel.cuh"
#include "dataplane/frames/convert.cuh"
#include "dataplane/frames/kernels.h"

namespace
{

struct packet {
	const uint8_t *data;
	uint32_t size;
};

__device__ packet packet_at(const packets &all, uint32_t i)
{
	if (!all.words)
		return { all.data + i * all.stride, all.size };

	uint64_t word = all.words[gpudx_ring_slot(all.slot_bits, all.first + i)];

	return { all.data + (uint32_t)word, gpudx_word_size(word) };
}

/* A packet's grain, counted from the start of `first`'s step. Returns false if a group can't hold
 * it. */
__device__ bool find_grain(const survey_args &args, const sighting &first, const sighting &s,
			   int32_t *ret)
{
	const grid &g = args.grid;
	int64_t step = steps_between(&args.parser.geometry, first.counter, s.counter);
	uint32_t in_step = s.channel * g.cell_grains;
	int64_t grain = step * g.step_grains + in_step;

	if (g.cell_grains > 1)
		grain += s.offset / g.grain;
	*ret = (int32_t)grain;
	return s.sender == first.sender && s.size == g.grain && !s.marked &&
	       llabs(step) < GROUP_GRAINS && grain == *ret;
}

/*
 * Copies `size` bytes from an aligned address. Across PCIe, cp.async is a third slower than this,
 * and it pays for a team's loads to start on a line.
 */
__device__ __forceinline__ void fetch(team t, uint4 *to, const uint8_t *from, uint32_t size)
{
	constexpr uint32_t loads = MOVE_LANE_BYTES / 16 + 1;
	uint32_t first = t.rank - (uint32_t)(uintptr_t)from % 128 / 16;
	uint4 words[loads] = {};

#pragma unroll
	for (uint32_t i = 0; i < loads; i++)
		if (first + i * t.size < size / 16)
			words[i] = reinterpret_cast<const uint4 *>(from)[first + i * t.size];
#pragma unroll 1
	for (uint32_t at = size / 16 * 16 + t.rank; at < size; at += t.size)
		reinterpret_cast<uint8_t *>(to)[at] = from[at];
#pragma unroll
	for (uint32_t i = 0; i < loads; i++)
		if (first + i * t.size < size / 16)
			to[first + i * t.size] = words[i];
}

} // namespace

GPUDX_KERNEL(frames_survey, survey_args, MAX_GROUP)
{
	__shared__ group found;
	__shared__ uint32_t first, owners[GROUP_GRAINS];
	uint32_t me = threadIdx.x, index = blockIdx.x * blockDim.x + me;
	auto *words = reinterpret_cast<uint32_t *>(&found);
	bool present = index < args.packets.count;
	packet p = present ? packet_at(args.packets, index) : packet{};
	sighting s = present ? format_parse(&args.parser, p.data, p.size) : sighting{};
	bool is_data = present && s.verdict == VERDICT_DATA;
	int32_t grain = 0;

	if (args.parser.geometry.by_position)
		s.counter = args.packets.number + index;
	for (uint32_t i = me; i < sizeof(found) / sizeof(*words); i += blockDim.x)
		words[i] = 0;
	for (uint32_t i = me; i < GROUP_GRAINS; i += blockDim.x)
		owners[i] = MAX_GROUP;
	if (me == 0)
		first = MAX_GROUP;
	__syncthreads();

	atomicMin(&first, is_data ? me : MAX_GROUP);
	atomicAdd(&found.bytes, p.size);
	if (is_data)
		atomicAdd(&found.counts[VERDICT_DATA], 1U);
	else if (present && s.verdict <= VERDICT_MALFORMED)
		atomicAdd(&found.counts[s.verdict], 1U);
	else if (present)
		found.irregular = 1;
	__syncthreads();

	if (me == first) {
		found.first = s;
		find_grain(args, s, s, &found.low);
		found.high = found.low;
	}
	__syncthreads();

	if (is_data) {
		if (!find_grain(args, found.first, s, &grain))
			found.irregular = 1;
		atomicMin(&found.low, grain);
		atomicMax(&found.high, grain);
	}
	__syncthreads();

	uint32_t bit = (uint32_t)grain - (uint32_t)found.low;

	if (is_data && bit >= GROUP_GRAINS) {
		found.irregular = 1;
		is_data = false;
	}
	/* Of duplicates, the first wins, as on the CPU. */
	if (is_data) {
		atomicMin(&owners[bit], me);
		atomicOr(reinterpret_cast<uint32_t *>(found.grains) + bit / 32, 1U << bit % 32);
	}
	__syncthreads();

	is_data = is_data && owners[bit] == me;
	if (is_data && grain == found.high)
		found.newest_counter = s.counter;
	args.parcels[index] = { is_data ? p.data + s.start : nullptr, bit };
	__syncthreads();

	/*
	 * Only the words that the CPU will read, since it has to fetch each line that is written.
	 */
	uint32_t used = min((uint32_t)found.high - (uint32_t)found.low, GROUP_GRAINS - 1U) / 64 + 2;

	for (uint32_t i = me; i < offsetof(group, grains) / sizeof(*words) + size_t{ 2 } * used;
	     i += blockDim.x)
		reinterpret_cast<uint32_t *>(&args.groups[blockIdx.x])[i] = words[i];
}

/* The sightings go to host memory, so a block writes its own as whole lines. */
GPUDX_KERNEL(frames_sight, sight_args, SIGHT_THREADS)
{
	constexpr uint32_t words = sizeof(sighting) / sizeof(uint64_t);
	__shared__ sighting found[SIGHT_THREADS];
	uint32_t me = threadIdx.x, first = blockIdx.x * SIGHT_THREADS;
	uint32_t count = min(args.packets.count - first, uint32_t{ SIGHT_THREADS });

	if (me < count) {
		packet p = packet_at(args.packets, first + me);

		found[me] = format_parse(&args.parser, p.data, p.size);
	}
	__syncthreads();

	for (uint32_t i = me; i < count * words; i += SIGHT_THREADS)
		reinterpret_cast<uint64_t *>(args.sightings + first)[i] =
			reinterpret_cast<const uint64_t *>(found)[i];
}

GPUDX_KERNEL(frames_plan, plan_args, MAX_GROUP)
{
	__shared__ plan mine;
	const grid &g = args.grid;
	uint32_t me = threadIdx.x, index = blockIdx.x * blockDim.x + me;
	move m = {};

	if (blockIdx.x >= args.plan_count) {
		uint32_t listed = index - args.plan_count * blockDim.x;

		if (listed < args.listed_count)
			args.moves[index] = args.listed[listed];
		return;
	}

	/* The plan is in host memory: one trip for all of it. */
	for (uint32_t i = me; i < sizeof(mine) / sizeof(uint64_t); i += blockDim.x)
		reinterpret_cast<uint64_t *>(&mine)[i] =
			reinterpret_cast<const uint64_t *>(&args.plans[blockIdx.x])[i];
	__syncthreads();

	parcel s = mine.parcels[me];

	if (s.payload && !(mine.any_taken && mine.taken[s.grain / 64] >> s.grain % 64 & 1)) {
		uint32_t grain = (mine.low + s.grain) % g.frame_grains,
			 cell = grain / g.cell_grains;
		uint8_t *frame = mine.frames[(mine.low + s.grain) / g.frame_grains];
		uint64_t offset = grid_offset(&g, cell / g.channels, cell % g.channels,
					      grain % g.cell_grains * g.grain);

		m = { frame + offset, s.payload, g.grain };
	}
	args.moves[index] = m;
}

/*
 * Payloads lie at any alignment, and may be across PCIe. So each goes through shared memory: in by
 * aligned 16-byte words, all in flight at once, and out by aligned 16-byte words of samples.
 */
GPUDX_KERNEL(frames_move, move_args, MOVE_THREADS)
{
	/* A team has a word more for its misalignment, and one that conversion may read in vain. */
	constexpr uint32_t lane_words = MOVE_LANE_BYTES / 16, spare_words = 2;
	__shared__ uint4 staged[MOVE_THREADS * lane_words + MOVE_THREADS / 8 * spare_words];
	team t = { threadIdx.x & ((1U << args.team_bits) - 1), 1U << args.team_bits };
	uint32_t teams = MOVE_THREADS >> args.team_bits, mine = threadIdx.x >> args.team_bits;
	/* NOLINTNEXTLINE(bugprone-implicit-widening-*): offsets into shared memory are 32 bits */
	uint4 *stage = staged + mine * (t.size * lane_words + spare_words);
	uint32_t total = args.count * args.pieces;

	for (uint32_t base = blockIdx.x * teams; base < total; base += gridDim.x * teams) {
		uint32_t index = base + mine, at = index % args.pieces * args.piece;
		move m = index < total ? args.moves[index / args.pieces] : move{};
		uint32_t size = min(m.size - min(m.size, at), args.piece);
		uint32_t skew = (uint32_t)((uintptr_t)m.from + at) % 16;

		if (m.from && size)
			fetch(t, stage, m.from + at - skew, skew + size);
		__syncwarp();
		if (size)
			convert_piece(t, args.coding, args.type, m.to, at,
				      m.from ? reinterpret_cast<const uint32_t *>(stage) : nullptr,
				      skew, size);
		__syncwarp();
	}
}
