/*
 * A task that has had work lately is active, and polled without pause. After that it is parked, and
 * its descriptor goes into epoll; only then, since a watched socket costs its sender time. A parked
 * task that nothing will signal is also on the timed list, polled at a rate that falls with idle
 * time. So a loop costs by the number of busy queues, not of open ones.
 *
 * Time goes to tenants by deficit round robin: each user gets a slice a round, split among their
 * tenants' shares, and a share sits out rounds for what it overruns. A round of idle shares is
 * short, so no time is wasted.
 */
#include "daemon/worker.h"

#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "common/bell.h"
#include "common/patience.h"
#include "daemon/untrusted.h"

#define US UINT64_C(1000)
#define SPIN (200 * US)          /* how long a task stays active with no work */
#define EVENT_INTERVAL (20 * US) /* between looks at epoll while some task is active */
#define SLICE (20 * US)
#define PACE_BURST (10 * GPUDX_MS) /* how far ahead of its rate a user may be; over MAX_NAP */
#define LEAST_BYTES 64             /* that a packet costs against a rate */
#define MIN_NAP (50 * US)
#define MAX_NAP (4000 * US)
#define PEERS UINT64_C(1)

struct order {
	struct order *next;
	void (*run)(struct worker *worker, const struct order *order);
	struct task *task;
	int code;
	const struct destinations *destinations;
	uint64_t send_rate;
	sem_t done;
};

struct worker {
	pthread_t thread;
	unsigned index;
	int epoll;
	int wake;
	struct order *orders; /* a stack; any thread pushes */

	struct list active; /* shares that have active tasks */
	struct list timed;  /* tasks */
	unsigned shares, parked;
	uint64_t now, last_work, last_events;
	uint64_t alarm; /* when a nap must end for a timed packet, or 0 */
	bool stopping;

