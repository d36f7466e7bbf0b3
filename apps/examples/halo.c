/*
 * A 3-D halo exchange. Each rank owns a cube of a periodic field, on its GPU if it has one. In each
 * step it swaps faces, edges and corners with its 26 neighbours, and a wind moves the field by one
 * cell. MPI only swaps addresses and keys, and gathers the result to compare it with a serial run.
 *
 *	mpicc halo.c -lgpudx -o halo && mpirun -n 8 ./halo [SIDE [STEPS]]
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <gpudx/typed.h>

#define NEIGHBOURS 26

static int rank, ranks, grid[3], side;
static MPI_Comm world;

static void must(int result)
{
	if (result >= 0)
		return;
	fprintf(stderr, "halo: rank %d: %s\n", rank, gpudx_last_error());
	MPI_Abort(MPI_COMM_WORLD, 1);
}

static void *allocate(size_t count, size_t size)
{
	void *memory = calloc(count, size);

	if (!memory) {
		perror("halo");
		MPI_Abort(MPI_COMM_WORLD, 1);
		exit(1);
	}
	return memory;
}

/* -1, 0 or 1 along each axis. Direction 25 - n is the opposite of n. */
static int along(int direction, int axis)
{
	int n = direction < 13 ? direction : direction + 1;

	return (axis == 0 ? n / 9 : axis == 1 ? n / 3 % 3 : n % 3) - 1;
}

static int wind(int step)
{
	return step * 7 % NEIGHBOURS;
}

static int neighbour(int direction)
{
	int at[3], other;

	MPI_Cart_coords(world, rank, 3, at);
	for (int axis = 0; axis < 3; axis++)
		at[axis] += along(direction, axis);
	MPI_Cart_rank(world, at, &other);
	return other;
}

/* Makes a peer of each rank that is a neighbour. */
static uint32_t *meet(struct gpudx_queue *q, struct gpudx_courier *courier)
{
	struct gpudx_blob *ours = allocate(ranks, sizeof(*ours));
	struct gpudx_blob *theirs = allocate(ranks, sizeof(*theirs));
	uint32_t *peers = allocate(ranks, sizeof(*peers));
	char *is_near = allocate(ranks, 1);

	for (int n = 0; n < NEIGHBOURS; n++)
		is_near[neighbour(n)] = 1;
	for (int r = 0; r < ranks; r++)
		if (is_near[r])
			must(gpudx_rma_offer(q, &peers[r], &ours[r]));
	MPI_Alltoall(ours, sizeof(*ours), MPI_BYTE, theirs, sizeof(*theirs), MPI_BYTE, world);
	for (int r = 0; r < ranks; r++) {
		if (is_near[r]) {
			must(gpudx_rma_connect(q, peers[r], &theirs[r]));
			must(gpudx_courier_offer(courier, peers[r], &ours[r]));
		}
	}
	MPI_Alltoall(ours, sizeof(*ours), MPI_BYTE, theirs, sizeof(*theirs), MPI_BYTE, world);
	for (int r = 0; r < ranks; r++)
		if (is_near[r])
			must(gpudx_courier_accept(courier, peers[r], &theirs[r]));
	free(ours);
	free(theirs);
	free(is_near);
	return peers;
}

enum part {
	BORDER, /* our cells that the neighbour in that direction needs */
	GHOSTS, /* our copy of its */
	UPWIND, /* the cells that such a wind blows into our cube */
	CUBE,
	PARTS,
};

/* The array has a layer of ghost cells around the cube. */
static struct gpudx_type *type_of(enum part part, int direction, enum gpudx_memory memory)
{
	int64_t sizes[3], box[3], start[3];
	struct gpudx_type *type;

	for (int axis = 0; axis < 3; axis++) {
		int d = along(direction, axis), is_thin = d && part <= GHOSTS;

		sizes[axis] = side + 2;
		box[axis] = is_thin ? 1 : side;
		start[axis] =
			(is_thin && d > 0 ? side : 1) + (part == GHOSTS) * d - (part == UPWIND) * d;
	}
	must(gpudx_type_subarray(3, sizes, box, start, GPUDX_ORDER_C, GPUDX_FLOAT64, &type));
	must(gpudx_type_commit(type, memory));
	return type;
}

