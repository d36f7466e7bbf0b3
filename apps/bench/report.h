/* Rows of results, and the statistics behind them. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "bench.h"

/* One figure from each repeat. */
struct series {
	double values[MAX_REPEATS];
	size_t count;
};

/* NAN stands for a run in which nothing finished, and is left out. */
void series_add(struct series *series, double value);

/* NAN if the series is empty. */
double median(const struct series *series);

/* Sorts `values`, and returns the one that `fraction` of them do not exceed, or NAN if none. */
double percentile(double *values, size_t count, double fraction);

struct target {
	enum {
		TARGET_NONE,
		TARGET_AT_LEAST,
		TARGET_UNDER,
		/* These are relative to the row's first reference. */
		TARGET_AT_LEAST_TIMES,
		TARGET_AT_MOST_TIMES,
		TARGET_AT_MOST_PLUS,
	} kind;
	double amount;
};

struct row {
	const char *figure;
	const char *unit;
	const struct series *ours;
	struct {
		const char *name;
		const struct series *series; /* left out if empty */
	} beside[5];                         /* baselines and floors */
	struct target target;
	uint64_t checked; /* packets, replies or products of ours that were found right */
	json_t *details;  /* optional; report() frees it. Its "note" is printed too */
};

/* A row without a figure of ours is reported as skipped. */
void report(const struct row *row);

/* For a case that does not run here. */
void report_skipped(const char *why);

/* Takes `gpu`, which is NULL on the host path. */
json_t *machine_facts(json_t *gpu, const char *why_no_gpu);

void print_heading(FILE *out, const json_t *machine);
void print_row(FILE *out, const json_t *row);
