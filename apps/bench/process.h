/* Child programs, the daemon among them. They end with this process. */
#pragma once

#include <sys/types.h>

#include "bench.h"

/* Starts the program beside this one, else the one on PATH. Call it from the main thread. */
pid_t program_start(const char *const *argv);

/* The same, for a process with one thread: `prepare` runs in the child. */
pid_t program_start_with(const char *const *argv, void (*prepare)(void));

/* Fails the case if the program has ended. */
void program_check(pid_t pid, const char *name);

/* Sends SIGTERM, and fails the case unless the program exits with 0. */
void program_stop(pid_t pid, const char *name);

uint64_t program_cpu_ns(pid_t pid);
uint64_t program_rss_bytes(pid_t pid);

/* Finds a "KEY: value" line in a file of /proc. */
bool read_field(const char *path, const char *key, char *value, size_t size);

bool daemon_is_private(void);

/*
 * Starts a private daemon, or finds that of GPUDX_SOCKET, and returns its pid. Worker i, and so
 * the i-th queue, sits in seat 2i + 1. With 0 workers, the daemon has its defaults and no seats.
 */
pid_t daemon_start(unsigned workers);
void daemon_stop(pid_t pid);

/* One more daemon, with one worker, whatever GPUDX_SOCKET says. Stop it with program_stop(). */
pid_t daemon_start_apart(const char *path, const char *config, unsigned seat);

struct gpudx_tenant *tenant_connect(void);

/* Options for a queue under test, from the knobs. */
struct gpudx_queue_options queue_options(bool gpu);

struct gpudx_queue_info queue_info(const struct gpudx_queue *q);

/* Fails the case if the queue dropped anything. */
void queue_check_drops(struct gpudx_queue *q);
