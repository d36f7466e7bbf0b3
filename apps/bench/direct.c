/* direct: kernels that write a NIC's own send queues. */
#include "direct.h"

#include "report.h"

struct shape {
	enum direct_nic nic;
	unsigned queues; /* 0 for one thread on one queue */
	double target;
};

static void run(const void *arg)
{
	const struct shape *shape = arg;

	if (!ON_GPU)
		report_skipped("it needs a GPU");
	else if (shape->queues)
		direct_rate(shape->nic, shape->queues, shape->target);
	else
		direct_single(shape->nic);
}

static const struct bench_case cases[] = {
	{ "direct/mlx5-128", run, &(const struct shape){ DIRECT_MLX5, 128, 200 } },
	{ "direct/mlx5-shared", run, &(const struct shape){ DIRECT_MLX5, 1, 30 } },
	{ "direct/mlx5-single", run, &(const struct shape){ DIRECT_MLX5, 0, 0 } },
	{ "direct/efa-128", run, &(const struct shape){ DIRECT_EFA, 128, 200 } },
	{ "direct/efa-shared", run, &(const struct shape){ DIRECT_EFA, 1, 30 } },
	{ "direct/efa-single", run, &(const struct shape){ DIRECT_EFA, 0, 0 } },
	{ "direct/device", direct_device, NULL },
};

const struct benchmark direct_benchmark = {
	"direct",
	"kernels post WQEs, with no NIC; against lock-and-ring and bare stores",
	cases,
	ARRAY_SIZE(cases),
};
