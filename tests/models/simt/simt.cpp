#include "tests/models/simt/simt.h"

#include <sched.h>
#include <ucontext.h>
#include <vector>

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace
{

constexpr unsigned resident_blocks = 8, most_threads = 128, warp_size = 32;

enum state {
	RUNS,
	SLEEPS,
	AT_WARP_BARRIER,
	AT_BLOCK_BARRIER,
	ENDED
};

struct fiber {
	ucontext_t context;
	enum state state;
	uint64_t offered; /* to a shuffle */
	char stack[32 * 1024];
};

struct block {
	unsigned index;
	fiber fibers[most_threads];
} blocks[resident_blocks];

ucontext_t scheduler;
fiber *current, *current_warp;
const std::function<void()> *body;
unsigned threads;

void leave(state why)
{
	current->state = why;
	swapcontext(&current->context, &scheduler);
}

void start(block &b, unsigned index)
{
	b.index = index;
	for (fiber *f = b.fibers; f < b.fibers + threads; f++) {
		getcontext(&f->context);
		f->context.uc_stack = { f->stack, 0, sizeof(f->stack) };
		f->state = RUNS;
		makecontext(
			&f->context, [] { (*body)(), leave(ENDED); }, 0);
	}
}

unsigned count(const fiber *first, unsigned size, state wanted)
{
	return std::count_if(first, first + size, [=](auto &f) { return f.state == wanted; });
}

void open_if_all_wait(fiber *first, unsigned size, state barrier)
{
	if (count(first, size, barrier) == size)
		std::for_each(first, first + size, [](fiber &f) { f.state = RUNS; });
}

/* Runs the block until each thread sleeps, has ended, or waits for one that does. */
void take_turn(block &b)
{
	for (fiber *f = b.fibers; f < b.fibers + threads; f++)
		if (f->state == SLEEPS)
			f->state = RUNS;
	blockIdx = { b.index, 0, 0 };
	while (count(b.fibers, threads, RUNS)) {
		/* In both orders, so that a missing barrier shows. */
		bool backwards = rand() % 2;

		for (unsigned n = 0; n < threads; n++) {
			unsigned i = backwards ? threads - 1 - n : n;

			current = &b.fibers[i];
			current_warp = current - i % warp_size;
			threadIdx = { i % blockDim.x, i / blockDim.x % blockDim.y,
				      i / blockDim.x / blockDim.y };
			if (current->state == RUNS)
				swapcontext(&scheduler, &current->context);
		}
		open_if_all_wait(b.fibers, threads, AT_BLOCK_BARRIER);
		for (unsigned i = 0; i < threads; i += warp_size)
			open_if_all_wait(b.fibers + i, warp_size, AT_WARP_BARRIER);
	}
}

} // namespace

void __nanosleep(unsigned)
{
	leave(SLEEPS);
}

void __syncthreads()
{
	leave(AT_BLOCK_BARRIER);
}

void __syncwarp()
{
	leave(AT_WARP_BARRIER);
}

uint64_t __shfl_sync(unsigned, uint64_t value, int lane)
{
	current->offered = value;
	__syncwarp();
	value = current_warp[lane].offered;
	__syncwarp();
	return value;
}

const char *simt_run(unsigned grid, dim3 shape, const std::function<void()> &kernel)
{
	std::vector<block *> running;
	unsigned next = 0;

	body = &kernel;
	blockDim = shape;
	gridDim = { grid, 1, 1 };
	threads = shape.x * shape.y * shape.z;
	if (threads > most_threads || threads % warp_size)
		return "the model runs small blocks of whole warps";

	for (; next < min(grid, resident_blocks); next++) {
		start(blocks[next], next);
		running.push_back(&blocks[next]);
	}
	for (size_t turn = 0; !running.empty(); turn++) {
		block &b = *running[turn % running.size()];

		take_turn(b);
		if (count(b.fibers, threads, SLEEPS))
			sched_yield();
		else if (count(b.fibers, threads, ENDED) < threads)
			return "some threads wait at a barrier that the others never reach";
		else if (next < grid)
			start(b, next++);
		else
			running.erase(running.begin() + turn % running.size());
	}
	return nullptr;
}
