/* What the relay's files share. */
#pragma once

#include "common/list.h"
#include "drivers/rma/relay.h"
#include "drivers/rma/relay_wire.h"
#include "drivers/rma/stager.h"

#define LINK_FLIGHTS 64

/* A message on its way out. */
struct parcel {
	struct relay_buffer buffer;
	struct list node;  /* in its link's queue, the free list or the orphans; or being sent */
	struct link *link; /* NULL once that has ended */
	uint64_t job;      /* the last read into it, or 0 */
	uint64_t since;
	struct wire_record *signal; /* its last record with one */
	uint32_t seq;
	uint8_t flags;
	bool is_closed;
};

/* A message that has come in. It is applied, and retired once the stager has written it all. */
struct arrival {
	struct relay_buffer *buffer;
	struct link *link; /* NULL if it is to be ignored */
	uint32_t size;
	uint32_t at; /* the next record; 0 before the header */
	uint32_t seq;
	uint8_t flags;

	/* What its retirement completes. */
	uint64_t job;
	uint32_t applied;
	uint32_t gets; /* a bit for each */
};

/* Puts and adds that end when a message is acknowledged. */
struct flight {
	uint32_t seq;
	rma_ticket ticket;
	uint32_t count;
};

struct get {
	uint64_t local; /* 0 once that has been dropped */
	uint32_t size, left;
	rma_ticket ticket;
};

/* A peer's get. */
struct request {
	uint64_t place;
	uint32_t size, done;
	uint8_t get;
};

/* What is left of a message that overtook another. */
struct early {
	uint64_t signal, addend;
	bool is_here;
	uint8_t refusal;
};

struct link {
	uint32_t peer;
	enum rma_fault end; /* 0 while it lives */
	bool is_watched;    /* the other side is known to have connected */
	bool is_lost, is_leaving;
	uint64_t heard, advanced; /* when anything last came, and anything that we waited for */
	struct list busy, unasked;

	/* Towards the peer. */
	struct list queue;
	uint32_t parcels; /* queued or being sent */
	uint32_t next_seq, acked;
	uint32_t first_flight, next_flight;
	uint32_t open_gets;     /* a bit for each */
	struct rma_op long_put; /* what is left of it, if its size is not 0 */
	rma_ticket long_ticket;
	bool asks;       /* for an acknowledgement, after the long put */
	bool puts_first; /* before replies */

	/* From the peer. All messages before these have gone to the stager, and left it. */
	uint32_t expected, applied;
	uint32_t told, asked;
	bool is_asked;
	uint8_t refusal;
	uint64_t owed_since;
	uint32_t first_request, next_request;

	struct flight flights[LINK_FLIGHTS];
	struct get gets[WIRE_GETS];
	struct request requests[WIRE_GETS];
	struct early early[WIRE_WINDOW];
};

struct relay {
	struct rma_backend backend;
	struct rma_queue *q;
	struct relay_transport *transport;
	struct link **links; /* by peer */
	struct list busy;    /* links that may have something to send */
	struct list unasked; /* links with messages whose acknowledgement has not been asked for */
	const struct rma_window *dropping;
	bool is_broken;

	/* Lost links end after one more poll, when `lost_at` arrivals have retired. */
	bool has_lost, has_news;
	uint32_t lost_at;

	/* This clock leaves out long pauses, during which no peer could have been heard. */
	uint64_t now, real_now;
	uint64_t worked, watched, snubbed;

	char *memory;
	size_t memory_bytes;
	uint32_t fragment_bytes;

	struct parcel *parcels;
	struct list free, orphans; /* the stager still has an orphan */
	uint32_t free_count;

	/* A ring, with a slot for each receive buffer: retired <= applying <= arrived. */
	struct arrival *inbox;
	uint32_t inbox_mask, retired, applying, arrived;
	uint64_t last_write;
	struct relay_buffer *receive_buffers, **unposted;
	uint32_t unposted_count;
};

static inline bool is_before(uint32_t a, uint32_t b)
{
	return (int32_t)(a - b) < 0;
}

static inline void link_wake(struct relay *r, struct link *l)
{
	if (list_empty(&l->busy) && !l->end)
		list_append(&r->busy, &l->busy);
}

static inline bool link_is_waiting(const struct link *l)
{
	return l->acked != l->next_seq || l->open_gets;
}

static inline struct link *relay_link(const struct relay *r, uint32_t peer)
{
	return peer < r->q->peer_count ? r->links[peer] : NULL;
}

static inline struct stager_spot relay_local_spot(const struct relay *r, uint64_t place)
{
	return (struct stager_spot){ r->q->grants[GPUDX_PLACE_INDEX(place)].memory, place };
}

/* relay.c */

void relay_ring(struct rma_backend *backend, bool is_awaited);
bool relay_progress(struct rma_backend *backend);
/* For an acknowledgement of all so far, which is also a heartbeat. */
void link_ask(struct relay *r, struct link *l);
/* Fails what is in flight. With nothing in flight, the queue faults only if `faults`. */
void link_end(struct relay *r, struct link *l, enum rma_fault why, bool faults);

/* relay_send.c */

unsigned relay_post(struct rma_backend *backend, const struct rma_op *ops, unsigned count,
		    rma_ticket ticket);
/* Fills and sends the messages of busy links. Returns whether any went. */
bool relay_send(struct relay *r);
void link_acknowledged(struct relay *r, struct link *l, uint32_t ack, enum wire_refusal refusal);
void link_end_long_put(struct relay *r, struct link *l);
void link_discard_parcels(struct relay *r, struct link *l);
/* False if there is no buffer for it yet. */
bool link_queue_goodbye(struct relay *r, struct link *l, bool is_polite);

/* relay_receive.c */

/* Both return whether they did anything. */
bool relay_apply(struct relay *r);
bool relay_retire(struct relay *r);
/* Every place that a peer names goes through here. */
enum wire_refusal link_resolve(const struct relay *r, const struct link *l, uint64_t place,
			       uint32_t size, enum rma_use use, struct stager_spot *ret);
enum rma_fault fault_of_refusal(enum wire_refusal refusal);
