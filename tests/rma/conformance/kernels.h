/* What the suite asks of whoever posts: CPU code, a stream, or its kernels. */
#pragma once

#include <gpudx/detail/sync.h>
#include <gpudx/place.h>

#define BLOCK_THREADS 96
#define CROWD_BLOCKS 4

enum call {
	PUT,
	PUT_VALUE,
	PUT_SIGNAL,
	GET,
	ADD,
	FLUSH,
	WAIT,
	NOTIFY,
	TAKE,
};

struct step {
	enum call call;
	gpudx_place to, from;
	uint64_t size;
	gpudx_place word;
	uint64_t value; /* or an addend, or an id */
	struct gpudx_how how;

	/* Results, as the scope's last thread saw them. */
	int32_t status;
	struct gpudx_completion completion;
};

/* Each poster stops at its first step that fails. */
struct script_args {
	struct gpudx_rma_descriptor q;
	uint32_t count;
	struct step *steps;
};

#define ROUND_ROOM 5120
#define MOST_WINDOW 64
#define MOST_ROLES 8

/*
 * One end of a flow of put-and-signal rounds. The sender may be `window` rounds ahead of the
 * receiver, which checks each round and answers it by adding 1.
 */
struct role {
	struct gpudx_rma_descriptor q;
	struct gpudx_how how;
	bool sends;
	uint32_t seed, rounds, window;
	uint8_t *bytes;           /* a ROUND_ROOM for each round of the window, */
	gpudx_place mine, theirs; /* and its place at both ends */
	gpudx_place my_word, their_word;
};

struct outcome {
	int32_t status;
	uint32_t rounds;
	uint32_t stale; /* 1 + the offset of a wrong byte in the next round, or 0 */
};

/* Block i plays role i. */
struct rounds_args {
	struct role roles[MOST_ROLES];
	struct outcome *outcomes;
};

struct round {
	uint32_t key, at, size;
	uint64_t addend;
	bool is_split;   /* several puts, and then a signal with no data */
	bool is_polled;  /* the receiver's waits come and go */
	bool is_delayed; /* the sender gives the receiver time to settle into its wait */
};

GPUDX_INLINE struct round round_of(const struct role *role, uint32_t number)
{
	uint64_t x = ((uint64_t)role->seed << 32 | number) * 0x9e3779b97f4a7c15;
	struct round r;
	uint32_t kind;

	x = (x ^ x >> 29) * 0xbf58476d1ce4e5b9;
	x ^= x >> 32;
	kind = x % 16;
	r.key = number / role->window + role->seed;
	r.at = number % role->window * ROUND_ROOM + (x >> 4 & 1 ? 0 : (uint32_t)(x >> 5) % 16);
	r.size = (uint32_t)(x >> 40);
	r.size = kind < 6    ? 2 + r.size % 12
		 : kind < 12 ? 250 + r.size % 12
		 : kind < 15 ? 2 + r.size % 500
			     : 2 + r.size % 5000;
	/* On both sides of what a slot and a letter can hold. */
	r.addend = (x >> 9) % 8 ? 1 : (UINT64_C(1) << (x >> 12 & 1 ? 27 : 48)) - (x >> 13 & 1);
	r.is_split = (x >> 14) % 8 == 0;
	r.is_polled = (x >> 17) % 4 == 0;
	r.is_delayed = role->window == 1 && (x >> 19) % 4 == 0;
	return r;
}

/* It differs from what the last 255 rounds left in that place. */
GPUDX_INLINE uint8_t round_byte(const struct round *r, uint32_t i)
{
	return (uint8_t)(r->key + ((r->at + i) * 2654435761U >> 24));
}

/* A time slice is a millisecond or two, and a switch alone takes some hundred microseconds. */
#define STALL_NS 200000

struct vigil {
	uint32_t has_started, should_end, stalls;
};

/* Counts the gaps in its own running time. */
struct vigil_args {
	struct vigil *vigil;
	uint64_t timeout_ns;
};
