/* Finding kernels by name, and watching what they touch. */
#include <elf.h>

#include "tests/models/cuda/kernel.h"
#include "tests/models/cuda/objects.h"

#define NOT_FOUND 500

/* This library in memory, which holds the kernels' constants, shared memory and stacks. */
extern const Elf64_Ehdr own_image __asm__("__ehdr_start") __attribute__((visibility("hidden")));
static size_t own_size;

static struct cuda_function *kernels;
static const struct cuda_function *running;
static struct object recent[4];
static unsigned oldest;

__attribute__((constructor)) static void measure_own_image(void)
{
	const Elf64_Phdr *segments =
		(const Elf64_Phdr *)((uintptr_t)&own_image + own_image.e_phoff);

	for (unsigned i = 0; i < own_image.e_phnum; i++)
		own_size = MAX(own_size, segments[i].p_vaddr + segments[i].p_memsz);
}

void add_kernel(struct cuda_function *kernel)
{
	kernel->next = kernels;
	kernels = kernel;
}

/* Every image has all kernels, even the empty one of a build without nvcc. */
int cuModuleLoadData(struct cuda_module **module, const void *image)
{
	ENTER_FALLIBLE;
	REQUIRE(depth && image);
	*module = (struct cuda_module *)&kernels;
	return 0;
}

int cuModuleGetFunction(struct cuda_function **function, struct cuda_module *module,
			const char *name)
{
	ENTER;
	REQUIRE(module == (struct cuda_module *)&kernels);
	for (struct cuda_function *k = kernels; k; k = k->next) {
		if (strcmp(k->name, name) == 0) {
			*function = k;
			return 0;
		}
	}
	return NOT_FOUND;
}

void run_kernel(const struct cuda_function *kernel, unsigned blocks, unsigned threads,
		const void *args)
{
	static _Alignas(64) char constant_bank[4096];
	const char *trouble;

	REQUIRE(kernel->args_size <= sizeof(constant_bank));
	memcpy(constant_bank, args, kernel->args_size);
	memset(recent, 0, sizeof(recent));
	running = kernel;
	trouble = kernel->run(blocks, threads, constant_bank);
	if (trouble) {
		fprintf(stderr, "CUDA model: in %s, %s\n", kernel->name, trouble);
		abort();
	}
}

__attribute__((no_sanitize("address", "thread"))) static inline void
check(uintptr_t address, size_t size, const char *verb)
{
	const struct object *o;

	if (address - (uintptr_t)&own_image < own_size)
		return;
	for (o = recent; o < recent + ARRAY_SIZE(recent); o++)
		if (holds(o, address, size))
			return;
	o = find_for_gpu(address, size);
	if (!o) {
		fprintf(stderr, "CUDA model: %s %s %zu bytes at %#zx, which a GPU cannot reach\n",
			running->name, verb, size, address);
		abort();
	}
	recent[oldest++ % ARRAY_SIZE(recent)] = *o;
}

/* Kernels are compiled with -fsanitize=kernel-address, so they call these before each access. */
#define HOOK(name, symbol, parameters, ...)                                                        \
	__attribute__((visibility("hidden"))) void name parameters __asm__(symbol);                \
	void name parameters                                                                       \
	{                                                                                          \
		__VA_ARGS__;                                                                       \
	}
#define HOOKS(n, parameters, size)                                                                 \
	HOOK(load##n, "__asan_load" #n "_noabort", parameters, check(address, size, "reads"))      \
	HOOK(store##n, "__asan_store" #n "_noabort", parameters, check(address, size, "writes"))

HOOKS(1, (uintptr_t address), 1)
HOOKS(2, (uintptr_t address), 2)
HOOKS(4, (uintptr_t address), 4)
HOOKS(8, (uintptr_t address), 8)
HOOKS(16, (uintptr_t address), 16)
HOOKS(N, (uintptr_t address, size_t size), size)
HOOK(no_return, "__asan_handle_no_return", (void), (void)0)
