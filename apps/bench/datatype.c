/* datatype: non-contiguous layouts packed and unpacked. */
#include "datatype.h"

#define STANDARD(number, name)                                                                     \
	{                                                                                          \
		"datatype/" name, datatype_standard, &(const unsigned)                             \
		{                                                                                  \
			number                                                                     \
		}                                                                                  \
	}

static const struct bench_case cases[] = {
	{ "datatype/peers", datatype_peers, NULL },
	{ "datatype/rates", datatype_rates, NULL },
	STANDARD(1, "01-submatrix"),
	STANDARD(2, "02-triangle"),
	STANDARD(3, "03-transpose"),
	STANDARD(4, "04-halo-x"),
	STANDARD(5, "05-halo-y"),
	STANDARD(6, "06-halo-z"),
	STANDARD(7, "07-milc"),
	STANDARD(8, "08-wrf"),
	STANDARD(9, "09-lammps"),
	STANDARD(10, "10-specfem-oc"),
	STANDARD(11, "11-specfem-mt"),
	STANDARD(12, "12-nas-lu"),
	STANDARD(13, "13-nas-mg"),
	STANDARD(14, "14-fft"),
	STANDARD(15, "15-kv-cache"),
	STANDARD(16, "16-moe"),
	{ "datatype/means", datatype_means, NULL },
	{ "datatype/random", datatype_random, NULL },
	{ "datatype/small", datatype_small, NULL },
	{ "datatype/faces", datatype_faces, NULL },
	{ "datatype/pinned", datatype_pinned, NULL },
	{ "datatype/commit", datatype_commit, NULL },
};

const struct benchmark datatype_benchmark = {
	"datatype",
	"layouts packed and unpacked; against floors, PyTorch and cudaMemcpy2D",
	cases,
	ARRAY_SIZE(cases),
};
