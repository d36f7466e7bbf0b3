/* Runs cases in a child process, so that none can hang or end the whole run. */
#pragma once

#include <jansson.h>

#include "bench.h"

/* Prints the results, and returns whether every case gave right ones. */
bool run_cases(const struct bench_case *const *cases, size_t count);

/* Whether the run includes a case that matches. */
bool runner_will_run(const char *pattern);

/* From the child: hands `value` to the parent, and frees it. */
void runner_send(const char *kind, json_t *value);

/* A private folder that lasts for the run, and the file in it where child programs log. */
const char *scratch_folder(void);
const char *scratch_log(void);
