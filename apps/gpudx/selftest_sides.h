/* The two processors that can do the self-test's rounds. */
#ifndef GPUDX_SELFTEST_SIDES_H
#define GPUDX_SELFTEST_SIDES_H

#include "commands.h"
#include "selftest_round.h"

#define SELFTEST_MAX_ROUND 4096 /* packets */

enum selftest_job {
	SELFTEST_SEND,
	SELFTEST_CHECK,
};

/* Fills in `count` findings, or fewer if the last has a status. */
void selftest_on_cpu(enum selftest_job job, struct gpudx_queue *queue, struct selftest_round round,
		     unsigned count);

/* Returns room for a round's findings, which lasts until selftest_close_gpu(); or NULL. */
struct selftest_finding *selftest_open_gpu(void);
void selftest_close_gpu(void);

int selftest_on_gpu(enum selftest_job job, struct gpudx_queue *queue, struct selftest_round round,
		    unsigned count);

#endif
