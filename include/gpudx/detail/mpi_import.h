/* The steps of gpudx_type_from_mpi(). */
#ifndef GPUDX_MPI_IMPORT_H
#define GPUDX_MPI_IMPORT_H

#include <errno.h>
#include <mpi.h>
#include <stdlib.h>

#include <gpudx/types.h>

/*
 * A type that is used twice is imported twice, as Open MPI gives a new handle each time. That can
 * double the work at every level, so an import may make only so many derived types, and so many
 * more for each entry of its longest struct.
 */
#define GPUDX_MPI_MAX_TYPES (1 << 19)
#define GPUDX_MPI_MAX_TYPES_AN_ENTRY 16

struct gpudx_mpi_tally {
	MPI_Count types, longest;
};

/* A constructor's arguments. */
struct gpudx_mpi_recipe {
	int combiner;
	int64_t *numbers; /* all of them, in the order of its parameters */
	MPI_Datatype *types;
	MPI_Count int_count, address_count, large_count, type_count;
};

/* Lets a compiler see that a failure stays one. */
static inline int gpudx_mpi_fail(int status, const char *message)
{
	gpudx_set_error(status, message);
	return status;
}

/* Returns whether the type is derived. */
static inline int gpudx_mpi_envelope(MPI_Datatype type, struct gpudx_mpi_recipe *r)
{
#if MPI_VERSION >= 4
	MPI_Type_get_envelope_c(type, &r->int_count, &r->address_count, &r->large_count,
				&r->type_count, &r->combiner);
#else
	int ints = 0, addresses = 0, types = 0;

	MPI_Type_get_envelope(type, &ints, &addresses, &types, &r->combiner);
	r->int_count = ints;
	r->address_count = addresses;
	r->large_count = 0;
	r->type_count = types;
#endif
	return r->combiner != MPI_COMBINER_NAMED && r->combiner != MPI_COMBINER_F90_REAL &&
	       r->combiner != MPI_COMBINER_F90_COMPLEX && r->combiner != MPI_COMBINER_F90_INTEGER;
}

static inline int gpudx_mpi_is_derived(MPI_Datatype type)
{
	struct gpudx_mpi_recipe recipe;

	return gpudx_mpi_envelope(type, &recipe);
}

/* The caller frees `numbers` and `types` even if this fails. */
static inline int gpudx_mpi_contents(MPI_Datatype type, struct gpudx_mpi_recipe *r)
{
	int *ints = (int *)calloc((size_t)r->int_count + 1, sizeof(int));
	MPI_Aint *addresses = (MPI_Aint *)calloc((size_t)r->address_count + 1, sizeof(MPI_Aint));
	MPI_Count *large = (MPI_Count *)calloc((size_t)r->large_count + 1, sizeof(MPI_Count));
	/* How many ints come before the large counts. */
	MPI_Count lead = r->combiner == MPI_COMBINER_DARRAY     ? 3
			 : r->combiner == MPI_COMBINER_SUBARRAY ? 1
								: 0;
	int result;

	r->numbers = (int64_t *)calloc(
		(size_t)(r->int_count + r->address_count + r->large_count) + 1, sizeof(int64_t));
	r->types = (MPI_Datatype *)calloc((size_t)r->type_count + 1, sizeof(MPI_Datatype));
	if (ints && addresses && large && r->numbers && r->types) {
#if MPI_VERSION >= 4
		result = MPI_Type_get_contents_c(type, r->int_count, r->address_count,
						 r->large_count, r->type_count, ints, addresses,
						 large, r->types);
#else
		result = MPI_Type_get_contents(type, (int)r->int_count, (int)r->address_count,
					       (int)r->type_count, ints, addresses, r->types);
#endif
		if (result != MPI_SUCCESS)
			result = gpudx_mpi_fail(-EINVAL, "MPI_Type_get_contents() failed");
		for (MPI_Count i = 0; i < r->int_count; i++)
			r->numbers[i < lead ? i : i + r->large_count] = ints[i];
		for (MPI_Count i = 0; i < r->large_count; i++)
			r->numbers[lead + i] = large[i];
		for (MPI_Count i = 0; i < r->address_count; i++)
			r->numbers[r->int_count + r->large_count + i] = addresses[i];
	} else {
		result = gpudx_mpi_fail(-ENOMEM, "out of memory");
	}
	free(ints);
	free(addresses);
	free(large);
	return result;
}

