/*
 * Pinned threads. A thread asks for a seat: the first seats are on distinct cores, the next on
 * their SMT siblings, and then they wrap. Both sides of a comparison use the same seats.
 */
#pragma once

#include <pthread.h>
#include <sys/types.h>

#include "bench.h"

void cpus_discover(void);

/* Replaces the seats with "N,N...". On bad input, prints why and returns false. */
bool cpus_parse(const char *list);

unsigned cpu_count(void);
unsigned core_count(void);
int cpu_of(unsigned seat);

/* Too few CPUs for a client, a worker and a host tenant to spin side by side. */
bool crowded(void);

/* One turn of a spin loop. */
void relax(void);

void sleep_ns(uint64_t ns);

pthread_t thread_start(unsigned seat, void *(*run)(void *), void *arg);
void thread_join(pthread_t thread);

/* For a thread of a child program. */
void pin_task(pid_t task, unsigned seat);
