/* Seeded random MPI types. They keep clear of the shapes that either library gets wrong. */
#pragma once

#include <mpi.h>
#include <stddef.h>
#include <stdint.h>

/* `count` items of a committed type, and a buffer that holds them with room on each side. */
struct drawn {
	MPI_Datatype type;
	int count;
	int size; /* packed, and not 0 */
	size_t room, origin;
};

struct drawn draw_type(uint64_t seed);

/* Takes a type, and commits it. */
struct drawn drawn_of(MPI_Datatype type, int count);

/* Bytes that depend on the seed and their place. The caller frees them. */
char *draw_bytes(uint64_t seed, size_t size);
