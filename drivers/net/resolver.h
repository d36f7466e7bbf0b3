/* What passes between a worker's table of hops (hops.c) and its interface's thread (netif.c). */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "drivers/net/netif.h"

enum inquiry_state {
	INQUIRY_FREE,
	INQUIRY_ASKED, /* the thread has the rest until it answers */
	INQUIRY_ANSWERED,
};

/* A ring is sent in order, so a queue needs only one at a time. */
struct inquiry {
	_Atomic enum inquiry_state state;
	struct gpudx_address local, peer;
	int ttl;
	bool was_silent, is_first;
	uint64_t give_up_ms; /* 0 until the thread has looked */

	struct hop answer;
	uint64_t era;

	struct inquiry *next; /* under the interface's lock */
};

struct netif {
	_Atomic uint64_t era; /* from 1; an answer from an earlier one may be wrong */
	_Atomic uint32_t mtu;
	atomic_bool up, stopping;
	unsigned index;
	int bell;

	pthread_mutex_t lock;
	struct inquiry *inquiries;

	/* The thread's. */
	struct nl_sock *line, *news;
	bool has_vlans, started;
	pthread_t thread;
};
