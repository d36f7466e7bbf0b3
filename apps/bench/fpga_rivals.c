/* The floors and the baseline of the benchmark `fpga`. */
#include <dlfcn.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "fpga.h"
#include "fpga_bare.h"
#include "frames_script.h"
#include "gpu.h"
#include "threads.h"

#define STOCK_BUFFER (8 * KiB)
#define STOCK_BUFFERS 256
#define STOCK_BATCH 32 /* buffers between its interrupts */
#define UPLOAD (4 * MiB)
#define COPY (64 * MiB)

const char *fpga_model_part(const char *name)
{
	const char *path = installed(TESTS_FOLDER, name);

	return access(path, R_OK) == 0 ? path : NULL;
}

/* The rest are the worker, the tenant, and the thread that takes the time. */
unsigned fpga_model_threads(void)
{
	return settings.fpga_threads ? (unsigned)settings.fpga_threads
				     : MIN(MAX(cpu_count(), 5) - 4, 10);
}

/* Not pinned, since the model's threads would all inherit that one CPU. */
static pthread_t start_model(struct bare_board *board, uint32_t size, uint32_t buffers,
			     uint64_t allowed)
{
	const char *path = fpga_model_part("litepcie-bare.so");
	void *library = path ? dlopen(path, RTLD_NOW) : NULL;
	void *(*run)(void *) = library ? dlsym(library, "bare_board_run") : NULL;
	pthread_t thread;

	if (!run)
		fail("cannot load the model, litepcie-bare.so");
	*board = (struct bare_board){ must_alloc((size_t)size * buffers), size, buffers,
				      fpga_model_threads(), .allowed = allowed };
	if (pthread_create(&thread, NULL, run, board) != 0)
		fail("cannot start a thread");
	return thread;
}

static void stop_model(struct bare_board *board, pthread_t thread)
{
	STORE(board->stop, 1);
	thread_join(thread);
}

static uint64_t await_buffer(struct bare_board *board, uint64_t number)
{
	for (uint64_t start = 0; LOAD(board->written) <= number; relax()) {
		start = start ? start : gpudx_now();
		if (gpudx_now() - start > PATIENCE)
			fail("the model has stopped");
	}
	return LOAD(board->written);
}

double fpga_model_alone(uint32_t size, uint64_t ring_bytes)
{
	struct bare_board board;
	pthread_t thread = start_model(&board, size, (uint32_t)(ring_bytes / size), UINT64_MAX);
	uint64_t first, last, start, ns;

	sleep_ns(warm_up_ns());
	first = await_buffer(&board, 0);
	start = gpudx_now();
	sleep_ns(run_ns());
	last = await_buffer(&board, first);
	ns = gpudx_now() - start;
	stop_model(&board, thread);
	if (!is_counter(board.memory + (board.written - 1) % board.buffers * size,
			(board.written - 1) * (size / 8), size / 8))
		fail("the model alone wrote a wrong buffer");
	free(board.memory);
	return 8.0 * (double)((last - first) * size) / (double)ns;
}

struct stock_reader {
	struct bare_board board;
	uint8_t *halves, *on_gpu; /* one half is filled while the other is uploaded */
	struct fpga_tally *tally;
	uint64_t next;
	double rate;
};

/* What read() does, less the system call. */
static void read_half(struct stock_reader *r, uint8_t *to)
{
	const size_t bytes = STOCK_BATCH * STOCK_BUFFER;

	for (size_t at = 0; at < UPLOAD; at += bytes) {
		await_buffer(&r->board, r->next + STOCK_BATCH - 1);
		memcpy(to + at, r->board.memory + r->next % STOCK_BUFFERS * STOCK_BUFFER, bytes);
		r->next += STOCK_BATCH;
		STORE(r->board.allowed, r->next + STOCK_BUFFERS);
	}
}

static void read_for(struct stock_reader *r, uint64_t ns)
{
	uint64_t start = gpudx_now();

	do {
		uint64_t first = r->next * (STOCK_BUFFER / 8);
		uint8_t *half = r->halves + r->next * STOCK_BUFFER % (2 * UPLOAD);

		read_half(r, half);
		if (ON_GPU) {
			gpu_await_upload();
			gpu_upload_counter(r->on_gpu, half, first, UPLOAD / 8, r->tally);
		} else {
			r->tally->wrong |= !is_counter(half, first, UPLOAD / 8);
		}
	} while (gpudx_now() - start < ns);
	if (ON_GPU)
		gpu_await_upload();
}

static void *read_as_stock(void *reader)
{
	struct stock_reader *r = reader;
	uint64_t first, start;

	read_for(r, warm_up_ns());
	first = r->next;
	start = gpudx_now();
	read_for(r, run_ns());
	r->rate = 8.0 * (double)((r->next - first) * STOCK_BUFFER) / (double)(gpudx_now() - start);
	return NULL;
}

/* The model waits where a looping board would overrun, so this is the best loss-free rate. */
double fpga_stock_way(void)
{
	struct stock_reader r = { .halves = shared_alloc(2 * UPLOAD),
				  .tally = shared_alloc(sizeof(*r.tally)) };
	pthread_t model;

	if (ON_GPU)
		r.on_gpu = gpu_device_alloc(UPLOAD);
	model = start_model(&r.board, STOCK_BUFFER, STOCK_BUFFERS, STOCK_BUFFERS);
	thread_join(thread_start(1, read_as_stock, &r));
	stop_model(&r.board, model);
	if (r.tally->wrong)
		fail("the baseline got a wrong buffer");
	if (ON_GPU)
		gpu_device_free(r.on_gpu);
	shared_free(r.tally);
	shared_free(r.halves);
	free(r.board.memory);
	return r.rate;
}

double fpga_pcie_copy(void)
{
	uint64_t start = 0, bytes = 0, ns;
	void *from, *to;

	if (!ON_GPU)
		return __builtin_nan("");
	from = gpu_host_alloc(COPY);
	to = gpu_device_alloc(COPY);
	do {
		gpu_upload_counter(to, from, 0, COPY / 8, NULL);
		gpu_await_upload();
		bytes += start ? COPY : 0;
		start = start ? start : gpudx_now();
		ns = gpudx_now() - start;
	} while (!bytes || ns < run_ns() / 2);
	gpu_device_free(to);
	gpu_host_free(from);
	return 8.0 * (double)bytes / (double)ns;
}
