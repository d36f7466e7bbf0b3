/* Inside the client: the progress of each call. */
#ifndef MATMUL_TRANSFER_H
#define MATMUL_TRANSFER_H

#include "client.h"
#include "flow.h"
#include "link.h"

enum phase {
	ENDED,
	SENDING,
	WAITING,  /* for the first of the answer */
	FETCHING, /* the rest of it */
	RESTING,  /* after BUSY */
};

struct slot {
	struct matmul_call *call;
	struct matmul_header header; /* what all its datagrams share */
	enum phase phase;
	uint8_t *chunks; /* enum chunk_state: of A and B, then while FETCHING of C */
	uint32_t capacity, count;
	uint32_t cursor;  /* no chunk before it is WANTED */
	uint32_t asked;   /* chunks of C that have room kept for them */
	uint32_t missing; /* chunks of C */
	uint32_t next;    /* the chunk of C that is likely to come next */
	unsigned tries;
	uint64_t began, last, query; /* stamps: before this attempt, of its latest DATA and QUERY */
	uint64_t due, deadline;
};

struct matmul_client {
	struct matmul_options options;
	struct matmul_stats stats;
	struct flow flow;
	uint64_t now, token, serial;
	unsigned active;
	struct slot *order[MATMUL_MAX_IN_FLIGHT]; /* the active ones, oldest first, then the free */
	struct slot slots[MATMUL_MAX_IN_FLIGHT];
	struct link link;
};

static inline uint64_t earlier(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

int transfer_start(struct matmul_client *c, struct slot *s, struct matmul_call *call);
void transfer_end(struct matmul_client *c, struct slot *s, int status);

/* Sends all that may be sent, and returns when to come back. Silence counts once `drained`. */
uint64_t transfers_advance(struct matmul_client *c, bool drained);

/* The arguments of link_receive(); the context is the client. Guessing needs an active call. */
unsigned transfers_guess(const struct matmul_client *c, struct link_guess *guesses);
link_handler transfers_receive;

#endif
