/*
 * Cases for the model of a ConnectX. Each runs in a process of its own, since many end in an abort.
 */
#pragma once

#include <infiniband/mlx5dv.h>

#include "common/util.h"
#include "tests/models/mlx5/connectx.h"

#define CHECK(condition) check(condition, __FILE__, __LINE__, #condition)
#define WINDOW 8192

/* One device, with a region that has every right. */
struct end {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_mr *mr;
	uint8_t *bytes;
	struct ibv_ah_attr address; /* its own */
};

void check(bool holds, const char *file, int line, const char *text);
/* Whether the command line has that word, which names a fault or a variant. */
bool with(const char *word);
void *pages(size_t size);
struct end end_open(unsigned device);
void end_close(const struct end *end);

void verbs_traffic(void);
void verbs_fault(void);
void verbs_host(void);
void devx_traffic(void);
void engine_crowd(void);
