#include "cublas.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "fail.h"

static struct {
	int (*create)(struct cublas **ret);
	int (*destroy)(struct cublas *handle);
	int (*set_stream)(struct cublas *handle, cudaStream_t stream);
	int (*set_workspace)(struct cublas *handle, void *workspace, size_t bytes);
	int (*set_sm_count)(struct cublas *handle, int sms);
	int (*sgemm)(struct cublas *handle, int transpose_a, int transpose_b, int m, int n, int k,
		     const float *alpha, const float *a, int lda, const float *b, int ldb,
		     const float *beta, float *c, int ldc);
	const char *(*describe)(int status);
} api;

/* The default is full float32, but these can overrule it. */
void cublas_keep_float32(void)
{
	setenv("NVIDIA_TF32_OVERRIDE", "0", 1);
	setenv("CUBLAS_EMULATE_SINGLE_PRECISION", "0", 1);
}

static void *load_from(const char *folder, int major)
{
	char path[PATH_MAX];

	/* cuBLAS needs this one, and may not look beside itself. */
	snprintf(path, sizeof(path), "%slibcublasLt.so.%d", folder, major);
	if (!dlopen(path, RTLD_NOW))
		return NULL;
	snprintf(path, sizeof(path), "%slibcublas.so.%d", folder, major);
	return dlopen(path, RTLD_NOW);
}

/* The loader's own path first; then toolkits, and NVIDIA's Python packages. */
static void *find_library(int major)
{
	static const char *const places[] = {
		"/usr/local/cuda/lib*/",
		"/usr/local/cuda-*/lib*/",
		"/usr/local/lib/python3*/*-packages/nvidia/*/lib/",
		"/usr/lib/python3*/*-packages/nvidia/*/lib/",
		"/opt/*/lib/python3*/site-packages/nvidia/*/lib/",
	};
	void *library = load_from("", major);

	for (size_t i = 0; !library && i < sizeof(places) / sizeof(*places); i++) {
		glob_t found = { 0 };

		glob(places[i], 0, NULL, &found);
		for (size_t j = 0; !library && j < found.gl_pathc; j++)
			library = load_from(found.gl_pathv[j], major);
		globfree(&found);
	}
	return library;
}

int cublas_load(void)
{
	const struct {
		void *function;
		const char *name;
	} symbols[] = {
		{ &api.create, "cublasCreate_v2" },
		{ &api.destroy, "cublasDestroy_v2" },
		{ &api.set_stream, "cublasSetStream_v2" },
		{ &api.set_workspace, "cublasSetWorkspace_v2" },
		{ &api.set_sm_count, "cublasSetSmCountTarget" },
		{ &api.sgemm, "cublasSgemm_v2" },
		{ &api.describe, "cublasGetStatusString" },
	};
	void *library = find_library(CUDART_VERSION / 1000);

	for (int major = 13; !library && major >= 11; major--)
		library = find_library(major);
	if (!library)
		return matmul_fail(-ENOENT, "no libcublas.so.%d: add its folder to LD_LIBRARY_PATH",
				   CUDART_VERSION / 1000);

	for (size_t i = 0; i < sizeof(symbols) / sizeof(*symbols); i++) {
		*(void **)symbols[i].function = dlsym(library, symbols[i].name);
		if (!*(void **)symbols[i].function)
			return matmul_fail(-ENOENT, "cuBLAS is too old: it lacks %s",
					   symbols[i].name);
	}
	return 0;
}

static int check(int status, const char *what)
{
	return status ? matmul_fail(-EIO, "cuBLAS cannot %s: %s", what, api.describe(status)) : 0;
}

int cublas_open(cudaStream_t stream, int sms, void *workspace, size_t workspace_bytes,
		struct cublas **ret)
{
	struct cublas *handle;
	int r = check(api.create(&handle), "start");

	if (r < 0)
		return r;
	/* In this order: setting the stream resets the workspace. */
	r = check(api.set_stream(handle, stream), "take a stream");
	if (r == 0)
		r = check(api.set_workspace(handle, workspace, workspace_bytes),
			  "take a workspace");
	if (r == 0)
		r = check(api.set_sm_count(handle, sms), "take an SM count");
	if (r < 0)
		cublas_close(handle);
	else
		*ret = handle;
	return r;
}

void cublas_close(struct cublas *handle)
{
	if (handle)
		api.destroy(handle);
}

/* cuBLAS goes by columns, to which each matrix looks transposed: so it is asked for B x A. */
int cublas_multiply(struct cublas *handle, const struct job *job)
{
	const float one = 1, zero = 0;
	int m = (int)job->m, k = (int)job->k, n = (int)job->n;

	return check(api.sgemm(handle, 0, 0, n, m, k, &one, job->b, n, job->a, k, &zero, job->c, n),
		     "multiply");
}
