#include "tests/direct/efa_model/product.h"

#include "tests/models/simt/simt.h"

#include <gpudx/detail/efa.cuh>

namespace efa = gpudx::detail::efa;

int product_post(gpudx_raw_queue *q, unsigned version, const gpudx_raw_request *requests,
		 unsigned count)
{
	auto post = version == 1 ? efa::post<1> : efa::post<2>;
	int status = 0;
	const char *trouble = simt_run(1, { 1, 1, 1 }, [&] {
		for (unsigned i = 0; i < count && status == 0; i++)
			status = post(q, &requests[i], 1, i + 1 < count, 0, nullptr);
	});

	return trouble ? -EDEADLK : status;
}

int product_drain(gpudx_raw_queue *q, unsigned version)
{
	auto drain = version == 1 ? efa::drain<1> : efa::drain<2>;
	int status = 0;
	const char *trouble = simt_run(1, { 1, 1, 1 }, [&] { status = drain(q, 0, nullptr); });

	return trouble ? -EDEADLK : status;
}
