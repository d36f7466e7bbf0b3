#include <gpudx/mpi.h>

#include "scaffold.h"

int main(void)
{
	MPI_Datatype mpi_face;

	MPI_Init(NULL, NULL);
	MPI_Type_vector(2, 3, 4, MPI_DOUBLE, &mpi_face);

#include "block.inc"

	expect(gpudx_type_bounds(face).size == 6 * sizeof(double));
	return MPI_Finalize();
}
