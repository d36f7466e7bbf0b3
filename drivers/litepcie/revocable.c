#include "drivers/litepcie/revocable.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/mman.h>

#define MOST_MAPPINGS 256

/* `bytes` is 0 except while the mapping may be touched. */
static struct mapping {
	void *_Atomic start;
	_Atomic size_t bytes;
} mappings[MOST_MAPPINGS];

static struct sigaction before;

static void on_bus_error(int number, siginfo_t *info, void *context)
{
	int is_fault = info->si_code > 0;

	(void)context;
	for (struct mapping *m = mappings; is_fault && m < mappings + MOST_MAPPINGS; m++) {
		void *start = m->start;
		size_t bytes = m->bytes;

		if ((uintptr_t)info->si_addr - (uintptr_t)start < bytes &&
		    mmap(start, bytes, PROT_READ | PROT_WRITE,
			 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == start)
			return;
	}
	/* A fault comes again by itself. */
	sigaction(number, &before, NULL);
	if (!is_fault)
		raise(number);
}

static void catch_bus_errors(void)
{
	struct sigaction action = { .sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO };

	sigaction(SIGBUS, &action, &before);
}

void *revocable_map(int fd, size_t bytes, long offset)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	void *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, offset);

	if (start == MAP_FAILED)
		return NULL;
	pthread_once(&once, catch_bus_errors);
	for (struct mapping *m = mappings; m < mappings + MOST_MAPPINGS; m++) {
		void *none = NULL;

		if (atomic_compare_exchange_strong(&m->start, &none, start)) {
			m->bytes = bytes;
			return start;
		}
	}
	munmap(start, bytes);
	errno = EMFILE;
	return NULL;
}

void revocable_unmap(void *start, size_t bytes)
{
	for (struct mapping *m = mappings; m < mappings + MOST_MAPPINGS; m++) {
		if (m->start == start) {
			m->bytes = 0;
			m->start = NULL;
		}
	}
	munmap(start, bytes);
}
