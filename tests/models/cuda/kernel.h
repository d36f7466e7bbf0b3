/* The kernels that are compiled into the model. */
#pragma once

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(hidden)

struct cuda_function {
	const char *name;
	size_t args_size;
	unsigned most_threads;
	/* Returns NULL, or what went wrong. */
	const char *(*run)(unsigned blocks, unsigned threads, const void *args);
	struct cuda_function *next;
};

void add_kernel(struct cuda_function *kernel);

/* Aborts unless the kernel runs to its end, touching only what a GPU could. */
void run_kernel(const struct cuda_function *kernel, unsigned blocks, unsigned threads,
		const void *args);

#pragma GCC visibility pop
#ifdef __cplusplus
}

#include "tests/models/simt/simt.h"

template <class Args, void (*kernel)(const Args &)>
const char *run_on_simt(unsigned blocks, unsigned threads, const void *args)
{
	return simt_run(
		blocks, { threads, 1, 1 }, [](const void *a) { kernel(*(const Args *)a); }, args);
}

template <class... Rest>
constexpr unsigned first_bound(unsigned threads, Rest...)
{
	return threads;
}

/* Takes the place of the one in common/kernel.cuh. */
#define GPUDX_KERNEL(name, args_type, ...)                                                         \
	static void name(const args_type &args);                                                   \
	__attribute__((constructor, no_sanitize_address)) static void add_##name()                 \
	{                                                                                          \
		static cuda_function entry = { #name, sizeof(args_type), first_bound(__VA_ARGS__), \
					       run_on_simt<args_type, name>, nullptr };            \
                                                                                                   \
		add_kernel(&entry);                                                                \
	}                                                                                          \
	static void name(const args_type &args)
#endif
