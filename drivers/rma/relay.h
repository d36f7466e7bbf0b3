/*
 * A back end that carries operations as messages, over any transport that is reliable. It needs
 * neither order nor atomics. The target's worker checks each operation against its exports and
 * applies it through the stager. A relay belongs to whichever thread has its queue.
 *
 * The relay owns all buffers. It gives a receive buffer back whatever its peers do, so a transport
 * that makes senders wait for one cannot deadlock.
 */
#pragma once

#include "drivers/rma/rma.h"

#define RELAY_HEADER_BYTES 32
#define RELAY_PEER_BYTES (4 * KiB) /* covers what it keeps for each */

struct relay;

struct relay_buffer {
	void *context[8]; /* the transport's, while it has the buffer */
	char *bytes;      /* in relay_memory(), with room for `message_bytes` */
	bool is_for_receiving;

	/* To send: `size` bytes, and then the tail, which lies in a host attachment. */
	uint32_t size, tail_size;
	const void *tail;
	const struct rma_window *tail_window;
	bool is_last; /* abandon() follows relay_sent(), so that should mean that it has arrived */
};

/* These run on the worker, and within the relay's control calls. None blocks or allocates. */
struct relay_transport {
	uint32_t message_bytes;                 /* a multiple of 4096 */
	uint32_t send_buffers, receive_buffers; /* for all peers together; at least 4 of each */
	uint32_t inject_bytes;                  /* at least RELAY_HEADER_BYTES */
	uint32_t tail_bytes;                    /* the least that is worth a tail; 0 for no tails */
	bool is_ordered;     /* relay_received() sees a peer's messages in order */
	bool may_send_early; /* before the other side has connected */

	/*
	 * Both return 0, -EAGAIN to be asked again later, or another error if the peer is lost.
	 * send() leads to relay_sent(), perhaps within the call. inject() copies the bytes.
	 */
	int (*send)(struct relay_transport *t, uint32_t peer, struct relay_buffer *buffer);
	int (*inject)(struct relay_transport *t, uint32_t peer, const void *bytes, uint32_t size);

	/* Takes a buffer for a message from any peer. Returns 0, -EAGAIN, or an error for good. */
	int (*receive)(struct relay_transport *t, struct relay_buffer *buffer);

	/* Reaps completions, and returns whether there were any. */
	bool (*poll)(struct relay_transport *t);

	/*
	 * Says, once, that a peer has ended: FAULT_GONE if either side did so on purpose and
	 * politely, or else FAULT_UNREACHABLE. Its sends must now end soon, even if it is dead.
	 * Optional if they always do.
	 */
	void (*abandon)(struct relay_transport *t, uint32_t peer, enum rma_fault why);
};

/* The transport outlives the relay, but must have stopped using the buffers before its end. */
int relay_create(struct rma_queue *q, struct relay_transport *transport, struct relay **ret,
		 struct error *error);
void relay_destroy(struct relay *relay);

/* The pages that hold all buffers. Register them before any other call. */
void *relay_memory(const struct relay *relay, size_t *ret_size);

/*
 * For the proxy, or for a driver's own back end to pass some operations to. Its progress() polls
 * the transport and the stager. An import needs nothing of a window's back-end fields: the relay
 * keeps the key's place in `key`, and leaves `address` and `state` to the driver.
 */
struct rma_backend *relay_backend(struct relay *relay);

/*
 * What a driver's calls of the same names must do. Connect once the transport can send to the
 * peer. Disconnect while it still can; that polls the transport, and ends in abandon(). Drop may
 * poll it too.
 */
int relay_connect(struct relay *relay, uint32_t peer, struct error *error);
void relay_disconnect(struct relay *relay, uint32_t peer, bool is_polite);
void relay_import(struct relay *relay, struct rma_window *w, const struct rma_key *key);
void relay_drop(struct relay *relay, struct rma_window *w);

/* A driver's import() and drop(), if its queues' back end is the relay's own. */
int relay_only_import(struct rma_queue *q, struct rma_window *w, const struct rma_key *key,
		      struct error *error);
void relay_only_drop(struct rma_queue *q, struct rma_window *w);

/* For the transport. A receive that failed has a size of 0. */
void relay_sent(struct relay *relay, struct relay_buffer *buffer, bool is_ok);
void relay_received(struct relay *relay, struct relay_buffer *buffer, uint32_t size);

/* The other side has connected, so its silence now counts. A key or a message shows that too. */
void relay_watch(struct relay *relay, uint32_t peer);

/*
 * The transport knows that a peer is lost. The queue faults at the next progress(), unless a
 * goodbye has been received by then. Harmless for a peer that has ended or never connected.
 */
void relay_lost(struct relay *relay, uint32_t peer);

/*
 * For a driver that also reaches a peer by itself. Its own add must wait until the relay's puts and
 * adds to that peer have settled, and then for no fault; relay_ask() hurries that. The relay's adds
 * follow the driver's puts if the transport keeps a message behind them.
 */
bool relay_is_settled(const struct relay *relay, uint32_t peer);
void relay_ask(struct relay *relay, uint32_t peer);
