/*
 * A deadline for a wait that only a fault can make long. A pause of the whole process, as under a
 * debugger, counts for a second at most, since whatever is awaited may have been paused too.
 */
#pragma once

#include <stdio.h>

#include <gpudx/detail/sync.h>

#include "common/util.h"

/* Longer than the service's watchdog, which acts first where there is one. */
#define STUCK_SECONDS 30

/* Starts as zeros. */
struct patience {
	uint64_t waited_ns, asked_at;
};

/* Ask at least once a second. */
static inline bool patience_lasts(struct patience *p, unsigned seconds)
{
	uint64_t now = gpudx_now();

	if (p->asked_at)
		p->waited_ns += MIN(now - p->asked_at, GPUDX_SECOND);
	p->asked_at = now;
	return p->waited_ns < seconds * GPUDX_SECOND;
}

/*
 * For a wait that cannot be left, since `what` might still use memory that would then be freed. The
 * process ends instead, which ends its tenants' waits too.
 */
static inline void patience_or_abort(struct patience *p, const char *what)
{
	if (patience_lasts(p, STUCK_SECONDS))
		return;
	fprintf(stderr, "%s: %s has been stuck for %d s; aborting\n", program_invocation_short_name,
		what, STUCK_SECONDS);
	abort();
}
