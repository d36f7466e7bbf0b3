#include "tests/models/simt/simt.h"

#include <numeric>
#include <sched.h>

#include "tests/models/simt/fiber.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace
{

constexpr unsigned resident_blocks = 8, most_warps = 32;

struct lane {
	fiber context;
	dim3 index;
	uint32_t mask; /* of the meeting that it waits for, or the lanes that it has converged with */
	uint64_t value;
};

struct warp {
	/* Sets of lanes. One that is alive is in exactly one of the other five. */
	uint32_t alive, runs, sleeps, meets, converges, at_barrier;
	simt_meeting meeting;
	lane lanes[warpSize];
};

struct block {
	unsigned index;
	bool resident;
	int votes, last_votes;
	warp warps[most_warps];
} blocks[resident_blocks];

/* Not a power of two apart, or their tops would all fall in one set of the cache. */
alignas(64) char stacks[resident_blocks][most_warps * warpSize][16 * 1024 + 320];

fiber scheduler;
block *this_block;
warp *this_warp;
unsigned this_lane, threads, warps;
void (*body)(const void *);
const void *body_args;

const char *const seed = getenv("GPUDX_MODEL_SEED");
uint64_t state = seed ? strtoull(seed, nullptr, 0) : 0;

unsigned random_below(unsigned limit)
{
	state = state * 6364136223846793005 + 1442695040888963407;
	return (state >> 32) * limit >> 32;
}

/* Visits each number below `count` once, from a random start and by a random stride. */
struct shuffle {
	uint64_t count, at, stride;

	explicit shuffle(unsigned n) : count(n), at(random_below(n))
	{
		do
			stride = 1 + random_below(n);
		while (std::gcd(stride, count) != 1);
	}

	unsigned next()
	{
		return at = (at + stride) % count;
	}
};

void wait_in(uint32_t &set)
{
	set |= 1U << this_lane;
	fiber_switch(&this_warp->lanes[this_lane].context, &scheduler);
}

void run_thread()
{
	uint32_t ended = 0;

	body(body_args);
	this_warp->alive &= ~(1U << this_lane);
	wait_in(ended);
}

void start(block &b, unsigned index)
{
	b.index = index;
	b.resident = true;
	b.votes = 0;
	for (warp *w = b.warps; w < b.warps + warps; w++)
		w->alive = w->runs = w->sleeps = w->meets = w->converges = w->at_barrier = 0;
	for (unsigned i = 0; i < threads; i++) {
		warp &w = b.warps[i / warpSize];
		lane &l = w.lanes[i % warpSize];

		w.alive = w.runs |= 1U << i % warpSize;
		l.index = { i % blockDim.x, i / blockDim.x % blockDim.y,
			    i / blockDim.x / blockDim.y };
		fiber_make(&l.context, stacks[&b - blocks][i], sizeof(stacks[0][0]), run_thread);
	}
}

/* Lets go each group of lanes that has come together under one mask. */
void hold_meetings(warp &w)
{
	w.meeting.present = w.meeting.nonzero = 0;
	for (uint32_t left = w.meets; left;) {
		uint32_t mask = w.lanes[__builtin_ctz(left)].mask, group = 0;

		for (uint32_t rest = left; rest; rest &= rest - 1) {
			unsigned i = __builtin_ctz(rest);

			group |= (uint32_t)(w.lanes[i].mask == mask) << i;
			w.meeting.values[i] = w.lanes[i].value;
			w.meeting.nonzero |= (uint32_t)(w.lanes[i].value != 0) << i;
		}
		if (group == (mask & w.alive))
			w.meeting.present |= group;
		left &= ~group;
	}
	w.meets &= ~w.meeting.present;
	w.runs = w.meeting.present;
}

/* Parts the lanes that wait in __activemask() into groups, each from one place in the code. */
void converge(warp &w)
{
	unsigned way = random_below(8);

	w.runs |= w.converges;
	while (w.converges) {
		unsigned first = __builtin_ctz(w.converges);
		uint32_t group = 1U << first;

		for (unsigned i = first + 1; i < warpSize && way != 0; i++)
			if (w.converges >> i & 1 && w.lanes[i].value == w.lanes[first].value &&
			    (way > 2 || random_below(3)))
				group |= 1U << i;
		for (uint32_t rest = group; rest; rest &= rest - 1)
			w.lanes[__builtin_ctz(rest)].mask = group;
		w.converges &= ~group;
	}
}

void run_warp(warp &w)
{
	this_warp = &w;
	while (w.runs) {
		unsigned order = random_below(warpSize);

		for (unsigned n = 0; n < warpSize; n++) {
			this_lane = n ^ order;
			threadIdx = w.lanes[this_lane].index;
			if (w.runs >> this_lane & 1)
				fiber_switch(&scheduler, &w.lanes[this_lane].context);
		}
		hold_meetings(w);
		if (w.converges && (!w.runs || random_below(4) == 0))
			converge(w);
	}
}

bool any(const block &b, uint32_t warp::*set)
{
	for (unsigned i = 0; i < warps; i++)
		if (b.warps[i].*set)
			return true;
	return false;
}

void wake(block &b, uint32_t warp::*set)
{
	for (warp *w = b.warps; w < b.warps + warps; w++) {
		w->runs |= w->*set;
		w->*set = 0;
	}
}

/* Runs the block until each thread sleeps, has ended, or waits for one that does. */
void take_turn(block &b)
{
	this_block = &b;
	blockIdx = { b.index, 0, 0 };
	wake(b, &warp::sleeps);
	while (any(b, &warp::runs)) {
		shuffle order(warps);

		for (unsigned n = 0; n < warps; n++)
			run_warp(b.warps[order.next()]);
		/* As on a GPU, a barrier does not wait for threads that have ended. */
		if (!any(b, &warp::sleeps) && !any(b, &warp::meets)) {
			b.last_votes = b.votes;
			b.votes = 0;
			wake(b, &warp::at_barrier);
		}
	}
}

} // namespace

