#include <gpudx/types.cuh>

#include "common/kernel.cuh"
#include "tests/datatype/calls.h"

template <class Scope>
static __device__ void move_piece(const calls_args &args)
{
	uint64_t at = (blockIdx.x * blockDim.x + threadIdx.x) / Scope::size() * args.piece;
	uint64_t size = at < args.layout.size ? min(args.piece, args.layout.size - at) : 0;

	if (size && args.unpacks)
		gpudx::unpack<Scope>(args.layout, at, args.packed + at, size);
	else if (size)
		gpudx::pack<Scope>(args.layout, at, args.packed + at, size);
}

GPUDX_KERNEL(test_calls, calls_args, 256)
{
	if (args.scope == BY_THREAD)
		move_piece<gpudx::thread>(args);
	else if (args.scope == BY_WARP)
		move_piece<gpudx::warp>(args);
	else
		move_piece<gpudx::block>(args);
}