/* Takes `cube` through the steps. */
static void simulate(struct gpudx_tenant *tenant, double *cube, int steps)
{
	struct gpudx_rma_options options = { .size = sizeof(options), .memory = GPUDX_MEMORY_AUTO };
	struct gpudx_queue_info info = { .size = sizeof(info) };
	size_t bytes = sizeof(double) * (side + 2) * (side + 2) * (side + 2);
	size_t cube_bytes = sizeof(double) * side * side * side;
	struct gpudx_type *types[PARTS][NEIGHBOURS];
	struct gpudx_courier *courier;
	struct gpudx_region *region;
	struct gpudx_queue *q;
	uint32_t *peers;
	char *now, *next;

	must(gpudx_rma_open(tenant, "rma://", &options, &q));
	must(gpudx_queue_get_info(q, &info));
	must(gpudx_courier_create(q, 0, &courier));
	peers = meet(q, courier);
	for (int part = 0; part < PARTS; part++)
		for (int n = 0; n < NEIGHBOURS; n++)
			types[part][n] = type_of(part, n, info.memory);
	/* cudaMalloc() or malloc() would do as well. A region is whichever is needed. */
	must(gpudx_region_create(tenant, info.memory, 2 * bytes, &region));
	now = gpudx_region_data(region);
	next = now + bytes;

#define VIEW(part, n, array) ((struct gpudx_view){ types[part][n], 1, array, bytes, 0 })
	must(gpudx_unpack(&VIEW(CUBE, 0, now), 0, cube, cube_bytes, NULL));
	for (int step = 0; step < steps; step++) {
		struct gpudx_message sends[NEIGHBOURS], receives[NEIGHBOURS];
		char *old = now;

		/* What we send one way, we get from the opposite one. */
		for (int n = 0, opposite = NEIGHBOURS - 1; n < NEIGHBOURS; n++, opposite--) {
			sends[n] =
				(struct gpudx_message){ peers[neighbour(n)], VIEW(BORDER, n, now) };
			receives[n] = (struct gpudx_message){ peers[neighbour(opposite)],
							      VIEW(GHOSTS, opposite, now) };
		}
		must(gpudx_exchange(courier, sends, NEIGHBOURS, receives, NEIGHBOURS, NULL));
		/* A solver's kernel would go here. */
		must(gpudx_copy(&VIEW(CUBE, 0, next), &VIEW(UPWIND, wind(step), now), NULL));
		now = next;
		next = old;
	}
	/* Packing to ordinary memory waits for the GPU, so the status is final. */
	must(gpudx_pack(&VIEW(CUBE, 0, now), 0, cube, cube_bytes, NULL));
	must(gpudx_rma_status(q));

	if (rank == 0)
		printf("%d x %d x %d ranks, %d steps, %s driver, on the %s\n", grid[0], grid[1],
		       grid[2], steps, info.driver,
		       info.memory == GPUDX_MEMORY_GPU ? "GPU" : "host");
	MPI_Barrier(world);
	gpudx_courier_destroy(courier);
	for (int part = 0; part < PARTS; part++)
		for (int n = 0; n < NEIGHBOURS; n++)
			gpudx_type_free(types[part][n]);
	free(peers);
}

/* The index in the whole field of a rank's cell, or of the one that is `shift` from it. */
static size_t index_of(int r, size_t cell, const int shift[3])
{
	size_t in_cube[3] = { cell / side / side, cell / side % side, cell % side }, index = 0;
	int at[3];

	MPI_Cart_coords(world, r, 3, at);
	for (int axis = 0; axis < 3; axis++) {
		size_t length = (size_t)grid[axis] * side;

		index = index * length +
			((size_t)at[axis] * side + in_cube[axis] + length + shift[axis]) % length;
	}
	return index;
}

static const int no_shift[3];

/* Runs the whole field in this process, with no ghost cells, and counts the cells that differ. */
static size_t compare_with_serial(const double *cubes, size_t cells, int steps)
{
	double *now = allocate(ranks * cells, sizeof(*now));
	double *next = allocate(ranks * cells, sizeof(*next));
	size_t wrong = 0;

	for (size_t i = 0; i < ranks * cells; i++)
		now[i] = (double)i + 1;
	for (int step = 0; step < steps; step++) {
		int shift[3] = { along(wind(step), 0), along(wind(step), 1), along(wind(step), 2) };

		for (size_t i = 0; i < ranks * cells; i++)
			next[index_of((int)(i / cells), i % cells, shift)] =
				now[index_of((int)(i / cells), i % cells, no_shift)];
		memcpy(now, next, ranks * cells * sizeof(*now));
	}
	for (size_t i = 0; i < ranks * cells; i++)
		wrong += cubes[i] != now[index_of((int)(i / cells), i % cells, no_shift)];
	free(now);
	free(next);
	return wrong;
}

static int argument(int argc, char **argv, int i, int usual, int most)
{
	char *end = "";
	long value = i < argc ? strtol(argv[i], &end, 10) : usual;

	if (!*end && value >= 1 && value <= most)
		return (int)value;
	if (rank == 0)
		fprintf(stderr, "usage: halo [SIDE [STEPS]], with SIDE from 1 to 1000\n");
	MPI_Finalize();
	exit(2);
}

int main(int argc, char **argv)
{
	struct gpudx_tenant *tenant;
	double *cube, *cubes;
	size_t cells, wrong = 0;
	int steps;

	MPI_Init(&argc, &argv);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	MPI_Dims_create(ranks, 3, grid);
	MPI_Cart_create(MPI_COMM_WORLD, 3, grid, (const int[]){ 1, 1, 1 }, 0, &world);
	MPI_Comm_rank(world, &rank);
	side = argument(argc, argv, 1, 32, 1000);
	steps = argument(argc, argv, 2, 30, 1000000);
	cells = (size_t)side * side * side;

	cube = allocate(cells, sizeof(*cube));
	for (size_t i = 0; i < cells; i++)
		cube[i] = (double)index_of(rank, i, no_shift) + 1;
	must(gpudx_connect("halo", &tenant));
	simulate(tenant, cube, steps);
	gpudx_disconnect(tenant);

	cubes = allocate(rank == 0 ? ranks * cells : 1, sizeof(*cubes));
	MPI_Gather(cube, (int)cells, MPI_DOUBLE, cubes, (int)cells, MPI_DOUBLE, 0, world);
	if (rank == 0) {
		wrong = compare_with_serial(cubes, cells, steps);
		printf("%zu of %zu cells differ from the serial result\n", wrong, ranks * cells);
	}
	free(cube);
	free(cubes);
	MPI_Finalize();
	return wrong != 0;
}
