/* What the matmul cases share. */
#pragma once

#include <sys/types.h>

#include "apps/matmul/client.h"
#include "apps/matmul/protocol.h"
#include "bench.h"

struct matmul_case {
	uint32_t side;
	uint32_t in_flight;
};

/* Each takes a struct matmul_case. */
void matmul_run_latency(const void *arg);
void matmul_run_small(const void *arg);
void matmul_run_large(const void *arg);

/*
 * Square products of small positive integers, which float32 gives exactly in any order of adding.
 * Problem i is a window of one pool, shifted by i steps, so that all differ at no cost in memory.
 */
#define PROBLEMS 61

struct problems {
	uint32_t side;
	size_t floats; /* in one matrix */
	float *pool;
	float *answers; /* only if asked for */
};

void problems_make(struct problems *problems, uint32_t side, bool with_answers);
void problems_free(struct problems *problems);

/* B follows A in memory, and A's first entry is 1 + the problem's index. */
const float *problem_a(const struct problems *problems, uint64_t number);
const float *problem_answer(const struct problems *problems, uint64_t number);
struct matmul_call problem_call(const struct problems *problems, uint64_t number, float *c);

/* Fails the case unless the call ended with the right product. */
void problem_check(const struct problems *problems, const struct matmul_call *call);

/* gpudx-matmul serve, on a daemon with one worker. */
struct service {
	pid_t daemon, server;
	uint16_t port;
};

struct service service_start(const struct problems *problems);
void service_stop(struct service service);

/* The server alone, on the daemon of GPUDX_SOCKET. Once it serves, its port is in `*port`. */
pid_t server_start(const char *host, uint16_t *port);

struct matmul_client *client_open(uint16_t port);
void client_submit(struct matmul_client *client, struct matmul_call *call);

/* Other servers of small products, each on one thread in the worker's seat. */
enum rival_kind {
	RIVAL_CONVENTIONAL, /* for each request: copy in, cublasSgemm, copy out, wait */
	RIVAL_PIPELINED,    /* the same for a whole batch at once, on several streams */
	RIVAL_FLOOR,        /* looks the answer up */
};

struct rival *rival_start(enum rival_kind kind, const struct problems *problems, uint16_t *port);
void rival_stop(struct rival *rival);
