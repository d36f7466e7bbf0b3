#include <cufft.h>
#include <err.h>

#include "spectra.h"

#define BATCH 256

static __global__ void window(samples s, float2 *blocks)
{
	size_t at = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
	const float *sample = s.data + at * s.stride;
	float hann = 0.5F - 0.5F * cospif(2.0F * (float)(at % s.length) / (float)s.length);

	blocks[at] = make_float2(hann * sample[0], s.is_complex ? hann * sample[1] : 0);
}

static __global__ void add_power(samples s, const float2 *spectra, int count, float *row)
{
	unsigned column = blockIdx.x * blockDim.x + threadIdx.x;
	const float2 *z = spectra + (s.is_complex ? column ^ COLUMNS / 2 : column);
	float sum = 0;

	for (; count--; z += s.length)
		sum += z->x * z->x + z->y * z->y;
	row[column] += sum;
}

#define CHECK(call) check(call, #call)

static void check(int status, const char *call)
{
	if (status)
		errx(1, "error %d from %s", status, call);
}

void add_spectra_on_gpu(samples s, int count, float row[COLUMNS])
{
	static float2 *blocks, *spectra;
	static float *sums;
	static cufftHandle plan;

	if (!blocks) {
		CHECK(cudaMalloc(&blocks, sizeof(float2) * BATCH * s.length));
		CHECK(cudaMalloc(&spectra, sizeof(float2) * BATCH * s.length));
		CHECK(cudaMalloc(&sums, sizeof(float) * COLUMNS));
		CHECK(cufftPlan1d(&plan, s.length, CUFFT_C2C, BATCH));
	}
	CHECK(cudaMemcpy(sums, row, sizeof(float) * COLUMNS, cudaMemcpyHostToDevice));
	for (; count > 0; count -= BATCH, s.data += s.stride * BATCH * s.length) {
		int n = count < BATCH ? count : BATCH;

		window<<<n * s.length / 256, 256>>>(s, blocks);
		CHECK(cufftExecC2C(plan, blocks, spectra, CUFFT_FORWARD));
		add_power<<<COLUMNS / 64, 64>>>(s, spectra, n, sums);
		CHECK(cudaGetLastError());
	}
	/* This waits for the kernels, so the caller may release the frame. */
	CHECK(cudaMemcpy(row, sums, sizeof(float) * COLUMNS, cudaMemcpyDeviceToHost));
}
