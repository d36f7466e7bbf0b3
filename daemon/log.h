/* One printable line an event: to the journal, with fields, or else to standard error. */
#pragma once

#include <sys/socket.h>
#include <syslog.h>

#include "common/util.h"

/* Finds out whether standard error is the journal. */
void log_init(void);

/* `level` is one of syslog's. Any thread may log. */
void log_line(int level, const char *format, ...) PRINTF_LIKE(2, 3);

struct log_subject {
	struct ucred peer;
	uint64_t tenant; /* or 0 */
	const char *name;
};

/*
 * For what a tenant can cause at will. Each user's lines past a rate are counted, not written.
 * `subject` may be NULL. For the control thread.
 */
void log_limited(int level, const struct log_subject *subject, const char *format, ...)
	PRINTF_LIKE(3, 4);