/* Only a pair such as MPI_SHORT_INT has a hole, which lies before its int. */
static inline int gpudx_mpi_predefined(MPI_Datatype type, struct gpudx_type **ret)
{
	const int64_t tail = sizeof(int);
	MPI_Count size = 0, lb = 0, span = 0;

	MPI_Type_size_x(type, &size);
	MPI_Type_get_true_extent_x(type, &lb, &span);
	if (size > tail && span > size) {
		const int64_t blocks[] = { size - tail, tail }, at[] = { 0, span - tail };

		return gpudx_type_hindexed(2, blocks, at, GPUDX_BYTE, ret);
	}
	return gpudx_type_contiguous(size, GPUDX_BYTE, ret);
}

static inline enum gpudx_order gpudx_mpi_order(int64_t order)
{
	return order == MPI_ORDER_C ? GPUDX_ORDER_C : GPUDX_ORDER_FORTRAN;
}

static inline int gpudx_mpi_darray(int64_t *n, struct gpudx_type *of, struct gpudx_type **ret)
{
	enum gpudx_distribution how[GPUDX_TYPE_MAX_AXES];
	int64_t axes = n[2], *gsizes = n + 3, *distribs = gsizes + axes, *dargs = distribs + axes;
	const int64_t *psizes = dargs + axes;

	if (axes > GPUDX_TYPE_MAX_AXES)
		return gpudx_mpi_fail(-E2BIG, "the darray has more than GPUDX_TYPE_MAX_AXES axes");
	for (int64_t i = 0; i < axes; i++) {
		how[i] = distribs[i] == MPI_DISTRIBUTE_BLOCK    ? GPUDX_DISTRIBUTE_BLOCK
			 : distribs[i] == MPI_DISTRIBUTE_CYCLIC ? GPUDX_DISTRIBUTE_CYCLIC
								: GPUDX_DISTRIBUTE_NONE;
		if (dargs[i] == MPI_DISTRIBUTE_DFLT_DARG || how[i] == GPUDX_DISTRIBUTE_NONE)
			dargs[i] = GPUDX_DEFAULT_DARG;
	}
	return gpudx_type_darray(n[0], n[1], (int)axes, gsizes, how, dargs, psizes,
				 gpudx_mpi_order(psizes[axes]), of, ret);
}

static inline int gpudx_mpi_construct(int combiner, int64_t *n, struct gpudx_type *const *of,
				      struct gpudx_type **ret)
{
	switch (combiner) {
	case MPI_COMBINER_DUP:
		return gpudx_type_dup(*of, ret);
	case MPI_COMBINER_CONTIGUOUS:
		return gpudx_type_contiguous(n[0], *of, ret);
	case MPI_COMBINER_VECTOR:
		return gpudx_type_vector(n[0], n[1], n[2], *of, ret);
	case MPI_COMBINER_HVECTOR:
		return gpudx_type_hvector(n[0], n[1], n[2], *of, ret);
	case MPI_COMBINER_INDEXED:
		return gpudx_type_indexed(n[0], n + 1, n + 1 + n[0], *of, ret);
	case MPI_COMBINER_HINDEXED:
		return gpudx_type_hindexed(n[0], n + 1, n + 1 + n[0], *of, ret);
	case MPI_COMBINER_INDEXED_BLOCK:
		return gpudx_type_indexed_block(n[0], n[1], n + 2, *of, ret);
	case MPI_COMBINER_HINDEXED_BLOCK:
		return gpudx_type_hindexed_block(n[0], n[1], n + 2, *of, ret);
	case MPI_COMBINER_STRUCT:
		return gpudx_type_struct(n[0], n + 1, n + 1 + n[0], of, ret);
	case MPI_COMBINER_SUBARRAY:
		return gpudx_type_subarray((int)n[0], n + 1, n + 1 + n[0], n + 1 + 2 * n[0],
					   gpudx_mpi_order(n[1 + 3 * n[0]]), *of, ret);
	case MPI_COMBINER_DARRAY:
		return gpudx_mpi_darray(n, *of, ret);
	case MPI_COMBINER_RESIZED:
		return gpudx_type_resized(*of, n[0], n[1], ret);
	default:
		return gpudx_mpi_fail(-EOPNOTSUPP, "the datatype has an unknown combiner");
	}
}

