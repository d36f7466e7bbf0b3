/*
 * A client of the native protocol, on one plain UDP socket: it needs no daemon. One thread at a
 * time may use a client. A function that fails returns a negative errno value, and stores a
 * sentence for matmul_last_error().
 */
#ifndef MATMUL_CLIENT_H
#define MATMUL_CLIENT_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MATMUL_MAX_IN_FLIGHT 1024

struct matmul_client;

/* Zero means the default in every field, and NULL options mean all defaults. */
struct matmul_options {
	uint32_t datagram;    /* most bytes in a datagram, 304 or more; default from the path MTU */
	bool busy_poll;       /* spin instead of sleeping */
	bool no_offload;      /* use neither GSO nor GRO */
	uint64_t deadline_ns; /* a call fails this long after it was submitted; default 60 s */
};

/* C = A x B, all row by row. The call and its matrices are on loan until it has ended. */
struct matmul_call {
	const float *a; /* m x k */
	const float *b; /* k x n */
	float *c;       /* m x n; holds garbage if the call fails */
	uint32_t m, k, n;
	int status; /* once ended: 0, -ETIMEDOUT, -EFBIG (for this server), or the socket's error */
	void *user;
};

struct matmul_stats {
	uint32_t datagram; /* the size in use */
	uint64_t sent;     /* datagrams */
	uint64_t received;
	uint64_t losses; /* times that something had to be sent or fetched again */
	uint64_t busy;   /* times that the server had no room */
};

/* Why this thread's latest failed function or call failed. */
const char *matmul_last_error(void);

/* `url` is udp://HOST:PORT. Sends nothing yet. */
int matmul_open(const char *url, const struct matmul_options *options, struct matmul_client **ret);

/* Abandons the calls in flight. Takes NULL. */
void matmul_close(struct matmul_client *client);

/* Queues a call; matmul_wait() sends all that are queued together. -EAGAIN if too many are. */
int matmul_submit(struct matmul_client *client, struct matmul_call *call);

/*
 * Sends and receives until calls have ended, stores up to `max` of them in `ended`, and returns how
 * many. Returns 0 after the timeout, or at once if no call is in flight.
 */
int matmul_wait(struct matmul_client *client, struct matmul_call **ended, unsigned max,
		uint64_t timeout_ns);

/* Submits one call, with no other in flight, waits for it, and returns its status. */
int matmul_multiply(struct matmul_client *client, struct matmul_call *call);

struct matmul_stats matmul_stats(const struct matmul_client *client);

#ifdef __cplusplus
}
#endif

#endif
