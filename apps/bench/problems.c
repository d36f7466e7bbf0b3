#include <stdlib.h>
#include <string.h>

#include "matmul.h"

#define STEP 16 /* floats */

/* From 1 to `max`. */
static uint32_t random_to(uint64_t *state, uint32_t max)
{
	*state = *state * 6364136223846793005U + 1442695040888963407U;
	return 1 + (uint32_t)(*state >> 33) % max;
}

static void multiply(const float *a, const float *b, float *c, size_t side)
{
	for (size_t i = 0; i < side; i++)
		for (size_t k = 0; k < side; k++)
			for (size_t j = 0; j < side; j++)
				c[i * side + j] += a[i * side + k] * b[k * side + j];
}

void problems_make(struct problems *problems, uint32_t side, bool with_answers)
{
	size_t floats = (size_t)side * side, total = 2 * floats + (size_t)PROBLEMS * STEP;
	uint64_t state = side;

	*problems = (struct problems){ side, floats, must_alloc(total * sizeof(float)), NULL };
	for (size_t i = 0; i < total; i++)
		problems->pool[i] = (float)random_to(&state, 16);
	for (size_t i = 0; i < PROBLEMS; i++)
		problems->pool[i * STEP] = (float)(1 + i);
	if (!with_answers)
		return;

	problems->answers = must_alloc(PROBLEMS * floats * sizeof(float));
	for (size_t i = 0; i < PROBLEMS; i++)
		multiply(problem_a(problems, i), problem_a(problems, i) + floats,
			 problems->answers + i * floats, side);
}

void problems_free(struct problems *problems)
{
	free(problems->pool);
	free(problems->answers);
}

const float *problem_a(const struct problems *problems, uint64_t number)
{
	return problems->pool + number % PROBLEMS * STEP;
}

const float *problem_answer(const struct problems *problems, uint64_t number)
{
	return problems->answers + number % PROBLEMS * problems->floats;
}

struct matmul_call problem_call(const struct problems *problems, uint64_t number, float *c)
{
	const float *a = problem_a(problems, number);
	uint32_t side = problems->side;

	return (struct matmul_call){
		.a = a, .b = a + problems->floats, .c = c, .m = side, .k = side, .n = side
	};
}

/* `side` is a multiple of 4. */
static void apply(const float *matrix, const double *vector, double *out, size_t side)
{
	for (size_t i = 0; i < side; i++, matrix += side) {
		double sums[4] = { 0 };

		for (size_t j = 0; j < side; j += 4)
			for (size_t k = 0; k < 4; k++)
				sums[k] += matrix[j + k] * vector[j + k];
		out[i] = sums[0] + sums[1] + sums[2] + sums[3];
	}
}

/* Freivalds' test: A(Br) = Cr for a fresh r without zeros. Every sum is exact in a double. */
static bool freivalds(const struct matmul_call *call)
{
	size_t side = call->n;
	double *r = must_alloc(4 * side * sizeof(double));
	double *br = r + side, *abr = br + side, *cr = abr + side;
	uint64_t state = gpudx_now();
	bool same = true;

	for (size_t i = 0; i < side; i++)
		r[i] = random_to(&state, 4096);
	apply(call->b, r, br, side);
	apply(call->a, br, abr, side);
	apply(call->c, r, cr, side);
	for (size_t i = 0; i < side; i++)
		same = same && abr[i] == cr[i];
	free(r);
	return same;
}

void problem_check(const struct problems *problems, const struct matmul_call *call)
{
	size_t number = (size_t)(call->a - problems->pool) / STEP;

	if (call->status)
		fail("a product failed: %s", matmul_last_error());
	if (problems->answers ? memcmp(call->c, problem_answer(problems, number),
				       problems->floats * sizeof(float)) != 0
			      : !freivalds(call))
		fail("a product of side %u is wrong", problems->side);
}
