/* Parts of a case that need a fresh process: gpudx-bench runs itself with `--role NAME`. */
#pragma once

#include <sys/types.h>

#include "bench.h"

/* Returns the exit status. */
int role_main(const char *name);

void echo_kernel_role(void);
void supervisor_role(void);

/* Stop it with program_stop(). */
pid_t role_start(const char *name);

/* A role tells the case a number by way of the log, once for each key. */
void role_tell(const char *key, unsigned index, uint64_t value);
uint64_t role_await(pid_t pid, const char *key, unsigned index);

/* Sets a variable for this process and its children. The result is for variable_restore(). */
char *variable_set(const char *name, const char *value);
void variable_restore(const char *name, char *old);
