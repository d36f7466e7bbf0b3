/*
 * The client's flow control, shared by all its calls. Amounts are in the unit of stamps: bytes,
 * plus MATMUL_OVERHEAD a datagram.
 */
#ifndef MATMUL_FLOW_H
#define MATMUL_FLOW_H

#include <gpudx/packet.h>

#include "protocol.h"

#define FLOW_FIRST_WINDOW (128 << 10)
#define FLOW_FIRST_TIMEOUT (50 * GPUDX_MS)
#define FLOW_MIN_TIMEOUT (10 * GPUDX_MS)
#define FLOW_MAX_TIMEOUT GPUDX_SECOND

/* What may be on its way in one direction: halved by a loss, and regained by deliveries. */
struct limit {
	uint32_t now;
	uint32_t most;   /* what the receiver holds */
	uint64_t cut_at; /* losses close together count once */
};

struct flow {
	uint64_t sent;   /* the stamp of the latest datagram */
	uint64_t acked;  /* all up to here has left the network */
	uint64_t marked; /* the latest stamp that the server will echo */
	uint64_t asked;  /* answers on their way */
	struct limit up, down;

	uint64_t moved_at; /* when `sent` or `acked` last rose */
	unsigned stalls;   /* timeouts since `acked` last did */

	uint64_t probe, probe_at; /* the stamp being timed, or 0 */
	int64_t rtt, jitter;
};

static inline uint32_t flow_cost(uint32_t floats)
{
	return sizeof(struct matmul_header) + sizeof(float) * floats + MATMUL_OVERHEAD;
}

static inline uint32_t limit_of(const struct limit *l)
{
	return matmul_min(l->now, l->most);
}

static inline void limit_grow(struct limit *l, uint64_t delivered)
{
	if (l->now < l->most)
		l->now += (uint32_t)(delivered < l->most ? delivered : l->most) / 8;
}

static inline uint64_t flow_timeout(const struct flow *f, unsigned tries)
{
	uint64_t ns = f->rtt ? (uint64_t)(2 * f->rtt + 4 * f->jitter) : FLOW_FIRST_TIMEOUT;

	ns = (ns > FLOW_MIN_TIMEOUT ? ns : FLOW_MIN_TIMEOUT) << matmul_min(tries, 8);
	return ns < FLOW_MAX_TIMEOUT ? ns : FLOW_MAX_TIMEOUT;
}

static inline void flow_cut(struct flow *f, struct limit *l, uint64_t now)
{
	if (now - l->cut_at < flow_timeout(f, 0))
		return;
	l->cut_at = now;
	l->now = limit_of(l) > FLOW_FIRST_WINDOW / 2 ? limit_of(l) / 2 : FLOW_FIRST_WINDOW / 4;
}

/* A full window with no echo to come would never open, so one more datagram may ask for it. */
static inline bool flow_may_send(const struct flow *f)
{
	return f->sent - f->acked < limit_of(&f->up) || f->marked <= f->acked;
}

static inline bool flow_wants_ack(const struct flow *f, uint32_t cost)
{
	return f->sent + cost - (f->marked > f->acked ? f->marked : f->acked) >=
	       limit_of(&f->up) / 4;
}

/* Returns the datagram's stamp. */
static inline uint64_t flow_send(struct flow *f, uint32_t cost, bool echoed, uint64_t now)
{
	f->sent += cost;
	f->moved_at = now;
	if (echoed)
		f->marked = f->sent;
	if (echoed && f->probe <= f->acked) {
		f->probe = f->sent;
		f->probe_at = now;
	}
	return f->sent;
}

/* Stamps on the wire are the low half. */
static inline uint64_t flow_widen(const struct flow *f, uint32_t stamp)
{
	uint32_t behind = (uint32_t)f->sent - stamp;

	return behind < f->sent ? f->sent - behind : 0;
}

static inline void flow_write_off(struct flow *f, uint64_t stamp)
{
	if (stamp > f->acked)
		f->acked = stamp;
}

static inline void flow_ack(struct flow *f, uint64_t stamp, uint64_t now)
{
	if (stamp && stamp == f->probe) {
		int64_t sample = (int64_t)(now - f->probe_at), error = sample - f->rtt;

		f->jitter += ((error < 0 ? -error : error) - f->jitter) / 4;
		f->rtt = f->rtt ? f->rtt + error / 8 : sample;
		f->probe = 0;
	}
	if (stamp > f->acked) {
		limit_grow(&f->up, stamp - f->acked);
		f->acked = stamp;
		f->moved_at = now;
		f->stalls = 0;
	}
}

/* How much more may be asked for. */
static inline uint32_t flow_room(const struct flow *f)
{
	return f->asked < limit_of(&f->down) ? limit_of(&f->down) - (uint32_t)f->asked : 0;
}

#endif
