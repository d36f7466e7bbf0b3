/* rma: posting from kernels, and put with signal within a host and between two. */
#include "rma.h"

#include "report.h"
#include "rma_typed_cutouts.h"

static void run_descriptors(const void *blocks)
{
	if (ON_GPU)
		rma_descriptors(*(const unsigned *)blocks);
	else
		report_skipped("it needs a GPU");
}

static const struct bench_case cases[] = {
	{ "rma/descriptors-1", run_descriptors, &(const unsigned){ 1 } },
	{ "rma/descriptors-16", run_descriptors, &(const unsigned){ 16 } },
	{ "rma/descriptors-128", run_descriptors, &(const unsigned){ 128 } },
	{ "rma/round-trip", rma_round_trip, NULL },
	{ "rma/local", rma_local_put, NULL },
	{ "rma/fabric-host", rma_fabric_speed, &(const bool){ false } },
	{ "rma/fabric-gpu", rma_fabric_speed, &(const bool){ true } },
	{ "rma/typed-sub-matrix", rma_typed, &(const enum cutout_kind){ CUTOUT_SUB_MATRIX } },
	{ "rma/typed-triangle", rma_typed, &(const enum cutout_kind){ CUTOUT_TRIANGLE } },
	{ "rma/typed-faces", rma_typed, &(const enum cutout_kind){ CUTOUT_FACES } },
	{ "rma/peers", rma_fabric_peers, NULL },
};

const struct benchmark rma_benchmark = {
	"rma",
	"put, get and signal; against an unchecked FIFO, plain copies and bare libfabric",
	cases,
	ARRAY_SIZE(cases),
};
