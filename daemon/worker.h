/* A thread that runs the data path of the queues given to it. */
#pragma once

#include <sched.h>

#include "common/list.h"
#include "drivers/driver.h"

#define MAX_WORKERS 512

/* What the workers keep of one user. It starts as zeros. */
struct account {
	uint64_t paid_until; /* on gpudx_now(): when the send rate will have caught up */
	_Alignas(128) uint16_t active_shares[MAX_WORKERS]; /* each worker writes its own */
};

/*
 * One tenant's claim on one worker's time. All but `account` starts as zeros, and is the worker's.
 */
struct share {
	struct account *account;
	struct list link;
	struct list active;
	unsigned tasks, active_tasks;
	int64_t credit; /* ns */
};

/* A queue as its worker sees it. */
struct task {
	struct channel channel;
	int (*poll)(struct channel *channel);
	struct share *share;
	uint64_t send_rate; /* payload bytes a second, or 0 for any */
	bool busy_poll;
	bool silent; /* its tenant is a kernel, which cannot ring the bell */
	/* An RMA queue: a tx task that its `fd` wakes too, that is timed, and that takes a budget
	 * of 0. */
	bool serves_peers;
	int ended; /* the errno value with which it ended, or 0; read it atomically */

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

/* These wait for the worker's answer, which takes one slice. If it is stuck, the daemon aborts. */
void worker_attach(struct worker *worker, struct task *task);
void worker_detach(struct worker *worker, struct task *task);
void worker_end(struct worker *worker, struct task *task, int code);
void worker_restrict(struct worker *worker, struct task *task,
		     const struct destinations *destinations, uint64_t send_rate);

/* Returns whether the worker has gone round its loop since the last call, and asks it to again. */
bool worker_check(struct worker *worker);

uint64_t worker_busy_ns(const struct worker *worker);
