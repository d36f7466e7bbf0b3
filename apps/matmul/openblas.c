#include "openblas.h"

#include <dlfcn.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

enum {
	ROW_MAJOR = 101,
	NO_TRANSPOSE = 111,
};

static void (*sgemm)(int order, int transpose_a, int transpose_b, int m, int n, int k, float alpha,
		     const float *a, int lda, const float *b, int ldb, float beta, float *c,
		     int ldc);

/* Its threads wait for the slowest, so none may share a CPU with the receiver or a worker. */
static void leave_cpus_free(void *library)
{
	void (*set_threads)(int count);
	cpu_set_t cpus;

	*(void **)&set_threads = dlsym(library, "openblas_set_num_threads");
	if (set_threads && !getenv("OPENBLAS_NUM_THREADS") &&
	    sched_getaffinity(0, sizeof(cpus), &cpus) == 0)
		set_threads((CPU_COUNT(&cpus) + 1) / 2);
}

bool openblas_load(void)
{
	void *library = dlopen("libopenblas.so.0", RTLD_NOW);

	if (!library)
		return false;
	leave_cpus_free(library);
	*(void **)&sgemm = dlsym(library, "cblas_sgemm");
	return sgemm;
}

static void add_row(float *restrict to, const float *restrict from, float factor, size_t n)
{
	size_t i = 0;

	/* A fixed count is vectorised even at -O2. */
	for (; i + 8 <= n; i += 8)
		for (size_t j = 0; j < 8; j++)
			to[i + j] += factor * from[i + j];
	for (; i < n; i++)
		to[i] += factor * from[i];
}

void openblas_multiply(const float *a, const float *b, float *c, uint32_t m, uint32_t k, uint32_t n)
{
	if (sgemm) {
		sgemm(ROW_MAJOR, NO_TRANSPOSE, NO_TRANSPOSE, (int)m, (int)n, (int)k, 1, a, (int)k,
		      b, (int)n, 0, c, (int)n);
		return;
	}
	memset(c, 0, sizeof(float) * m * n);
	for (size_t row = 0; row < m; row++)
		for (size_t j = 0; j < k; j++)
			add_row(c + row * n, b + j * n, a[row * k + j], n);
}
