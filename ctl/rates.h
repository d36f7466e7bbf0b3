/* Two readings of the daemon's counters, and the rates between them. */
#pragma once

#include <jansson.h>

#include "proto/rpc.h"

/* The results of status, tenants and queues, with the times at which they were read. */
struct sample {
	json_t *status, *lists;
	uint64_t status_ns, queues_ns;
};

int sample_take(struct rpc *rpc, struct sample *ret, struct error *error);
void sample_clear(struct sample *sample);

/* A frame of `top`. Its rates are null unless `before` is of the same daemon. */
int rates_between(const struct sample *before, const struct sample *now, json_t *frame,
		  struct error *error);
