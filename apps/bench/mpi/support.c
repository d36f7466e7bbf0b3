/* What bench.h promises, for a program that MPI starts. */
#include <mpi.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../bench.h"

void fail(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vfprintf(stderr, format, args);
	va_end(args);
	fputc('\n', stderr);
	MPI_Abort(MPI_COMM_WORLD, 1);
	exit(1);
}

int must_gpudx(int result, const char *what)
{
	if (result < 0)
		fail("%s: %s", what, gpudx_last_error());
	return result;
}

void *must_alloc(size_t size)
{
	void *memory;

	if (posix_memalign(&memory, 4096, size) != 0)
		fail("there is no memory for %zu bytes", size);
	return memset(memory, 0, size);
}
