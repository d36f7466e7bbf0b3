/*
 * Times MPI_Pack() and MPI_Unpack() beside gpudx and memcpy(), on the same host memory and in
 * turns. It reads {"layout", "shrink", "repeats"} from each line, and answers with microseconds of
 * CPU time.
 */
#include <jansson.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#include "../datatype_layouts.h"

struct job {
	struct layout *layout;
	struct gpudx_view view;
	MPI_Datatype type;
	char *packed, *other;
};

static int *as_ints(struct layout *l, const int64_t *numbers, int64_t count)
{
	int *ints = layout_alloc(l, (size_t)count * sizeof(int));

	for (int64_t i = 0; i < count; i++)
		ints[i] = (int)numbers[i];
	return ints;
}

static MPI_Datatype primitive(int64_t size)
{
	return size == 8 ? MPI_DOUBLE : size == 4 ? MPI_FLOAT : size == 2 ? MPI_UINT16_T : MPI_BYTE;
}

static void release(const struct recipe *r, MPI_Datatype type)
{
	if (r && r->kind != RECIPE_PRIMITIVE)
		MPI_Type_free(&type);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static MPI_Datatype build(struct layout *l, const struct recipe *r)
{
	MPI_Datatype of = r->of ? build(l, r->of) : MPI_DATATYPE_NULL, type, members[MAX_PARTS];
	int count = (int)r->count, block = (int)r->block, ones[MAX_PARTS];
	MPI_Aint places[MAX_PARTS];

	switch (r->kind) {
	case RECIPE_PRIMITIVE:
		return primitive(r->block);
	case RECIPE_CONTIGUOUS:
		MPI_Type_contiguous(count, of, &type);
		break;
	case RECIPE_VECTOR:
		MPI_Type_vector(count, block, (int)r->stride, of, &type);
		break;
	case RECIPE_HVECTOR:
		MPI_Type_create_hvector(count, block, r->stride, of, &type);
		break;
	case RECIPE_INDEXED:
		MPI_Type_indexed(count, as_ints(l, r->blocks, count),
				 as_ints(l, r->displacements, count), of, &type);
		break;
	case RECIPE_INDEXED_BLOCK:
		MPI_Type_create_indexed_block(count, block, as_ints(l, r->displacements, count), of,
					      &type);
		break;
	case RECIPE_RESIZED:
		MPI_Type_create_resized(of, 0, r->stride, &type);
		break;
	case RECIPE_SUBARRAY:
		MPI_Type_create_subarray(count, as_ints(l, r->sizes, count),
					 as_ints(l, r->subsizes, count),
					 as_ints(l, r->starts, count), MPI_ORDER_C, of, &type);
		break;
	default:
		for (int i = 0; i < count; i++) {
			members[i] = build(l, r->members[i]);
			places[i] = r->displacements[i];
			ones[i] = 1;
		}
		MPI_Type_create_struct(count, ones, places, members, &type);
		for (int i = 0; i < count; i++)
			release(r->members[i], members[i]);
	}
	release(r->of, of);
	return type;
}

static void our_pack(const struct job *j)
{
	must_gpudx(gpudx_pack(&j->view, 0, j->packed, j->layout->size, NULL), "gpudx_pack");
}

static void our_unpack(const struct job *j)
{
	must_gpudx(gpudx_unpack(&j->view, 0, j->packed, j->layout->size, NULL), "gpudx_unpack");
}

static void their_pack(const struct job *j)
{
	MPI_Pack(j->view.buffer, (int)j->view.count, j->type, j->packed, (int)j->layout->size,
		 &(int){ 0 }, MPI_COMM_SELF);
}

static void their_unpack(const struct job *j)
{
	MPI_Unpack(j->packed, (int)j->layout->size, &(int){ 0 }, j->view.buffer, (int)j->view.count,
		   j->type, MPI_COMM_SELF);
}

static void copy(const struct job *j)
{
	memcpy(j->packed, j->other, j->layout->size);
}

/* What one side unpacks, the other must pack again. */
static void check(const struct job *j, void (*unpack)(const struct job *),
		  void (*pack)(const struct job *), uint64_t salt)
{
	for (size_t i = 0; i < j->layout->size; i++)
		j->other[i] = (char)((i + salt) * UINT64_C(0x9e3779b97f4a7c15) >> 56);
	copy(j);
	unpack(j);
	memset(j->packed, 0, j->layout->size);
	pack(j);
	if (memcmp(j->packed, j->other, j->layout->size) != 0)
		fail("gpudx and MPI disagree on %s", j->layout->name);
}

static double cpu_us(void)
{
	struct timespec now;

	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
	return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static json_t *measure(const struct job *j, int repeats)
{
	static const struct {
		const char *name;
		void (*run)(const struct job *);
	} sides[] = {
		{ "pack", our_pack },     { "MPI_Pack", their_pack },
		{ "unpack", our_unpack }, { "MPI_Unpack", their_unpack },
		{ "memcpy", copy },
	};
	json_t *answer =
		json_pack("{ss sI}", "name", j->layout->name, "bytes", (json_int_t)j->layout->size);

	for (size_t i = 0; i < ARRAY_SIZE(sides); i++)
		json_object_set_new(answer, sides[i].name, json_array());
	while (repeats--) {
		for (size_t i = 0; i < ARRAY_SIZE(sides); i++) {
			double start;

			/* So that each finds the caches as it leaves them, not as a rival does. */
			sides[i].run(j);
			start = cpu_us();
			sides[i].run(j);
			json_array_append_new(json_object_get(answer, sides[i].name),
					      json_real(cpu_us() - start));
		}
	}
	return answer;
}

static json_t *run(struct layout *l, int repeats)
{
	struct gpudx_type *type = recipe_build(l->recipe);
	void *buffer = mmap(NULL, l->span, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	struct job j = { l,
			 { type, l->count, buffer, l->span, 0 },
			 build(l, l->recipe),
			 must_alloc(l->size),
			 must_alloc(l->size) };
	json_t *answer;

	if (buffer == MAP_FAILED)
		fail("there is no memory for %s", l->name);
	must_gpudx(gpudx_type_commit(type, GPUDX_MEMORY_HOST), "gpudx_type_commit");
	MPI_Type_commit(&j.type);
	check(&j, our_unpack, their_pack, 1);
	check(&j, their_unpack, our_pack, 2);
	answer = measure(&j, repeats);

	MPI_Type_free(&j.type);
	gpudx_type_free(type);
	munmap(buffer, l->span);
	free(j.packed);
	free(j.other);
	layout_free(l);
	return answer;
}

int main(int argc, char **argv)
{
	char line[256];

	/* It has loaded, so its library is here. */
	if (argc == 2 && strcmp(argv[1], "--check") == 0)
		return 0;
	MPI_Init(&argc, &argv);
	while (fgets(line, sizeof(line), stdin)) {
		json_t *request = json_loads(line, 0, NULL), *answer;
		int number, shrink, repeats;

		if (json_unpack(request, "{si si si}", "layout", &number, "shrink", &shrink,
				"repeats", &repeats) < 0 ||
		    number < 1 || number > LAYOUTS || shrink < 0 || shrink > MAX_SHRINK ||
		    repeats < 1 || repeats > MAX_REPEATS)
			fail("gpudx-bench runs this program, and sent no such request");
		answer = run(layout_standard((unsigned)number, (unsigned)shrink), repeats);
		json_dumpf(answer, stdout, 0);
		putchar('\n');
		fflush(stdout);
		json_decref(answer);
		json_decref(request);
	}
	return MPI_Finalize();
}