/* NOLINTBEGIN(misc-no-recursion): `depth` bounds it */

static inline int gpudx_mpi_import(MPI_Datatype type, int depth, struct gpudx_mpi_tally *tally,
				   struct gpudx_type **ret);

/* Frees the recipe's handles. A struct's neighbours of one type share one import. */
static inline int gpudx_mpi_derived(struct gpudx_mpi_recipe *r, int depth,
				    struct gpudx_mpi_tally *tally, struct gpudx_type **ret)
{
	struct gpudx_type **of = (struct gpudx_type **)calloc((size_t)r->type_count + 1,
							      sizeof(struct gpudx_type *));
	int result = of ? 0 : gpudx_mpi_fail(-ENOMEM, "out of memory");

	if (r->type_count > tally->longest)
		tally->longest = r->type_count;
	if (++tally->types > GPUDX_MPI_MAX_TYPES + GPUDX_MPI_MAX_TYPES_AN_ENTRY * tally->longest)
		result = gpudx_mpi_fail(-E2BIG, "the datatype is made of too many others");
	for (MPI_Count i = 0; result == 0 && i < r->type_count; i++) {
		if (i > 0 && r->types[i] == r->types[i - 1])
			of[i] = of[i - 1];
		else
			result = gpudx_mpi_import(r->types[i], depth + 1, tally, &of[i]);
	}
	if (result == 0)
		result = gpudx_mpi_construct(r->combiner, r->numbers, of, ret);

	for (MPI_Count i = r->type_count - 1; i >= 0; i--) {
		if (of && (i == 0 || r->types[i] != r->types[i - 1]))
			gpudx_type_free(of[i]);
		if (gpudx_mpi_is_derived(r->types[i]))
			MPI_Type_free(&r->types[i]);
	}
	free(of);
	return result;
}

static inline int gpudx_mpi_import(MPI_Datatype type, int depth, struct gpudx_mpi_tally *tally,
				   struct gpudx_type **ret)
{
	struct gpudx_mpi_recipe recipe;
	struct gpudx_type *made = NULL;
	MPI_Count lb = 0, extent = 0;
	int result;

	if (depth > GPUDX_TYPE_MAX_DEPTH)
		return gpudx_mpi_fail(-E2BIG, "the datatype is deeper than GPUDX_TYPE_MAX_DEPTH");
	if (gpudx_mpi_envelope(type, &recipe)) {
		result = gpudx_mpi_contents(type, &recipe);
		if (result == 0)
			result = gpudx_mpi_derived(&recipe, depth, tally, &made);
		free(recipe.numbers);
		free(recipe.types);
	} else {
		result = gpudx_mpi_predefined(type, &made);
	}
	if (result < 0)
		return result;

	/* Libraries pad and inherit bounds each in their own way, so every level takes theirs. */
	MPI_Type_get_extent_x(type, &lb, &extent);
	if (gpudx_type_bounds(made).lb == lb && gpudx_type_bounds(made).extent == extent) {
		*ret = made;
		return 0;
	}
	result = gpudx_type_resized(made, lb, extent, ret);
	gpudx_type_free(made);
	return result;
}

/* NOLINTEND(misc-no-recursion) */

#endif