	uint64_t loops, busy_ns; /* any thread reads these */
	uint64_t loops_checked;  /* the control thread's */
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

/* A second one, or -1. In epoll, its task's address has PEERS added. */
static int peers_signal_of(const struct task *task)
{
	return task->serves_peers ? task->channel.fd : -1;
}

static bool watch(struct worker *w, int fd, uint64_t data)
{
	struct epoll_event event = { .events = EPOLLIN | EPOLLET, .data.u64 = data };

	return fd < 0 || epoll_ctl(w->epoll, EPOLL_CTL_ADD, fd, &event) == 0;
}

static void unwatch(struct worker *w, int fd)
{
	if (fd >= 0)
		epoll_ctl(w->epoll, EPOLL_CTL_DEL, fd, NULL);
}

static void rest(struct worker *w, struct share *share)
{
	list_remove(&share->link);
	share->account->active_shares[w->index]--;
}

static void take_off(struct worker *w, struct task *task)
{
	if (task->parked) {
		unwatch(w, signal_of(task));
		unwatch(w, peers_signal_of(task));
		w->parked--;
	} else if (!list_empty(&task->link) && --task->share->active_tasks == 0) {
		rest(w, task->share);
	}
	task->parked = false;
	list_remove(&task->link);
}

static void activate(struct worker *w, struct task *task)
{
	take_off(w, task);
	if (is_tx(task))
		gpudx_dev_store32(&task->channel.ring.shared.header->daemon_asleep, 0);
	task->last_work = w->last_work = w->now;
	list_append(&task->share->active, &task->link);
	if (task->share->active_tasks++ == 0) {
		list_append(&w->active, &task->share->link);
		task->share->account->active_shares[w->index]++;
	}
}

static void end(struct worker *w, struct task *task, int code)
{
	take_off(w, task);
	if (task->channel.silence)
		task->channel.silence(&task->channel);
	__atomic_store_n(&task->ended, code, __ATOMIC_RELAXED);
	ring_end(&task->channel.ring, code);
}

static int poll_paced(struct worker *w, struct task *task)
{
	const struct ring *ring = &task->channel.ring;
	uint64_t *paid_until = &task->share->account->paid_until,
		 paid = gpudx_dev_load64(paid_until);
	uint64_t burst = task->send_rate / (GPUDX_SECOND / PACE_BURST);
	uint64_t packets = ring->counters.packets, bytes = ring->counters.bytes, cost;
	int result;

	if (paid > w->now + PACE_BURST) {
		task->channel.budget = 0;
		/* Peers go on meanwhile, and so does a device that must be silenced. */
		if (task->serves_peers || task->channel.silence)
			return task->poll(&task->channel);
		return POLL_BLOCKED;
	}
	burst /= MAX(ring->geometry.max_packet, LEAST_BYTES);
	task->channel.budget = (uint32_t)MIN(task->channel.budget, MAX(burst, 1));
	result = task->poll(&task->channel);

	bytes = MAX(ring->counters.bytes - bytes, (ring->counters.packets - packets) * LEAST_BYTES);
	cost = (uint64_t)MIN(((unsigned __int128)bytes * GPUDX_SECOND + task->send_rate - 1) /
				     task->send_rate,
			     UINT64_MAX / 1024);
	while (cost && !gpudx_dev_cas64(paid_until, paid, MAX(paid, w->now) + cost))
		paid = gpudx_dev_load64(paid_until);
	return result;
}

/* A task whose next packet is timed spins for the last of its wait, since a nap may overrun. */
static bool is_nearly_due(const struct task *task)
{
	return task->channel.ring.timing.hold_ns && task->channel.ring.timing.hold_ns <= SPIN;
}

static int hold(struct worker *w, struct task *task)
{
	uint64_t alarm = w->now + task->channel.ring.timing.hold_ns - SPIN;

	if (is_nearly_due(task))
		task->last_work = w->now;
	else if (!w->alarm || alarm < w->alarm)
		w->alarm = alarm;
	return POLL_BLOCKED;
}

/* Polls once, and charges the task's share for the time. */
static int poll_task(struct worker *w, struct task *task)
{
	uint64_t start = w->now, head = task->channel.ring.head, took;
	int result;

	/* A batch cannot be interrupted, so where there are neighbours it must fit a slice. */
	task->channel.budget = w->shares > 1 ? task->batch : UINT32_MAX;
	task->channel.ring.timing = (struct ring_timing){ 0 };
	result = task->send_rate ? poll_paced(w, task) : task->poll(&task->channel);
	w->now = gpudx_now();
	took = w->now - start;
	task->share->credit -= (int64_t)MIN(took, MAX_NAP);
	if (result != POLL_BUSY)
		return result >= 0 && task->channel.ring.timing.hold_ns ? hold(w, task) : result;

	counter_add(&w->busy_ns, took);
	task->last_work = w->last_work = w->now;
	if (is_tx(task) && w->shares > 1) {
		uint64_t fit = (task->channel.ring.head - head) * SLICE / (took + 1);

		/* Small batches say little, since their cost is mostly fixed. */
		task->batch =
			(uint32_t)MAX(MIN(fit, 2 * (uint64_t)task->batch), task->batch / 2 + 1);
	}
	return result;
}

static void poll_parked(struct worker *w, struct task *task)
{
	int result;

	if (is_tx(task) && !task->silent)
		bell_arm(&task->channel.ring.shared.header->daemon_asleep);
	result = poll_task(w, task);
	/* No rounds pass for a share that is not active, so it must not run up a debt. */
	if (result != POLL_BUSY && !task->share->active_tasks)
		task->share->credit = 0;

	list_remove(&task->link);
	if (result < 0)
		end(w, task, -result);
	else if (result == POLL_BUSY || is_nearly_due(task))
		activate(w, task);
	else if (result == POLL_BLOCKED || signal_of(task) < 0 || task->serves_peers)
		list_append(&w->timed, &task->link);
}

static void park(struct worker *w, struct task *task)
{
	/* If the kernel has no room to watch it, it stays active for another while. */
	task->last_work = w->now;
	if (!watch(w, signal_of(task), (uintptr_t)task))
		return;
	if (!watch(w, peers_signal_of(task), (uintptr_t)task + PEERS)) {
		unwatch(w, signal_of(task));
		return;
	}
	take_off(w, task);
	task->parked = true;
	w->parked++;
	poll_parked(w, task);
}

/* Polls a share's tasks in turn, until its slice is used or none of them has work. */
static void poll_share(struct worker *w, struct share *share)
{
	int64_t slice = (int64_t)(SLICE / share->account->active_shares[w->index]);

	share->credit = MIN(share->credit + slice, slice);
	for (unsigned idle = 0; share->credit > 0 && idle < share->active_tasks;) {
		struct task *task = CONTAINER_OF(share->active.next, struct task, link);
		int result = poll_task(w, task);

		list_remove(&task->link);
		list_append(&share->active, &task->link);
		idle = result == POLL_BUSY ? 0 : idle + 1;
		if (result < 0)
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

static void answer_bell(struct worker *w, struct task *task)
{
	char bytes[256];
	size_t count;

	if (untrusted_has_descriptors(task->channel.ring.bell, &count)) {
		end(w, task, EPROTO);
		return;
	}
	if (count)
		recv(task->channel.ring.bell, bytes, count, MSG_DONTWAIT);
	/* Even with nothing to send, so that a tenant who only rings pays from its share. */
	activate(w, task);
}

static void handle_events(struct worker *w, int timeout_ms)
{
	struct epoll_event events[64];
	int count = epoll_wait(w->epoll, events, ARRAY_SIZE(events), timeout_ms);

	w->now = w->last_events = gpudx_now();
	for (int i = 0; i < count; i++) {
		struct task *task = (struct task *)(uintptr_t)(events[i].data.u64 & ~PEERS);

		/* The loop finds an order; and a task's other descriptor may have woken it. */
		if (!task || !task->parked)
			continue;
		if (is_tx(task) && !(events[i].data.u64 & PEERS))
			answer_bell(w, task);
		else
			poll_parked(w, task);
	}
}

static void sleep_until_work(struct worker *w)
{
	uint64_t nap = MIN(MAX((w->now - w->last_work) / 8, MIN_NAP), MAX_NAP);
	struct pollfd ready = { .fd = w->epoll, .events = POLLIN };

	if (w->alarm)
		nap = MIN(nap, w->alarm - MIN(w->alarm, w->now));
	w->alarm = 0;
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
		order->run(w, order);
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
		counter_add(&w->loops, 1);
		list_for_each(struct share, share, &w->active, link)
			poll_share(w, share);
		poll_timed(w, list_empty(&w->active));

		if (list_empty(&w->active))
			sleep_until_work(w);
		else if (w->parked && w->now - w->last_events > EVENT_INTERVAL)
			handle_events(w, 0);
	}
}

/* Not sem_clockwait(), which ThreadSanitizer does not know. */
static void await_order(struct order *order)
{
	struct patience patience = { 0 };
	struct timespec until;

	do {
		patience_or_abort(&patience, "a worker");
		clock_gettime(CLOCK_REALTIME, &until);
		until.tv_sec++;
	} while (sem_timedwait(&order->done, &until) < 0);
}

static void command(struct worker *w, struct order order)
{
	sem_init(&order.done, 0, 0);
	while (!__atomic_compare_exchange_n(&w->orders, &order.next, &order, true, __ATOMIC_RELEASE,
					    __ATOMIC_RELAXED))
		;
	eventfd_write(w->wake, 1);
	await_order(&order);
	sem_destroy(&order.done);
}

static void on_attach(struct worker *w, const struct order *order)
{
	struct task *task = order->task;

	if (task->share->tasks++ == 0) {
		list_init(&task->share->active);
		w->shares++;
	}
	list_init(&task->link);
	task->batch = 8;
	if (!task->ended)
		activate(w, task);
	/* It comes back after each control call, and should not spin for each. */
	if (task->serves_peers)
		task->last_work = 0;
}

void worker_attach(struct worker *w, struct task *task)
{
	command(w, (struct order){ .run = on_attach, .task = task });
}

static void on_detach(struct worker *w, const struct order *order)
{
	take_off(w, order->task);
	w->shares -= --order->task->share->tasks == 0;
}

void worker_detach(struct worker *w, struct task *task)
{
	command(w, (struct order){ .run = on_detach, .task = task });
}

static void on_end(struct worker *w, const struct order *order)
{
	if (!order->task->ended)
		end(w, order->task, order->code);
}

void worker_end(struct worker *w, struct task *task, int code)
{
	command(w, (struct order){ .run = on_end, .task = task, .code = code });
}

static void on_restrict(struct worker *w, const struct order *order)
{
	(void)w;
	order->task->channel.destinations = *order->destinations;
	order->task->send_rate = order->send_rate;
}

void worker_restrict(struct worker *w, struct task *task, const struct destinations *destinations,
		     uint64_t send_rate)
{
	command(w, (struct order){ .run = on_restrict,
				   .task = task,
				   .destinations = destinations,
				   .send_rate = send_rate });
}

bool worker_check(struct worker *w)
{
	uint64_t before = w->loops_checked;

	w->loops_checked = counter_read(&w->loops);
	eventfd_write(w->wake, 1);
	return w->loops_checked != before;
}

uint64_t worker_busy_ns(const struct worker *w)
{
	return counter_read(&w->busy_ns);
}

static void worker_free(struct worker *w)
{
	close_fd(&w->epoll);
	close_fd(&w->wake);
	free(w);
}

static int spawn(struct worker *w, const cpu_set_t *cpus)
{
	/* Edge-triggered, so the counter never needs reading. */
	struct epoll_event event = { .events = EPOLLIN | EPOLLET };
	pthread_attr_t attributes;
	int code;

	if (w->epoll < 0 || w->wake < 0 || epoll_ctl(w->epoll, EPOLL_CTL_ADD, w->wake, &event) < 0)
		return errno;
	pthread_attr_init(&attributes);
	code = pthread_attr_setaffinity_np(&attributes, sizeof(*cpus), cpus);
	if (!code)
		code = pthread_create(&w->thread, &attributes, run, w);
	pthread_attr_destroy(&attributes);
	return code;
}

int worker_start(unsigned index, const cpu_set_t *cpus, struct worker **ret, struct error *error)
{
	struct worker *w = aligned_alloc(128, round_up(sizeof(*w), 128));
	char name[16];

	if (!w)
		return fail_errno(error, "cannot start a worker");
	*w = (struct worker){ .index = index,
			      .epoll = epoll_create1(EPOLL_CLOEXEC),
			      .wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
			      .loops_checked = UINT64_MAX };
	list_init(&w->active);
	list_init(&w->timed);
	errno = spawn(w, cpus);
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

static void on_stop(struct worker *w, const struct order *order)
{
	(void)order;
	w->stopping = true;
}

void worker_stop(struct worker *w)
{
	if (!w)
		return;
	command(w, (struct order){ .run = on_stop });
	pthread_join(w->thread, NULL);
	worker_free(w);
}
