/*
 * Jobs run in the thread pool. But a tenant with RMA peers may wait for one that has stalled, so
 * such tenants get half the pool at most, and beyond that a thread for each job.
 */
#include <pthread.h>

#include "daemon/rma/rma.h"

struct job_thread {
	uv_async_t has_run;
	pthread_t thread;
	struct tenant *tenant;
};

static bool has_peers(struct tenant *t)
{
	list_for_each(struct queue, q, &t->queues, tenant_link)
		if (q->rma && q->rma->charged_peers)
			return true;
	return false;
}

static void run_in_pool(uv_work_t *work)
{
	struct tenant *t = work->data;

	t->job.result = t->job.run(t);
}

static void done_in_pool(uv_work_t *work, int status)
{
	struct tenant *t = work->data;

	(void)status;
	t->daemon->pooled_peer_jobs -= t->job.may_stall;
	t->job.done(t);
}

static void *run_alone(void *job_thread)
{
	struct job_thread *j = job_thread;

	j->tenant->job.result = j->tenant->job.run(j->tenant);
	uv_async_send(&j->has_run);
	return NULL;
}

static void free_thread(uv_handle_t *handle)
{
	free(handle->data);
}

static void done_alone(uv_async_t *handle)
{
	struct job_thread *j = handle->data;

	pthread_join(j->thread, NULL);
	uv_close((uv_handle_t *)handle, free_thread);
	j->tenant->job.done(j->tenant);
}

static bool start_alone(struct tenant *t)
{
	struct job_thread *j = malloc(sizeof(*j));

	if (!j || uv_async_init(&t->daemon->loop, &j->has_run, done_alone) < 0) {
		free(j);
		return false;
	}
	j->has_run.data = j;
	j->tenant = t;
	if (pthread_create(&j->thread, NULL, run_alone, j) == 0)
		return true;
	uv_close((uv_handle_t *)&j->has_run, free_thread);
	return false;
}

void tenant_start_job(struct tenant *t, int (*run)(struct tenant *), void (*done)(struct tenant *))
{
	uv_poll_stop(&t->readable);
	t->job.work.data = t;
	t->job.reloads = t->daemon->reload_applied;
	t->job.run = run;
	t->job.done = done;
	t->job.may_stall = has_peers(t);
	if (t->job.may_stall && t->daemon->pooled_peer_jobs >= POOL_THREADS / 2 && start_alone(t))
		return;
	t->daemon->pooled_peer_jobs += t->job.may_stall;
	uv_queue_work(&t->daemon->loop, &t->job.work, run_in_pool, done_in_pool);
}
