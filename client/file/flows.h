/* The destinations in a capture: which are wanted, and how much went to each. */
#pragma once

#include <pthread.h>

#include <gpudx/gpudx.h>

#include "common/error.h"

#define FLOWS_MAX_CHOICES 64

/* eCPRI's destination is all zeros. One thread counts; any may list. */
struct flows {
	struct flow_choice {
		struct gpudx_address to;
		bool any_ip, any_port;
	} choices[FLOWS_MAX_CHOICES];
	unsigned choice_count; /* none means all */

	pthread_mutex_t lock; /* over `count`, and which flow an entry is for */
	struct flow {
		struct gpudx_address to;
		uint64_t packets;
		uint64_t inherited; /* the rank of the flow that this one displaced */
	} seen[GPUDX_MAX_FLOWS];
	unsigned count;
	uint8_t hints[1024]; /* by hash: where in `seen` to look first */
};

/* `choice` is the value of flow=, or NULL. */
int flows_init(struct flows *flows, const char *choice, struct error *error);

/* With port 0, for unknown, says whether the packet may have been wanted. */
bool flows_want(const struct flows *flows, const struct gpudx_address *to);

void flows_count(struct flows *flows, const struct gpudx_address *to);

/* As gpudx_queue_get_flows(). */
int flows_list(struct flows *flows, struct gpudx_flow *ret, unsigned max);

/* Names the largest flows, for a message. */
void flows_format(struct flows *flows, char *text, size_t room);
