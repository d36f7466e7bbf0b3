/* What the files of the cases over libfabric share. */
#pragma once

#include <sys/types.h>

#include <gpudx/rma.h>

#include "report.h"

#define FABRIC_REGION_BYTES (32 * MiB)

/* The two daemons' workers, and bare libfabric's two threads, sit here. */
#define FABRIC_SEAT(side) (2 * (side) + 1)

/* rma_fabric_ends.c */

/* A tenant of its own daemon, with a queue and one attached region. */
struct fabric_end {
	pid_t daemon;
	struct gpudx_tenant *tenant;
	struct gpudx_queue *q;
	char *data;
	uint32_t peer;
	gpudx_place mine, theirs;
};

/* False, with the case reported as skipped, if this build or host lacks libfabric. */
bool fabric_ends_open(struct fabric_end ends[2], enum gpudx_memory memory, uint32_t flags);
/* Makes one more pair of peers, and sets each `peer` and `theirs`. */
void fabric_ends_pair(struct fabric_end ends[2]);
void fabric_ends_close(struct fabric_end ends[2]);

/* Contents that differ in every word, and from seed to seed. */
void fabric_fill(uint64_t *words, uint64_t seed);

/* rma_fabric_bare.c */

bool bare_fabric_load(void);
/* Adds a figure to each, Gb/s and microseconds one way: the best of several settings. */
void bare_fabric_measure(struct series *bandwidth, struct series *latency);
