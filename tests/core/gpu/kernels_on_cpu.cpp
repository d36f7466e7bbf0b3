/* The same kernels, for the model in tests/models/simt. */
#include "tests/models/simt/simt.h"

#include "tests/core/gpu/kernels.cu"

const char *run_kernel(const job *j)
{
	*j->ticket = 0;
	return simt_run(j->blocks, shape, [j] { kernels[j->scope](*j); });
}
