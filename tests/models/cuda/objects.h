/* What the parts of the model share. One lock covers it all. */
#pragma once

#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "common/cuda.h"
#include "tests/models/cuda/model.h"

/* Each function gets its type and its symbol from the list that the product loads. */
#define X(name, suffix, parameters) int name parameters __asm__(#name suffix);
CUDA_FUNCTIONS(X)

int cuCtxRecordEvent(struct cuda_context *context, struct cuda_event *event);

/* For tests, which look these up by name. */
struct work;
int cuStreamBeginCapture_v2(struct cuda_stream *stream, int mode);
int cuStreamEndCapture(struct cuda_stream *stream, struct work **graph);
int cuGraphInstantiateWithFlags(struct work **ready, struct work *graph, unsigned long long flags);
int cuGraphLaunch(struct work *ready, struct cuda_stream *stream);
int cuGraphExecDestroy(struct work *ready);
int cuGraphDestroy(struct work *graph);

#pragma GCC visibility push(hidden)

#define PAGE ((size_t)getpagesize())

#define REQUIRE(condition)                                                                         \
	do {                                                                                       \
		if (!(condition)) {                                                                \
			fprintf(stderr, "CUDA model: %s needs %s\n", __func__, #condition);        \
			abort();                                                                   \
		}                                                                                  \
	} while (0)

#define LOCK __attribute__((cleanup(unlock), unused)) int locked = pthread_mutex_lock(&mutex)
#define ENTER                                                                                      \
	LOCK;                                                                                      \
	REQUIRE(started)
#define ENTER_FALLIBLE                                                                             \
	ENTER;                                                                                     \
	if (fails_now())                                                                           \
	return CUDA_OUT_OF_MEMORY

enum kind {
	UNUSED,
	HANDLE,
	RESERVATION,
	MAPPING,
	REGISTRATION,
	ALLOCATION,
	PINNED,
	STREAM,
	EVENT,
};

struct object {
	enum kind kind;
	char *address; /* as the GPU sees it */
	size_t size;
	char *host;      /* as the CPU sees it, if it does */
	int fd;          /* handle, mapping: the memory, and then one byte that names its GPU */
	int gpu;         /* handle, mapping, allocation */
	bool accessible; /* memory that kernels may use */
	uint64_t stream; /* a stream's number, or that of the one where an event was recorded */
	uint64_t ticket; /* event: it follows the work up to this one */
};

extern pthread_mutex_t mutex;
extern bool started, kernels_run;
extern _Thread_local unsigned depth; /* of this thread's stack of contexts */

static inline bool holds(const struct object *o, uint64_t address, size_t size)
{
	return size <= o->size && address - (uintptr_t)o->address <= o->size - size;
}

void unlock(const int *unused);
bool fails_now(void);
bool in_daemon(void);
int gpu_of(int ordinal);
int current_ordinal(void);

struct object *add(struct object object);
struct object *by_handle(enum kind kind, uint64_t handle);
/* The object of that kind whose range has `address`, or NULL. */
struct object *find(enum kind kind, uint64_t address);
struct object *find_exactly(enum kind kind, uint64_t address, size_t size);
/* The memory that has all of a range of the GPU's addresses, or NULL. */
struct object *find_for_gpu(uint64_t address, size_t size);
/* The pinned or registered memory that has this address of the CPU's, or NULL. */
struct object *find_pinned(const void *host);

/* Lets the CPU use the GPU's addresses, or no longer. */
void protect(const struct object *o, bool open);
void protect_all(bool open);

void finish_all_work(void);

#pragma GCC visibility pop
