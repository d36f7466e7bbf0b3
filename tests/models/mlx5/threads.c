/*
 * The threads that poll the UARs: without rest while there is work, and seldom when there is none.
 */
#include <pthread.h>
#include <signal.h>
#include <time.h>

#include "tests/models/mlx5/engine.h"

#define MOST_THREADS 64
#define SPIN_NS 30000
#define LONGEST_NAP_NS 1000000

static struct thread {
	pthread_t id;
	struct uar *uars;
} threads[MOST_THREADS];

static pthread_rwlock_t lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static pthread_mutex_t holding = PTHREAD_MUTEX_INITIALIZER;
static unsigned holders;
static bool paused, cut;
static atomic_bool is_stopping;

void lock_alone(void)
{
	pthread_rwlock_wrlock(&lock);
}

void lock_shared(void)
{
	pthread_rwlock_rdlock(&lock);
}

void unlock(void)
{
	pthread_rwlock_unlock(&lock);
}

uint64_t model_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static unsigned thread_count;
static const char *cut_path;

/* At the first UAR, so that a program can still set these for itself. */
static void read_environment(void)
{
	const char *text = getenv("GPUDX_CONNECTX_THREADS");
	char *end = NULL;
	unsigned long count = text ? strtoul(text, &end, 10) : 1;

	if (count < 1 || count > MOST_THREADS || (end && *end))
		model_abort("GPUDX_CONNECTX_THREADS must be from 1 to %d", MOST_THREADS);
	thread_count = (unsigned)count;
	cut_path = getenv("GPUDX_CONNECTX_CUT");
}

static unsigned count_threads(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, read_environment);
	return thread_count;
}

void threads_add_uar(struct uar *uar)
{
	static unsigned turn;
	struct thread *thread = &threads[turn++ % count_threads()];

	uar->next = thread->uars;
	thread->uars = uar;
}

void threads_remove_uar(struct uar *uar)
{
	for (unsigned i = 0; i < count_threads(); i++) {
		for (struct uar **link = &threads[i].uars; *link; link = &(*link)->next) {
			if (*link == uar) {
				*link = uar->next;
				return;
			}
		}
	}
}

static uint64_t serve(const struct thread *thread)
{
	uint64_t count = 0;

	for (struct uar *uar = thread->uars; uar; uar = uar->next)
		count += uar_serve(uar);
	return count;
}

static void *run(void *thread)
{
	uint64_t worked_at = model_now();

	while (!is_stopping) {
		uint64_t count, idle;

		lock_shared();
		count = paused ? 0 : serve(thread);
		unlock();
		if (count)
			worked_at = model_now();
		/* A nap adds an eighth at most to the time that nothing has come. */
		idle = model_now() - worked_at;
		if (idle > SPIN_NS) {
			long nap = idle / 8 < LONGEST_NAP_NS ? (long)(idle / 8) : LONGEST_NAP_NS;

			nanosleep(&(struct timespec){ .tv_nsec = nap }, NULL);
		}
	}
	return NULL;
}

static void start(void)
{
	sigset_t all, before;

	/* Signals are the program's, which may wait for them on a descriptor. */
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	is_stopping = false;
	for (unsigned i = 0; i < count_threads(); i++) {
		if (pthread_create(&threads[i].id, NULL, run, &threads[i]) != 0)
			model_abort("cannot start a thread");
		pthread_setname_np(threads[i].id, "connectx");
	}
	pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void threads_hold(void)
{
	pthread_mutex_lock(&holding);
	if (holders++ == 0)
		start();
	pthread_mutex_unlock(&holding);
}

void threads_release(void)
{
	pthread_mutex_lock(&holding);
	if (--holders == 0) {
		is_stopping = true;
		for (unsigned i = 0; i < count_threads(); i++)
			pthread_join(threads[i].id, NULL);
	}
	pthread_mutex_unlock(&holding);
}

void connectx_pause(bool is_paused)
{
	lock_alone();
	paused = is_paused;
	unlock();
}

uint64_t connectx_step(void)
{
	uint64_t count = 0;

	lock_alone();
	for (unsigned i = 0; i < count_threads(); i++)
		count += serve(&threads[i]);
	unlock();
	return count;
}

void connectx_cut_link(bool is_cut)
{
	lock_alone();
	cut = is_cut;
	unlock();
}

bool is_link_cut(void)
{
	return cut || (cut_path && access(cut_path, F_OK) == 0);
}
