/*
 * What every benchmark uses. To add one, write a file that defines a `struct benchmark`, and name
 * it here, in main.c's list and in meson.build.
 *
 * Cases run in a child process that the parent times (runner.c), so a case that goes wrong just
 * calls fail(): the parent reports it and goes on with the next case.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <gpudx/detail/sync.h>
#include <gpudx/gpudx.h>

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define PRINTF_LIKE(string, first) __attribute__((format(printf, string, first)))

#define KiB (UINT64_C(1) << 10)
#define MiB (UINT64_C(1) << 20)
#define GiB (UINT64_C(1) << 30)

/* For words that another thread, or the GPU, also uses. */
#define LOAD(word) __atomic_load_n(&(word), __ATOMIC_ACQUIRE)
#define STORE(word, value) __atomic_store_n(&(word), value, __ATOMIC_RELEASE)

/* How long to wait for something that should take no time at all. */
#define PATIENCE (5 * GPUDX_SECOND)

#define MAX_REPEATS 99
#define MAX_CLIENTS 16

struct bench_case {
	const char *name; /* "BENCHMARK/CASE" */
	void (*run)(const void *arg);
	const void *arg;
};

struct benchmark {
	const char *name;
	const char *summary;
	const struct bench_case *cases;
	size_t count;
};

extern const struct benchmark udp_rx_benchmark, udp_tx_benchmark, echo_benchmark;
extern const struct benchmark matmul_benchmark, frames_benchmark, daemon_benchmark;
extern const struct benchmark datatype_benchmark;
extern const struct benchmark restart_benchmark, fairness_benchmark, mps_benchmark;
extern const struct benchmark rma_benchmark;
extern const struct benchmark mpi_benchmark;
extern const struct benchmark nic_benchmark;
extern const struct benchmark direct_benchmark;
extern const struct benchmark fpga_benchmark;

/* The command line. settings.c describes the knobs. */
extern struct settings {
	bool json;
	bool host;
	double seconds; /* of one timed run */
	const char *nic, *far_port, *device, *board;

	uint64_t repeats;
	uint64_t blocks;
	uint64_t threads;
	uint64_t claim;
	uint64_t ring;
	uint64_t slots;
	uint64_t window;
	uint64_t queues;
	uint64_t busy_poll;
	uint64_t clients;
	uint64_t serve_blocks;
	uint64_t max_side;
	uint64_t feed;
	uint64_t frame;
	uint64_t trials;
	uint64_t tenants;
	uint64_t shrink;
	uint64_t peers;
	uint64_t draw;
	uint64_t fragment;
	uint64_t buffers;
	uint64_t typed_window;
	uint64_t dedicated;
	uint64_t mtu;
	uint64_t wqe_blocks;
	uint64_t wqe_threads;
	uint64_t wqe_lanes;
	uint64_t wqe_ring;
	uint64_t wqe_defer;
	uint64_t wqe_remote;
	uint64_t fpga_buffer;
	uint64_t fpga_blocks;
	uint64_t fpga_threads;
} settings;

/* Without CUDA this is a constant, and the compiler drops the calls that it guards. */
#ifdef HAVE_CUDA
#define ON_GPU (!settings.host)
#else
#define ON_GPU false
#endif

/* Ends the current case, from any thread. */
void fail(const char *format, ...) PRINTF_LIKE(1, 2) __attribute__((noreturn));

/* Each returns `result`, unless it is a failure: of a system call, or of libgpudx. */
long must(long result, const char *what);
int must_gpudx(int result, const char *what);

/* Zeroed, and aligned to a page. */
void *must_alloc(size_t size);

static inline uint64_t run_ns(void)
{
	return (uint64_t)(settings.seconds * GPUDX_SECOND);
}

/* What a run does before its timed part is thrown away. */
static inline uint64_t warm_up_ns(void)
{
	return run_ns() / 5;
}

/* No wait in a kernel outlasts this. */
static inline uint64_t kernel_timeout_ns(void)
{
	return 2 * run_ns() + 2 * PATIENCE;
}
