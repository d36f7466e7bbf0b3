/*
 * Usage: halo SIDE WAY...
 *
 * An ordinary MPI program, which knows nothing of gpudx. Two ranks each hold a cube of doubles on
 * the GPU, and swap all six faces as subarray types. It prints the microseconds of each exchange,
 * from the data being on one GPU until it is on the other, in these ways:
 *
 *	device    MPI gets the GPU's pointer: this needs the preload, or a CUDA-aware MPI
 *	managed   the same on managed memory, which is then prefetched to the GPU
 *	whole     the cube is copied to pinned memory and back
 *	faces     cudaMemcpy3D() packs each face into pinned memory, and MPI gets plain bytes
 *	faces2    the same by way of a buffer on the GPU, which suits narrow rows
 *	floor     MPI swaps as many bytes of pinned memory, and the GPU does nothing
 */
#include <dlfcn.h>
#include <jansson.h>
#include <mpi.h>
#include <stdio.h>
#include <string.h>

#include "common/cuda.h"

#define RADIUS 3
#define FACES 6
#define WARM_UPS 2
#define MIN_RUNS 3
#define MAX_RUNS 51
#define SECONDS_A_WAY 1.0

#define CHECK(call) check(call, #call)

/* CUDA_MEMCPY3D and two constants: like libgpudx, this builds without a toolkit. */
enum {
	MEMORY_UNIFIED = 4,
	ATTACH_GLOBAL = 1
};

struct copy_side {
	size_t x, y, z, level;
	int memory;
	void *host;
	uint64_t address;
	void *array, *reserved;
	size_t pitch, height;
};

struct copy_3d {
	struct copy_side from, to;
	size_t row, rows, planes;
};

struct box {
	int start[3], size[3];
	MPI_Datatype type;
};

static struct {
	int rank, side, width;
	size_t bytes, face_bytes;
	struct box out[FACES], in[FACES];
	uint64_t field, scratch;
	double *host;
	char *packed; /* the faces that go out, then those that come in */
} cube;

static _Noreturn void die(const char *why)
{
	fprintf(stderr, "halo: %s\n", why);
	MPI_Abort(MPI_COMM_WORLD, 1);
	exit(1);
}

static void check(int result, const char *call)
{
	struct error error;

	if (cuda_check(result, call, &error) < 0)
		die(error.message);
}

/* For what only the baselines need. */
static void *driver_function(const char *name)
{
	return dlsym(dlopen("libcuda.so.1", RTLD_LAZY), name);
}

static struct box make_box(int axis, int start)
{
	const int sizes[] = { cube.width, cube.width, cube.width };
	struct box box = { { RADIUS, RADIUS, RADIUS }, { cube.side, cube.side, cube.side }, 0 };

	box.start[axis] = start;
	box.size[axis] = RADIUS;
	MPI_Type_create_subarray(3, sizes, box.size, box.start, MPI_ORDER_C, MPI_DOUBLE, &box.type);
	MPI_Type_commit(&box.type);
	return box;
}

static void swap_types(void *field)
{
	MPI_Request requests[2 * FACES];
	MPI_Status statuses[2 * FACES];

	for (int i = 0; i < FACES; i++)
		MPI_Irecv(field, 1, cube.in[i].type, !cube.rank, i, MPI_COMM_WORLD, &requests[i]);
	for (int i = 0; i < FACES; i++)
		MPI_Isend(field, 1, cube.out[i].type, !cube.rank, i, MPI_COMM_WORLD,
			  &requests[FACES + i]);
	MPI_Waitall(2 * FACES, requests, statuses);
}

static void swap_device(void)
{
	swap_types((void *)cube.field);
}

static void swap_managed(void)
{
	static int (*prefetch)(uint64_t, size_t, int, void *);

	if (!prefetch)
		*(void **)&prefetch = driver_function("cuMemPrefetchAsync");
	swap_device();
	CHECK(prefetch(cube.field, cube.bytes, 0, NULL));
	CHECK(cuda.cuStreamSynchronize(NULL));
}

static void download(void *to, uint64_t from, size_t size)
{
	CHECK(cuda.cuMemcpyDtoHAsync(to, from, size, NULL));
	CHECK(cuda.cuStreamSynchronize(NULL));
}

static void upload_cube(void)
{
	CHECK(cuda.cuMemcpyHtoDAsync(cube.field, cube.host, cube.bytes, NULL));
	CHECK(cuda.cuStreamSynchronize(NULL));
}

