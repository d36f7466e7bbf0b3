/*
 * Imports an MPI_Datatype. It is all inline, so that it works with whichever MPI the program is
 * compiled for and libgpudx depends on none.
 */
#ifndef GPUDX_MPI_H
#define GPUDX_MPI_H

#include <gpudx/detail/mpi_import.h>

/*
 * Makes an uncommitted type with the same data, lower bound and extent. Either may be freed first.
 * Call it between MPI_Init() and MPI_Finalize(). Besides a constructor's errors, it gives -EINVAL
 * for MPI_DATATYPE_NULL, -E2BIG past a limit, -EOPNOTSUPP for an unknown combiner and -ENOMEM.
 */
static inline int gpudx_type_from_mpi(MPI_Datatype type, struct gpudx_type **ret)
{
	struct gpudx_mpi_tally tally = { 0, 0 };

	if (type == MPI_DATATYPE_NULL)
		return gpudx_mpi_fail(-EINVAL, "the datatype is MPI_DATATYPE_NULL");
	return gpudx_mpi_import(type, 0, &tally, ret);
}

#endif
