/*
 * A task that has had work lately is active, and polled without pause. After that it is parked, and
 * its descriptor goes into epoll; only then, since a watched socket costs its sender time. A parked
 * task that nothing will signal is also on the timed list, polled at a rate that falls with idle
 * time. So a loop costs by the number of busy queues, not of open ones.
 */
#include "daemon/worker.h"

#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "common/bell.h"

#define US UINT64_C(1000)
#define SPIN (200 * US)          /* how long a task stays active with no work */
#define EVENT_INTERVAL (20 * US) /* between looks at epoll while some task is active */
#define MIN_NAP (50 * US)
#define MAX_NAP (4000 * US)

struct order {
	struct order *next;
	void (*run)(struct worker *worker, struct task *task);
	struct task *task;
	sem_t done;
};

struct worker {
	pthread_t thread;
	int epoll;
	int wake;
	struct order *orders; /* a stack; any thread pushes */

	struct list active, timed;
	unsigned parked;
	uint64_t now, last_work, last_events;
	bool stopping;
};

static bool is_tx(const struct task *task)
{
	return task->channel.ring.geometry.direction == TX;
}

/* The descriptor that tells when a parked task has work, or -1. */
static int signal_of(const struct task *task)
{
	if (is_tx(task))
		return task->silent ? -1 : task->channel.ring.bell;
	return task->channel.fd;
}

static void take_off(struct worker *w, struct task *task)
{
	if (task->parked && signal_of(task) >= 0)
		epoll_ctl(w->epoll, EPOLL_CTL_DEL, signal_of(task), NULL);
	w->parked -= task->parked;
	task->parked = false;
	list_remove(&task->link);
}

static void activate(struct worker *w, struct task *task)
{
	take_off(w, task);
	if (is_tx(task))
		gpudx_dev_store32(&task->channel.ring.shared.header->daemon_asleep, 0);
	task->last_work = w->last_work = w->now;
	list_append(&w->active, &task->link);
}

static void end(struct worker *w, struct task *task, int code)
{
	take_off(w, task);
	__atomic_store_n(&task->ended, code, __ATOMIC_RELAXED);
	ring_end(&task->channel.ring, code);
}

static void poll_parked(struct worker *w, struct task *task)
{
	int result;

	if (is_tx(task) && !task->silent)
		bell_arm(&task->channel.ring.shared.header->daemon_asleep);
	result = task->poll(&task->channel);

	list_remove(&task->link);
	if (result < 0)
		end(w, task, -result);
	else if (result == POLL_BUSY)
		activate(w, task);
	else if (result == POLL_BLOCKED || signal_of(task) < 0)
		list_append(&w->timed, &task->link);
}

static void park(struct worker *w, struct task *task)
{
	struct epoll_event event = { .events = EPOLLIN | EPOLLET, .data.ptr = task };

	/* If the kernel has no room to watch it, it stays active for another while. */
	task->last_work = w->now;
	if (signal_of(task) >= 0 && epoll_ctl(w->epoll, EPOLL_CTL_ADD, signal_of(task), &event) < 0)
		return;
	task->parked = true;
	w->parked++;
	poll_parked(w, task);
}

static void poll_active(struct worker *w)
{
	list_for_each(struct task, task, &w->active, link) {
		int result = task->poll(&task->channel);

		if (result == POLL_BUSY)
			task->last_work = w->last_work = w->now;
		else if (result < 0)
			end(w, task, -result);
		else if (!task->busy_poll && w->now - task->last_work > SPIN)
			park(w, task);
	}
}

/* Polls the timed tasks in turn: one, or each once. */
static void poll_timed(struct worker *w, bool all)
{
	struct list *last = all ? w->timed.prev : w->timed.next, *first;

	if (list_empty(&w->timed))
		return;
	do {
		first = w->timed.next;
		poll_parked(w, CONTAINER_OF(first, struct task, link));
	} while (first != last);
}

