/*
 * A relay's message: a header, and then records, each followed by its bytes and, unless it is the
 * last, by padding to a multiple of 8. Every field is little-endian.
 *
 * Only messages with puts are numbered and acknowledged. A get is answered by its replies.
 */
#pragma once

#include <assert.h>
#include <endian.h>
#include <stdint.h>

#define WIRE_VERSION 1
#define WIRE_WINDOW 32 /* numbered messages that a peer has not acknowledged */
#define WIRE_GETS 32   /* gets that a peer has not answered in full */

/* Just short of wrapping, so that every run crosses that point. */
#define WIRE_FIRST_SEQ (UINT32_MAX - 40)

enum wire_flags {
	WIRE_NUMBERED = 1 << 0,
	WIRE_FRESH = 1 << 1,   /* the sender has heard of every refusal, so adds count again */
	WIRE_ASKS = 1 << 2,    /* for an acknowledgement as soon as all up to here is applied */
	WIRE_GOODBYE = 1 << 3, /* the last message */
	WIRE_ABRUPT = 1 << 4,  /* with a goodbye: the receiver must fault */
};

enum wire_refusal {
	WIRE_ACCEPTED,
	WIRE_REVOKED,
	WIRE_NO_RIGHT,
	WIRE_OUT_OF_RANGE,
	WIRE_MISALIGNED,
};

struct wire_header {
	uint8_t version, flags;
	uint8_t refusal; /* the first since the last fresh message */
	uint8_t reserved;
	uint32_t peer;      /* the receiver's name for the pair */
	uint32_t seq;       /* its number, or else that of the next one that has a number */
	uint32_t ack;       /* all messages before this have taken effect or been refused */
	uint64_t secret[2]; /* the receiver's */
};

enum wire_kind {
	WIRE_PUT = 1, /* an add is a put of no bytes */
	WIRE_GET,     /* no bytes follow */
	WIRE_REPLY,   /* `place` is an offset into the get; no bytes follow a refusal */
};

/* A message that may overtake others has one signal at most, for the receiver to hold. */
struct wire_record {
	uint8_t kind;
	uint8_t refusal; /* of a reply */
	uint8_t get;     /* below WIRE_GETS */
	uint8_t reserved;
	uint32_t size;
	uint64_t place; /* in an export of the receiver's */
	uint64_t signal, addend;
};

static_assert(sizeof(struct wire_header) == 32 && sizeof(struct wire_record) == 32, "no padding");

/* These two convert in either direction. */

static inline struct wire_header wire_order_header(struct wire_header h)
{
	h.peer = htole32(h.peer);
	h.seq = htole32(h.seq);
	h.ack = htole32(h.ack);
	h.secret[0] = htole64(h.secret[0]);
	h.secret[1] = htole64(h.secret[1]);
	return h;
}

static inline struct wire_record wire_order_record(struct wire_record r)
{
	r.size = htole32(r.size);
	r.place = htole64(r.place);
	r.signal = htole64(r.signal);
	r.addend = htole64(r.addend);
	return r;
}
