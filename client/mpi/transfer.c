#include "client/mpi/transfer.h"

#include <limits.h>
#include <stdio.h>

int raise_error(MPI_Comm comm, int code, const char *cause)
{
	fprintf(stderr, "gpudx: %s\n", cause);
	PMPI_Comm_call_errhandler(comm, code);
	return code;
}

static int raise_errno(MPI_Comm comm, int r, const char *cause)
{
	if (r >= 0)
		return MPI_SUCCESS;
	return raise_error(comm, r == -ENOMEM ? MPI_ERR_NO_MEM : MPI_ERR_OTHER, cause);
}

/* If this fails, so does the call that follows, and that says why. */
static bool enter(const struct transfer *t)
{
	return cuda.cuCtxPushCurrent(t->context) == 0;
}

static void leave(const bool *entered)
{
	struct cuda_context *ours;

	if (*entered)
		cuda.cuCtxPopCurrent(&ours);
}

#define IN_CONTEXT(t) __attribute__((cleanup(leave), unused)) const bool entered = enter(t)

/* Spares types in host memory an import. MPI's true bounds can include members that are empty. */
static bool may_be_on_gpu(const void *data, MPI_Datatype type)
{
	MPI_Count lb = 0, span = 0;

	PMPI_Type_get_true_extent_x(type, &lb, &span);
	return memory_context((uintptr_t)data + lb) || (lb && memory_context((uintptr_t)data));
}

int transfer_open(struct transfer *t, const void *data, int count, MPI_Datatype type,
		  const void *packed, MPI_Comm comm)
{
	struct cuda_context *of_packed;
	struct gpudx_bounds bounds;
	struct error error;
	int64_t size;
	int r;

	*t = (struct transfer){ .data = (void *)data, .count = count, .type = type };
	/* Bad arguments are for MPI to report. */
	if (count <= 0 || !type || type == MPI_DATATYPE_NULL || !memory_has_cuda() ||
	    !gpudx_mpi_is_derived(type))
		return MPI_SUCCESS;
	of_packed = packed ? memory_context((uintptr_t)packed) : NULL;
	if (!of_packed && !may_be_on_gpu(data, type))
		return MPI_SUCCESS;

	r = cache_get(type, &t->cached, &error);
	if (r < 0)
		return raise_errno(comm, r, error.message);
	bounds = gpudx_type_bounds(t->cached->type);
	if (bounds.size == 0)
		return MPI_SUCCESS;
	if (__builtin_mul_overflow(bounds.size, count, &size))
		return raise_error(comm, MPI_ERR_COUNT, "a message's size does not fit in 63 bits");

	t->context = memory_context((uintptr_t)data + bounds.true_lb);
	if (!t->context !=
	    !memory_context((uintptr_t)data + bounds.true_lb + bounds.true_extent - 1)) {
		/* A struct with members in both kinds of memory. */
		t->context = NULL;
		return MPI_SUCCESS;
	}
	if (!t->context)
		t->context = of_packed;
	if (!t->context)
		return MPI_SUCCESS;
	t->size = (uint64_t)size;
	t->view = (struct gpudx_view){ t->cached->type, count, t->data, GPUDX_UNCHECKED, 0 };

	IN_CONTEXT(t);
	r = gpudx_type_commit(t->cached->type, GPUDX_MEMORY_GPU);
	return raise_errno(comm, r, gpudx_last_error());
}

/* For more bytes than an int can count. */
static int make_long_type(uint64_t size, MPI_Datatype *ret)
{
	const int blocks[] = { (int)(size / GiB), (int)(size % GiB) };
	const MPI_Aint at[] = { 0, (MPI_Aint)(size - size % GiB) };
	MPI_Datatype members[] = { MPI_PACKED, MPI_PACKED };
	int result = PMPI_Type_contiguous((int)GiB, MPI_PACKED, &members[0]);

	if (result != MPI_SUCCESS)
		return result;
	result = PMPI_Type_create_struct(2, blocks, at, members, ret);
	PMPI_Type_free(&members[0]);
	return result == MPI_SUCCESS ? PMPI_Type_commit(ret) : result;
}

int transfer_open_message(struct transfer *t, const void *data, int count, MPI_Datatype type,
			  int peer, MPI_Comm comm)
{
	struct error error;
	int r = transfer_open(t, data, peer == MPI_PROC_NULL ? 0 : count, type, NULL, comm);

	t->count = count;
	if (r != MPI_SUCCESS || !t->context)
		return r;

	IN_CONTEXT(t);
	r = buffer_take(t->context, t->size, &t->buffer, &error);
	if (r < 0)
		return raise_errno(comm, r, error.message);
	t->data = t->buffer->data;
	t->type = MPI_PACKED;
	t->count = t->size > INT_MAX ? 1 : (int)t->size;
	return t->size > INT_MAX ? make_long_type(t->size, &t->type) : MPI_SUCCESS;
}

void transfer_close(struct transfer *t)
{
	if (t->buffer && t->type != MPI_PACKED)
		PMPI_Type_free(&t->type);
	buffer_give(t->buffer);
	cache_put(t->cached);
	*t = (struct transfer){ 0 };
}

int transfer_pack(const struct transfer *t, void *packed, MPI_Comm comm)
{
	IN_CONTEXT(t);
	int r = gpudx_pack(&t->view, 0, packed, t->size, STREAM);

	return raise_errno(comm, r, gpudx_last_error());
}

int transfer_unpack(const struct transfer *t, const void *packed, uint64_t size, MPI_Comm comm)
{
	IN_CONTEXT(t);
	int r = gpudx_unpack(&t->view, 0, packed, size, STREAM);

	return raise_errno(comm, r, gpudx_last_error());
}

int transfer_deliver(const struct transfer *t, int result, const MPI_Status *status, MPI_Comm comm)
{
	MPI_Count size = 0;
	int cancelled = 0;

	if (!t->buffer || (result != MPI_SUCCESS && error_class(result) != MPI_ERR_TRUNCATE))
		return MPI_SUCCESS;
	PMPI_Test_cancelled(status, &cancelled);
	PMPI_Get_elements_x(status, MPI_BYTE, &size);
	if (cancelled || size <= 0)
		return MPI_SUCCESS;
	return transfer_unpack(t, t->data, MIN((uint64_t)size, t->size), comm);
}

int transfer_wait(const struct transfer *t, MPI_Comm comm)
{
	struct error error;

	if (!t->context)
		return MPI_SUCCESS;

	IN_CONTEXT(t);
	return raise_errno(comm, CUDA_CALL(&error, cuStreamSynchronize, STREAM), error.message);
}

int transfer_fill(const struct transfer *t, MPI_Comm comm)
{
	int result = t->buffer ? transfer_pack(t, t->data, comm) : MPI_SUCCESS;

	return result == MPI_SUCCESS ? transfer_wait(t, comm) : result;
}
