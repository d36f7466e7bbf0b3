/* Each MPI type is imported once, and kept as an attribute of it. */
#pragma once

#include <stdatomic.h>

#include <gpudx/mpi.h>

#include "common/error.h"

/* Counted, because a program may free a type while a receive still needs it. */
struct cached_type {
	struct gpudx_type *type;
	atomic_uint users;
};

int cache_get(MPI_Datatype datatype, struct cached_type **ret, struct error *error);

/* Takes NULL. */
void cache_put(struct cached_type *cached);
