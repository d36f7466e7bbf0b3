#ifndef MATMUL_CPU_H
#define MATMUL_CPU_H

#include "core/state.h"

/* Serves until a queue ends, with -ECANCELED if it was stopped. Fills in `counters`. */
int cpu_serve(struct server server, unsigned teams, bool busy_poll, uint64_t counters[COUNTERS]);

#endif
