/* Every CUDA block of the manual that is not an excerpt, so that one nvcc compiles them all. */
#include <gpudx/rma.cuh>
#include <gpudx/types.cuh>

__global__ void send_face(gpudx_rma_descriptor q, gpudx_layout face, void *outbox,
			  gpudx_place my_outbox, gpudx_place my_signal, gpudx_place their_inbox,
			  gpudx_place their_signal, uint64_t step, int *ret)
{
	using gpudx::block;

#include "README.inc"

	*ret = status;
}

#include "types.inc"
