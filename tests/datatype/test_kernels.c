/* What Python cannot reach, or not cheaply: a kernel's own calls, and lists that are settled. */
#include <gpudx/detail/walk.h>

#include "tests/datatype/calls.h"
#include "tests/datatype/make.h"
#include "tests/frames/gpu.h"

#define POISON 0xa5

#ifdef HAVE_KERNELS
extern const unsigned long long calls_kernels[];
#else
static const unsigned long long calls_kernels[] = { 0 };
#endif

/* A list of runs, and what packing it and unpacking that into poison must give. */
struct trial {
	type t;
	size_t span, size;
	uint8_t *spread, *packed, *unpacked;
};

static uint32_t noise(uint64_t i)
{
	return (uint32_t)((i + 1) * 0x9e3779b97f4a7c15 >> 29 ^ i * 0xc2b2ae3d27d4eb4f >> 32);
}

static struct trial trial_of(int64_t count, const int64_t *sizes, const int64_t *places,
			     size_t span)
{
	struct trial r = { .span = span, .spread = malloc(span), .unpacked = malloc(span) };

	assert_ok(gpudx_type_hindexed(count, sizes, places, GPUDX_BYTE, &r.t));
	assert_ok(gpudx_type_commit(r.t, GPUDX_MEMORY_GPU));
	r.packed = malloc((size_t)gpudx_type_bounds(r.t).size);
	if (!r.spread || !r.unpacked || !r.packed)
		failf("out of memory");
	for (size_t i = 0; i < span; i++)
		r.spread[i] = (uint8_t)noise(i);
	memset(r.unpacked, POISON, span);
	for (int64_t i = 0; i < count; r.size += (size_t)sizes[i++]) {
		memcpy(r.packed + r.size, r.spread + places[i], (size_t)sizes[i]);
		memcpy(r.unpacked + places[i], r.spread + places[i], (size_t)sizes[i]);
	}
	return r;
}

static void trial_free(struct trial r)
{
	gpudx_type_free(r.t);
	free(r.spread);
	free(r.packed);
	free(r.unpacked);
}

static char *poisoned(size_t size)
{
	autofree void *bytes = malloc(size);

	if (!bytes)
		failf("out of memory");
	return (char *)(uintptr_t)gpu_upload(memset(bytes, POISON, size), size);
}

static void check_and_free(char *on_gpu, const uint8_t *expected, size_t size)
{
	autofree uint8_t *seen = malloc(size);

	if (!seen)
		failf("out of memory");
	gpu_download(seen, (uintptr_t)on_gpu, size);
	assert_cuda(cuMemFree, (uintptr_t)on_gpu);
	if (memcmp(seen, expected, size) != 0)
		failf("some of %zu bytes are wrong", size);
}

/* `move` packs a view, or unpacks it. */
static void there_and_back(const struct trial *r, void *arg,
			   void (*move)(const struct gpudx_view *, char *, bool, void *))
{
	char *from = (char *)(uintptr_t)gpu_upload(r->spread, r->span);
	char *packed = poisoned(r->size), *to = poisoned(r->span);

	assert_cuda(cuStreamSynchronize, NULL);
	move(&(struct gpudx_view){ r->t, 1, from, r->span, 0 }, packed, false, arg);
	move(&(struct gpudx_view){ r->t, 1, to, r->span, 0 }, packed, true, arg);
	assert_cuda(cuStreamSynchronize, NULL);
	check_and_free(to, r->unpacked, r->span);
	check_and_free(packed, r->packed, r->size);
	assert_cuda(cuMemFree, (uintptr_t)from);
}

struct calls {
	enum scope scope;
	unsigned threads;
	uint64_t piece;
};

static void move_by_calls(const struct gpudx_view *view, char *packed, bool unpacks, void *arg)
{
	const struct calls *c = arg;
	struct calls_args args = { .packed = packed, c->piece, c->scope, unpacks };
	unsigned scopes = c->scope == BY_BLOCK ? 1 : c->threads / (c->scope == BY_WARP ? 32 : 1);
	void *parameters[] = { &args };
	struct cuda_function *kernel;
	static struct cuda_module *module;

	if (!module)
		assert_cuda(cuModuleLoadData, &module, calls_kernels);
	assert_cuda(cuModuleGetFunction, &kernel, module, "test_calls");
	assert_ok(gpudx_view_get_layout(view, GPUDX_LAYOUT_VERSION, &args.layout));
	assert_cuda(cuLaunchKernel, kernel, (unsigned)(args.layout.size / c->piece / scopes + 1), 1,
		    1, c->threads, 1, 1, 0, NULL, parameters, NULL);
}

TEST(kernels_pack_and_unpack_by_thread_warp_and_block)
{
	struct calls calls[] = { { BY_THREAD, 64, 113 },   { BY_THREAD, 32, 64 },
				 { BY_WARP, 64, 5003 },    { BY_WARP, 32, 4096 },
				 { BY_BLOCK, 256, 30008 }, { BY_BLOCK, 50, 7000 } };
	int64_t sizes[60], places[60];

	for (int64_t word = 1; word <= 8; word *= 2) {
		int64_t at = 0;

		/* Short runs among long ones, from the far end. */
		for (int i = ARRAY_SIZE(sizes) - 1; i >= 0; i--) {
			places[i] = at + word * (1 + noise(i) % 7);
			sizes[i] = word * (1 + noise(i + 99) % (i % 3 ? 9 : 5000 / word));
			at = places[i] + sizes[i];
		}

		struct trial r = trial_of(ARRAY_SIZE(sizes), sizes, places, (size_t)at);

		for (size_t i = 0; i < ARRAY_SIZE(calls); i++)
			there_and_back(&r, &calls[i], move_by_calls);
		trial_free(r);
	}
}

static void move_by_library(const struct gpudx_view *view, char *packed, bool unpacks, void *arg)
{
	size_t size = (size_t)gpudx_type_bounds(view->type).size;

	(void)arg;
	assert_ok(unpacks ? gpudx_unpack(view, 0, packed, size, NULL)
			  : gpudx_pack(view, 0, packed, size, NULL));
}

TEST(a_list_scattered_past_the_cache_keeps_its_order)
{
	enum {
		COUNT = 150001,
		CELLS = 1 << 18,
		CELL = 136
	};
	static int64_t sizes[COUNT], places[COUNT];

	for (int64_t word = 4; word <= 8; word *= 2) {
		for (uint32_t i = 0; i < COUNT; i++) {
			uint32_t cell = i * 2654435761U % CELLS;

			sizes[i] = word;
			places[i] = (int64_t)(cell ^ cell >> 9) * CELL + word * (noise(i) % 8);
		}

		struct trial r = trial_of(COUNT, sizes, places, (size_t)CELLS * CELL);

		there_and_back(&r, NULL, move_by_library);
		trial_free(r);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(kernels_pack_and_unpack_by_thread_warp_and_block),
		cmocka_unit_test(a_list_scattered_past_the_cache_keeps_its_order),
	};

	gpu_start();
	return cmocka_run_group_tests(tests, NULL, NULL);
}
