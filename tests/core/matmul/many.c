/*
 * matmul-many URL CALLS IN_FLIGHT MAX_SIDE DATAGRAM: keeps calls of random shapes in flight on one
 * client, and checks every product.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "apps/matmul/client.h"

static unsigned seed = 1;

static void need(bool ok, const char *why)
{
	if (ok)
		return;
	fprintf(stderr, "matmul-many: %s\n", why);
	exit(1);
}

/* Small whole numbers, so that products are exact. */
static float *random_matrix(size_t rows, size_t columns)
{
	float *matrix = calloc(rows * columns, sizeof(float));

	need(matrix, "out of memory");
	for (size_t i = 0; i < rows * columns; i++)
		matrix[i] = (float)(rand_r(&seed) % 31 - 15);
	return matrix;
}

static void start(struct matmul_client *client, struct matmul_call *call, unsigned max_side)
{
	call->m = 1 + rand_r(&seed) % max_side;
	call->k = 1 + rand_r(&seed) % max_side;
	call->n = 1 + rand_r(&seed) % max_side;
	call->a = random_matrix(call->m, call->k);
	call->b = random_matrix(call->k, call->n);
	call->c = random_matrix(call->m, call->n);
	need(matmul_submit(client, call) == 0, matmul_last_error());
}

/* Compares C x with A (B x), which takes far less than the product. */
static void finish(struct matmul_call *call)
{
	double *x = calloc(call->n + call->k, sizeof(double)), *bx = x + call->n;

	need(x, "out of memory");
	need(call->status == 0, matmul_last_error());
	for (size_t j = 0; j < call->n; j++)
		x[j] = 1 + rand_r(&seed) % 10000;
	for (size_t i = 0; i < (size_t)call->k * call->n; i++)
		bx[i / call->n] += call->b[i] * x[i % call->n];
	for (size_t row = 0; row < call->m; row++) {
		double difference = 0;

		for (size_t j = 0; j < call->k; j++)
			difference += call->a[row * call->k + j] * bx[j];
		for (size_t j = 0; j < call->n; j++)
			difference -= call->c[row * call->n + j] * x[j];
		need(difference == 0, "a product is wrong");
	}
	free(x);
	free((void *)call->a);
	free((void *)call->b);
	free(call->c);
}

int main(int argc, char **argv)
{
	static struct matmul_call calls[MATMUL_MAX_IN_FLIGHT];
	unsigned long total, in_flight, max_side, started = 0, checked = 0;
	struct matmul_options options = { 0 };
	struct matmul_client *client;
	struct matmul_call *ended[8];
	struct matmul_stats stats;

	need(argc == 6, "usage: matmul-many URL CALLS IN_FLIGHT MAX_SIDE DATAGRAM");
	total = strtoul(argv[2], NULL, 10);
	in_flight = strtoul(argv[3], NULL, 10);
	max_side = strtoul(argv[4], NULL, 10);
	options.datagram = strtoul(argv[5], NULL, 10);
	need(in_flight <= MATMUL_MAX_IN_FLIGHT && max_side > 0, "bad numbers");
	need(matmul_open(argv[1], &options, &client) == 0, matmul_last_error());

	for (; started < in_flight && started < total; started++)
		start(client, &calls[started], max_side);
	for (int n; (n = matmul_wait(client, ended, 8, UINT64_MAX)) > 0;) {
		for (int i = 0; i < n; i++, checked++) {
			finish(ended[i]);
			if (started++ < total)
				start(client, ended[i], max_side);
		}
	}
	stats = matmul_stats(client);
	printf("{\"checked\": %lu, \"losses\": %" PRIu64 ", \"busy\": %" PRIu64 "}\n", checked,
	       stats.losses, stats.busy);
	matmul_close(client);
	return 0;
}
