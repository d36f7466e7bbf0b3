/* A thread that runs the data path of the queues given to it. */
#pragma once

#include <sched.h>

#include "common/list.h"
#include "drivers/driver.h"

/* One tenant's claim on one worker's time. It starts as zeros, and the worker keeps it. */
struct share {
	struct list link;
	struct list active;
	unsigned tasks, active_tasks;
	int64_t credit; /* ns */
};

/* What one user's tx tasks have sent, on whatever workers. It starts as zeros. */
struct pace {
	uint64_t paid_until; /* on gpudx_now() */
};

/* A queue as its worker sees it. */
struct task {
	struct channel channel;
	int (*poll)(struct channel *channel);
	struct share *share;
	struct pace *pace;
	uint64_t send_rate; /* payload bytes a second, or 0 for any */
	bool busy_poll;
	bool silent; /* its tenant is a kernel, which cannot ring the bell */
	int ended;   /* the errno value with which it ended, or 0; read it atomically */

	/* The worker's own. */
	struct list link;
	bool parked;
	uint32_t batch; /* packets that it can send in one slice */
	uint64_t last_work;
};

struct worker;

int worker_start(unsigned index, const cpu_set_t *cpus, struct worker **ret, struct error *error);

/* Leaves its tasks as they are, between two polls. Takes NULL. */
void worker_stop(struct worker *worker);

/* These wait for the worker's answer, which takes one slice. */
void worker_attach(struct worker *worker, struct task *task);
void worker_detach(struct worker *worker, struct task *task);
void worker_end(struct worker *worker, struct task *task, int code);
void worker_restrict(struct worker *worker, struct task *task,
		     const struct destinations *destinations, uint64_t send_rate);

/* Returns whether the worker has gone round its loop since the last call, and asks it to again. */
bool worker_check(struct worker *worker);

uint64_t worker_busy_ns(const struct worker *worker);
