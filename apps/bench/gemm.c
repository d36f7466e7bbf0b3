#include "gemm.h"

#include <dlfcn.h>
#include <stdio.h>

#include "apps/matmul/client.h"
#include "apps/matmul/cublas.h"
#include "launch.h"

#define WORKSPACE (32 * MiB)

struct gemm {
	uint32_t side;
	size_t header, request, product; /* bytes */
	cudaStream_t stream;
	struct cublas *handle;
	void *in, *out, *workspace;
};

static int (*sgemm_strided_batched)(struct cublas *handle, int transpose_a, int transpose_b, int m,
				    int n, int k, const float *alpha, const float *a, int lda,
				    long long stride_a, const float *b, int ldb, long long stride_b,
				    const float *beta, float *c, int ldc, long long stride_c,
				    int count);

static void must_cublas(int result)
{
	if (result < 0)
		fail("%s", matmul_last_error());
}

/* The server's loader finds the library; one more function is taken from what it loaded. */
static void load_cublas(void)
{
	must_cublas(cublas_load());
	for (int major = 13; !sgemm_strided_batched && major >= 11; major--) {
		char name[32];
		void *library;

		snprintf(name, sizeof(name), "libcublas.so.%d", major);
		library = dlopen(name, RTLD_NOW | RTLD_NOLOAD);
		if (library)
			*(void **)&sgemm_strided_batched =
				dlsym(library, "cublasSgemmStridedBatched");
	}
	if (!sgemm_strided_batched)
		fail("cuBLAS has no cublasSgemmStridedBatched");
}

struct gemm *gemm_open(uint32_t side, size_t header, unsigned capacity)
{
	struct gemm *gemm = must_alloc(sizeof(*gemm));

	if (!sgemm_strided_batched)
		load_cublas();
	gemm->side = side;
	gemm->header = header;
	gemm->product = sizeof(float) * side * side;
	gemm->request = header + 2 * gemm->product;
	must_cuda(cudaStreamCreateWithFlags(&gemm->stream, cudaStreamNonBlocking),
		  "making a stream");
	must_cuda(cudaMalloc(&gemm->in, capacity * gemm->request), "cudaMalloc");
	must_cuda(cudaMalloc(&gemm->out, capacity * gemm->product), "cudaMalloc");
	must_cuda(cudaMalloc(&gemm->workspace, WORKSPACE), "cudaMalloc");
	must_cublas(cublas_open(gemm->stream, 0, gemm->workspace, WORKSPACE, &gemm->handle));
	return gemm;
}

void gemm_close(struct gemm *gemm)
{
	gemm_wait(gemm);
	cublas_close(gemm->handle);
	must_cuda(cudaFree(gemm->workspace), "cudaFree");
	must_cuda(cudaFree(gemm->in), "cudaFree");
	must_cuda(cudaFree(gemm->out), "cudaFree");
	must_cuda(cudaStreamDestroy(gemm->stream), "destroying a stream");
	free(gemm);
}

static void multiply(const struct gemm *gemm, unsigned count)
{
	const int n = (int)gemm->side;
	float *a = (float *)gemm->in + gemm->header / sizeof(float), *b = a + (size_t)n * n;
	long long stride = (long long)(gemm->request / sizeof(float));
	struct job job = { .a = a, .b = b, .c = gemm->out, .m = n, .k = n, .n = n };
	const float one = 1, zero = 0;

	/* cuBLAS goes by columns, to which each matrix looks transposed: so B comes first. */
	if (count == 1)
		must_cublas(cublas_multiply(gemm->handle, &job));
	else if (sgemm_strided_batched(gemm->handle, 0, 0, n, n, n, &one, b, n, stride, a, n,
				       stride, &zero, gemm->out, n, (long long)n * n, (int)count))
		fail("cublasSgemmStridedBatched failed");
}

void gemm_start(struct gemm *gemm, const void *requests, void *products, unsigned count)
{
	must_cuda(cudaMemcpyAsync(gemm->in, requests, count * gemm->request, cudaMemcpyHostToDevice,
				  gemm->stream),
		  "copying in");
	multiply(gemm, count);
	must_cuda(cudaMemcpyAsync(products, gemm->out, count * gemm->product,
				  cudaMemcpyDeviceToHost, gemm->stream),
		  "copying out");
}

bool gemm_done(const struct gemm *gemm)
{
	return gpu_stream_idle(gemm->stream);
}

void gemm_wait(const struct gemm *gemm)
{
	must_cuda(cudaStreamSynchronize(gemm->stream), "computing a product");
}
