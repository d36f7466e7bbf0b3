/* A thread that runs the data path of the queues given to it. */
#pragma once

#include "common/list.h"
#include "drivers/driver.h"

/* A queue as its worker sees it. */
struct task {
	struct channel channel;
	int (*poll)(struct channel *channel);
	bool busy_poll;
	bool silent; /* its tenant is a kernel, which cannot ring the bell */
	int ended;   /* the errno value with which the worker ended it; read it atomically */

	/* The worker's own. */
	struct list link;
	bool parked;
	uint64_t last_work;
};

struct worker;

int worker_start(unsigned index, struct worker **ret, struct error *error);

/* It must have no tasks. Takes NULL. */
void worker_stop(struct worker *worker);

/* These wait for the worker's answer, so keep them off the control thread. */
void worker_attach(struct worker *worker, struct task *task);
void worker_detach(struct worker *worker, struct task *task);