static void handle_events(struct worker *w, int timeout_ms)
{
	struct epoll_event events[64];
	int count = epoll_wait(w->epoll, events, ARRAY_SIZE(events), timeout_ms);

	w->now = w->last_events = gpudx_now();
	for (int i = 0; i < count; i++) {
		struct task *task = events[i].data.ptr;

		if (!task) /* an order: the loop finds it */
			continue;
		if (is_tx(task))
			bell_drain(task->channel.ring.bell);
		poll_parked(w, task);
	}
}

static void sleep_until_work(struct worker *w)
{
	uint64_t nap = MIN(MAX((w->now - w->last_work) / 8, MIN_NAP), MAX_NAP);
	struct pollfd ready = { .fd = w->epoll, .events = POLLIN };

	if (list_empty(&w->timed))
		handle_events(w, -1);
	else if (ppoll(&ready, 1, &(struct timespec){ .tv_nsec = (long)nap }, NULL) > 0)
		handle_events(w, 0);
}

static void obey(struct worker *w)
{
	struct order *order = __atomic_exchange_n(&w->orders, NULL, __ATOMIC_ACQUIRE), *next;

	for (; order; order = next) {
		next = order->next;
		order->run(w, order->task);
		sem_post(&order->done);
	}
}

static void *run(void *worker)
{
	struct worker *w = worker;

	for (;;) {
		w->now = gpudx_now();
		if (__atomic_load_n(&w->orders, __ATOMIC_RELAXED))
			obey(w);
		if (w->stopping)
			return NULL;
		poll_active(w);
		poll_timed(w, list_empty(&w->active));

		if (list_empty(&w->active))
			sleep_until_work(w);
		else if (w->parked && w->now - w->last_events > EVENT_INTERVAL)
			handle_events(w, 0);
	}
}

static void command(struct worker *w, void (*what)(struct worker *, struct task *),
		    struct task *task)
{
	struct order order = { .run = what, .task = task };

	sem_init(&order.done, 0, 0);
	while (!__atomic_compare_exchange_n(&w->orders, &order.next, &order, true, __ATOMIC_RELEASE,
					    __ATOMIC_RELAXED))
		;
	eventfd_write(w->wake, 1);
	while (sem_wait(&order.done) < 0 && errno == EINTR)
		;
	sem_destroy(&order.done);
}

void worker_attach(struct worker *w, struct task *task)
{
	list_init(&task->link);
	command(w, activate, task);
}

void worker_detach(struct worker *w, struct task *task)
{
	command(w, take_off, task);
}

static void worker_free(struct worker *w)
{
	close_fd(&w->epoll);
	close_fd(&w->wake);
	free(w);
}

int worker_start(unsigned index, struct worker **ret, struct error *error)
{
	/* Edge-triggered, so the counter never needs reading. */
	struct epoll_event event = { .events = EPOLLIN | EPOLLET };
	struct worker *w = aligned_alloc(128, round_up(sizeof(*w), 128));
	char name[16];

	if (!w)
		return fail_errno(error, "cannot start a worker");
	*w = (struct worker){ .epoll = epoll_create1(EPOLL_CLOEXEC),
			      .wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK) };
	list_init(&w->active);
	list_init(&w->timed);
	if (w->epoll >= 0 && w->wake >= 0 &&
	    epoll_ctl(w->epoll, EPOLL_CTL_ADD, w->wake, &event) == 0)
		errno = pthread_create(&w->thread, NULL, run, w);
	if (errno) {
		error_set_errno(error, "cannot start a worker");
		worker_free(w);
		return error_result(error);
	}
	snprintf(name, sizeof(name), "worker/%u", index);
	pthread_setname_np(w->thread, name);
	*ret = w;
	return 0;
}

static void stop(struct worker *w, struct task *none)
{
	(void)none;
	w->stopping = true;
}

void worker_stop(struct worker *w)
{
	if (!w)
		return;
	command(w, stop, NULL);
	pthread_join(w->thread, NULL);
	worker_free(w);
}
