/* The library's own threads. */
#pragma once

#include <pthread.h>
#include <signal.h>
#include <string.h>

#include "common/error.h"

static inline int thread_start(pthread_t *thread, const char *name, void *(*run)(void *),
			       void *argument, struct error *error)
{
	sigset_t all, before;
	int code;

	/* The program's signals are not ours to take. */
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	code = pthread_create(thread, NULL, run, argument);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (code)
		return fail(error, code, "cannot start a thread: %s", strerror(code));
	pthread_setname_np(*thread, name);
	return 0;
}