void __nanosleep(unsigned)
{
	wait_in(this_warp->sleeps);
}

int __syncthreads_count(int predicate)
{
	this_block->votes += predicate != 0;
	wait_in(this_warp->at_barrier);
	return this_block->last_votes;
}

const simt_meeting &simt_meet(uint32_t mask, uint64_t value)
{
	this_warp->lanes[this_lane].mask = mask;
	this_warp->lanes[this_lane].value = value;
	wait_in(this_warp->meets);
	return this_warp->meeting;
}

__attribute__((noinline)) unsigned __activemask()
{
	this_warp->lanes[this_lane].value = (uintptr_t)__builtin_return_address(0);
	wait_in(this_warp->converges);
	return this_warp->lanes[this_lane].mask;
}

unsigned simt_lane()
{
	return this_lane;
}

const char *simt_run(unsigned grid, dim3 shape, void (*kernel)(const void *), const void *args)
{
	unsigned started = 0, ended = 0;

	body = kernel;
	body_args = args;
	blockDim = shape;
	gridDim = { grid, 1, 1 };
	threads = shape.x * shape.y * shape.z;
	warps = (threads + warpSize - 1) / warpSize;
	if (!grid || !warps || warps > most_warps)
		return "the grid is empty, or its blocks are too large";
	for (block &b : blocks)
		b.resident = false;

	shuffle order(grid);

	/* Another block becomes resident only when one sleeps. */
	for (unsigned turn = 0; ended < grid;) {
		block &b = blocks[turn % resident_blocks];

		if (!b.resident && started == grid) {
			turn++;
			continue;
		}
		if (!b.resident) {
			start(b, order.next());
			started++;
		}
		take_turn(b);
		if (any(b, &warp::sleeps)) {
			sched_yield();
			turn++;
		} else if (any(b, &warp::alive)) {
			return "some threads wait at a barrier that the others never reach";
		} else {
			b.resident = false;
			ended++;
		}
	}
	return nullptr;
}
