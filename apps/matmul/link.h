/* The client's socket: datagrams in batches, with GSO and GRO where the kernel has them. */
#ifndef MATMUL_LINK_H
#define MATMUL_LINK_H

#include <sys/socket.h>

#include "client.h"
#include "protocol.h"

#define LINK_OUT 256 /* datagrams sent by one system call */
#define LINK_IN 16   /* datagrams, or GRO trains, received by one */

union link_control {
	char bytes[CMSG_SPACE(sizeof(int))];
	size_t align;
};

struct link {
	int fd;
	int error; /* the socket's first, until the owner clears it */
	bool was_empty;
	bool gso;
	uint32_t chunk; /* floats in a full datagram */
	uint32_t room;  /* what the socket holds, counted as windows are */
	unsigned queued;
	struct matmul_header headers[LINK_OUT];
	struct iovec parts[LINK_OUT][3];
	uint8_t in[LINK_IN][65536];
};

/* Where a chunk of an answer belongs, so that the kernel can put it there. */
struct link_guess {
	uint64_t id;
	uint32_t index;
	struct iovec place;
};

typedef void link_handler(void *context, const struct matmul_header *header, const void *payload,
			  size_t size);

int link_open(struct link *link, const char *url, const struct matmul_options *options);

/* Both parts of the payload must stay in place until link_flush(). */
void link_queue(struct link *link, const struct matmul_header *header, struct iovec first,
		struct iovec second);

void link_flush(struct link *link);

/* Sleeps until something can be received, or for the timeout. */
void link_poll(struct link *link, uint64_t timeout_ns);

/*
 * Hands over what has arrived, without waiting. The first datagrams land on the guessed places,
 * right or wrong. Returns whether the socket is now empty.
 */
bool link_receive(struct link *link, const struct link_guess *guesses, unsigned guessed,
		  link_handler *handle, void *context);

#endif