static void swap_whole(void)
{
	download(cube.host, cube.field, cube.bytes);
	swap_types(cube.host);
	upload_cube();
}

static void copy_box(const struct box *box, uint64_t packed, bool packs)
{
	static int (*copy)(const struct copy_3d *, void *);
	size_t row = box->size[2] * sizeof(double), pitch = cube.width * sizeof(double);
	struct copy_side in_cube = {
		.x = box->start[2] * sizeof(double),
		.y = box->start[1],
		.z = box->start[0],
		.memory = MEMORY_UNIFIED,
		.address = cube.field,
		.pitch = pitch,
		.height = cube.width,
	};
	struct copy_side in_a_row = {
		.memory = MEMORY_UNIFIED, .address = packed, .pitch = row, .height = box->size[1]
	};
	struct copy_3d how = { packs ? in_cube : in_a_row, packs ? in_a_row : in_cube, row,
			       box->size[1], box->size[0] };

	if (!copy)
		*(void **)&copy = driver_function("cuMemcpy3DAsync_v2");
	CHECK(copy(&how, NULL));
}

static void pack_face(int i, char *to, bool by_scratch)
{
	copy_box(&cube.out[i], by_scratch ? cube.scratch : (uintptr_t)to, true);
	if (by_scratch)
		CHECK(cuda.cuMemcpyDtoHAsync(to, cube.scratch, cube.face_bytes, NULL));
	CHECK(cuda.cuStreamSynchronize(NULL));
}

static void unpack_face(int i, const char *from, bool by_scratch)
{
	if (by_scratch)
		CHECK(cuda.cuMemcpyHtoDAsync(cube.scratch, from, cube.face_bytes, NULL));
	copy_box(&cube.in[i], by_scratch ? cube.scratch : (uintptr_t)from, false);
}

static void swap_bytes(bool copies, bool by_scratch)
{
	char *out = cube.packed, *in = out + FACES * cube.face_bytes;
	MPI_Request requests[2 * FACES];
	MPI_Status statuses[2 * FACES];
	int size = (int)cube.face_bytes;

	for (int i = 0; i < FACES; i++)
		MPI_Irecv(in + i * cube.face_bytes, size, MPI_BYTE, !cube.rank, i, MPI_COMM_WORLD,
			  &requests[i]);
	for (int i = 0; i < FACES; i++) {
		if (copies)
			pack_face(i, out + i * cube.face_bytes, by_scratch);
		MPI_Isend(out + i * cube.face_bytes, size, MPI_BYTE, !cube.rank, i, MPI_COMM_WORLD,
			  &requests[FACES + i]);
	}
	MPI_Waitall(2 * FACES, requests, statuses);
	for (int i = 0; copies && i < FACES; i++)
		unpack_face(i, in + i * cube.face_bytes, by_scratch);
	if (copies)
		CHECK(cuda.cuStreamSynchronize(NULL));
}

static void swap_faces(void)
{
	swap_bytes(true, false);
}

static void swap_faces2(void)
{
	swap_bytes(true, true);
}

static void swap_floor(void)
{
	swap_bytes(false, false);
}

/* Edges and corners belong to no face, and stay at -1. */
static double value_at(int z, int y, int x, bool is_swapped)
{
	int at[] = { z - RADIUS, y - RADIUS, x - RADIUS }, outside = 0;
	double value = 0;

	for (int axis = 0; axis < 3; axis++) {
		int wrap = at[axis] < 0 ? cube.side : at[axis] >= cube.side ? -cube.side : 0;

		outside += wrap != 0;
		value = value * cube.side + at[axis] + wrap;
	}
	return outside > is_swapped ? -1 : 2 * value + (cube.rank ^ outside);
}

/* Fills the host's copy as it is at first, or compares it with what an exchange must leave. */
static void sweep(bool checks)
{
	double *cell = cube.host;

	for (int z = 0; z < cube.width; z++)
		for (int y = 0; y < cube.width; y++)
			for (int x = 0; x < cube.width; x++, cell++)
				if (!checks)
					*cell = value_at(z, y, x, false);
				else if (*cell != value_at(z, y, x, true))
					die("a cell is wrong after the exchange");
}

/* Each run counts as its slower rank. */
static json_t *time_runs(void (*swap)(void))
{
	json_t *runs = json_array();
	double spent = 0;

	for (int i = -WARM_UPS; i < MIN_RUNS || (i < MAX_RUNS && spent < SECONDS_A_WAY); i++) {
		double seconds;

		MPI_Barrier(MPI_COMM_WORLD);
		seconds = MPI_Wtime();
		swap();
		seconds = MPI_Wtime() - seconds;
		MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
		spent += seconds;
		if (i >= 0)
			json_array_append_new(runs,
					      json_real((double)(int64_t)(seconds * 1e9) / 1e3));
	}
	return runs;
}

static const struct way {
	const char *name;
	void (*swap)(void);
	const char *needs;
} ways[] = {
	{ "device", swap_device, NULL },
	{ "managed", swap_managed, "cuMemPrefetchAsync" },
	{ "whole", swap_whole, NULL },
	{ "faces", swap_faces, "cuMemcpy3DAsync_v2" },
	{ "faces2", swap_faces2, "cuMemcpy3DAsync_v2" },
	{ "floor", swap_floor, NULL },
};

static json_t *run_way(const char *name)
{
	int (*allocate_managed)(uint64_t *, size_t, unsigned);
	const struct way *way = ways;
	json_t *runs;

	while (strcmp(way->name, name) != 0)
		if (++way == ways + ARRAY_SIZE(ways))
			die("there is no such way");
	if (way->needs && !driver_function(way->needs))
		return json_array();
	if (way->swap == swap_floor)
		return time_runs(swap_floor);

	*(void **)&allocate_managed = driver_function("cuMemAllocManaged");
	if (way->swap == swap_managed)
		CHECK(allocate_managed(&cube.field, cube.bytes, ATTACH_GLOBAL));
	else
		CHECK(cuda.cuMemAlloc(&cube.field, cube.bytes));
	sweep(false);
	upload_cube();
	runs = time_runs(way->swap);
	memset(cube.host, 0, cube.bytes);
	download(cube.host, cube.field, cube.bytes);
	sweep(true);
	CHECK(cuda.cuMemFree(cube.field));
	return runs;
}

static json_t *run_ways(char **names)
{
	json_t *answer = json_object();
	struct cuda_context *context;
	int device;

	CHECK(cuda.cuDeviceGet(&device, 0));
	CHECK(cuda.cuDevicePrimaryCtxRetain(&context, device));
	CHECK(cuda.cuCtxPushCurrent(context));
	cube.width = cube.side + 2 * RADIUS;
	cube.bytes = sizeof(double) * cube.width * cube.width * cube.width;
	cube.face_bytes = sizeof(double) * cube.side * cube.side * RADIUS;
	CHECK(cuda.cuMemHostAlloc((void **)&cube.host, cube.bytes, 0));
	CHECK(cuda.cuMemHostAlloc((void **)&cube.packed, cube.face_bytes * FACES * 2, 0));
	CHECK(cuda.cuMemAlloc(&cube.scratch, cube.face_bytes));
	for (int i = 0; i < FACES; i++) {
		cube.out[i] = make_box(i / 2, i % 2 ? cube.side : RADIUS);
		cube.in[i] = make_box(i / 2, i % 2 ? 0 : cube.side + RADIUS);
	}

	for (; *names; names++)
		json_object_set_new(answer, *names, run_way(*names));

	for (int i = 0; i < FACES; i++) {
		MPI_Type_free(&cube.out[i].type);
		MPI_Type_free(&cube.in[i].type);
	}
	CHECK(cuda.cuMemFree(cube.scratch));
	CHECK(cuda.cuMemFreeHost(cube.packed));
	CHECK(cuda.cuMemFreeHost(cube.host));
	return answer;
}

int main(int argc, char **argv)
{
	struct error error;
	json_t *answer;
	int ranks;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &cube.rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	cube.side = argc > 2 ? (int)strtol(argv[1], NULL, 10) : 0;
	if (ranks != 2 || cube.side < RADIUS || cube.side > 1024)
		die("it takes 2 ranks, a side from 3 to 1024, and the ways to time");

	answer = cuda_load(&error) < 0 ? json_pack("{ss}", "skipped", error.message)
				       : run_ways(argv + 2);
	if (cube.rank == 0) {
		json_dumpf(answer, stdout, JSON_REAL_PRECISION(9));
		putchar('\n');
	}
	json_decref(answer);
	return MPI_Finalize();
}
