/*
 * The ring that a tenant shares with the daemon, and the tenant's steps on it. libgpudx and kernels
 * run this same code. Use it through <gpudx/gpudx.h> or <gpudx/device.cuh>.
 *
 * Slots are numbered by a 32-bit `seq` that wraps. The daemon opens slots to the tenant by raising
 * `limit`: on rx they hold packets, on tx they are free. The tenant gives each one back by itself,
 * tagged with its lap, so its threads never wait for one another:
 *
 *   rx   daemon: payload, meta[], words[], limit    tenant: done[]
 *   tx   tenant: payload, meta[], words[]           daemon: limit
 */
#ifndef GPUDX_RING_H
#define GPUDX_RING_H

#include <gpudx/detail/sync.h>
#include <gpudx/packet.h>

/* Each part has its own pair of cache lines. */
struct gpudx_ring_header {
	uint32_t limit;  /* the first slot that the tenant may not take yet */
	uint32_t status; /* 0, or the errno value with which the queue ended */
	uint8_t pad0[120];
	uint32_t tenant_asleep; /* whoever clears one of these sends a byte to the sleeper */
	uint8_t pad1[124];
	uint32_t daemon_asleep;
	uint8_t pad2[124];
};

struct __attribute__((aligned(16))) gpudx_ring_meta {
	union {
		struct gpudx_address peer;
		struct gpudx_fpga_origin fpga;
	};
	uint64_t time_ns;
};

/*
 * A slot's word is lap:8 | 1:1 | size:23 | low:32, and so never 0. On rx `low` is an offset in
 * `data`; on tx, one of these.
 */
enum gpudx_tx_kind {
	GPUDX_TX_DEFAULT,   /* to the queue's destination */
	GPUDX_TX_TO_PEER,   /* to meta[].peer */
	GPUDX_TX_UNUSED,    /* released unsent */
	GPUDX_TX_TOO_LARGE, /* the tenant's size did not fit: count it */
	GPUDX_TX_TIMED,     /* at meta[].time_ns, and to meta[].peer unless its port is 0 */
};

GPUDX_INLINE uint32_t gpudx_ring_slot(uint32_t slot_bits, uint32_t seq)
{
	return seq & ((1U << slot_bits) - 1);
}

GPUDX_INLINE uint8_t gpudx_ring_lap(uint32_t slot_bits, uint32_t seq)
{
	return (uint8_t)(seq >> slot_bits);
}

GPUDX_INLINE uint64_t gpudx_word(uint8_t lap, uint32_t size, uint32_t low)
{
	return (uint64_t)lap << 56 | UINT64_C(1) << 55 | (uint64_t)size << 32 | low;
}

GPUDX_INLINE uint8_t gpudx_word_lap(uint64_t word)
{
	return (uint8_t)(word >> 56);
}

GPUDX_INLINE uint32_t gpudx_word_size(uint64_t word)
{
	return (uint32_t)(word >> 32) & 0x7fffff;
}

/*
 * How a tenant's threads share out the open slots. It lives beside them, in GPU memory for kernels,
 * because many warps that poll host memory slow each other forty-fold.
 *
 * `state` is limit:32 | watched:1 | left:31, and says that the `left` slots before `limit` are
 * unclaimed. Claiming is one subtraction, which may overdraw; `left` is biased to allow that. When
 * nothing is left, one thread sets `watched`, polls the ring, and replaces the whole state.
 */
struct gpudx_claim {
	uint64_t state;
	uint32_t status; /* the header's, once a watcher has found that it applies */
	uint32_t reserved;
};

#define GPUDX_CLAIM_WATCHED (UINT64_C(1) << 31)
#define GPUDX_CLAIM_BIAS (1 << 30)
#define GPUDX_CLAIM_MAX 1024U /* slots a claim: a million threads can overdraw within the bias */

GPUDX_INLINE uint64_t gpudx_claim_state(uint32_t limit, uint32_t left)
{
	return (uint64_t)limit << 32 | (GPUDX_CLAIM_BIAS + left);
}

GPUDX_INLINE uint32_t gpudx_claim_limit(uint64_t state)
{
	return (uint32_t)(state >> 32);
}

GPUDX_INLINE int32_t gpudx_claim_left(uint64_t state)
{
	return (int32_t)(state & (GPUDX_CLAIM_WATCHED - 1)) - GPUDX_CLAIM_BIAS;
}

/* What a claim got. */
struct gpudx_span {
	int32_t count; /* or a status */
	uint32_t first;
	uint64_t word; /* rx: the first slot's word if the claim came across it, else 0 */
};

GPUDX_INLINE struct gpudx_span gpudx_span_of(int32_t count, uint32_t first, uint64_t word)
{
	struct gpudx_span span = { count, first, word };

	return span;
}

/* The clock is first read after a miss. `*start` begins as 0. */
GPUDX_INLINE bool gpudx_expired(uint64_t *start, uint64_t timeout_ns)
{
	uint64_t now;

	if (timeout_ns == 0)
		return true;
	now = gpudx_now();
	if (*start == 0)
		*start = now;
	return (int64_t)(now - *start) > 0 && now - *start >= timeout_ns;
}

GPUDX_INLINE bool gpudx_rx_peek(const struct gpudx_descriptor *q, uint32_t seq, uint64_t *word)
{
	*word = gpudx_sys_load_acquire64(&q->words[gpudx_ring_slot(q->slot_bits, seq)]);
	return gpudx_word_lap(*word) == gpudx_ring_lap(q->slot_bits, seq);
}

/* Looks at the ring once, and returns every slot from `next` that is open, or a final status. */
GPUDX_INLINE struct gpudx_span gpudx_ring_look(const struct gpudx_descriptor *q, bool tx,
					       uint32_t next)
{
	uint32_t limit, status;
	uint64_t word = 0;
	int32_t open;

	if (tx) {
		/* Acquire: the daemon has finished reading the buffers that it opens. */
		gpudx_sys_load_acquire2x32(&q->header->limit, &limit, &status);
	} else {
		/* The two loads share one trip over PCIe, and the word saves the next trip. */
		gpudx_sys_load2x32(&q->header->limit, &limit, &status);
		if (!gpudx_rx_peek(q, next, &word))
			word = 0;
	}
	if (status && (tx || status == ECANCELED))
		return gpudx_span_of(-(int32_t)status, next, 0);
	/* A status is stored after the last limit: read them in that order, and miss nothing. */
	if (status) {
		status = gpudx_sys_load_acquire32(&q->header->status);
		limit = gpudx_sys_load32(&q->header->limit);
	}

	open = (int32_t)(limit - next);
	if (open > 1 << q->slot_bits)
		return gpudx_span_of(-EPROTO, next, 0);
	if (open > 0 || word)
		return gpudx_span_of(open > 0 ? open : 1, next, word);
	return gpudx_span_of(-(int32_t)status, next, 0);
}

/* The shortest polling cycle there is, for some tens of microseconds. Returns the word, or 0. */
GPUDX_INLINE uint64_t gpudx_rx_stare(const struct gpudx_descriptor *q, uint32_t next)
{
	uint64_t word;

	GPUDX_NO_UNROLL
	for (int i = 0; i < 32; i++)
		if (gpudx_rx_peek(q, next, &word))
			return word;
	return 0;
}

/* The watcher's job: wait for slots from `next`, keep `max`, and offer the rest to the others. */
GPUDX_INLINE struct gpudx_span gpudx_ring_watch(const struct gpudx_descriptor *q, bool tx,
						uint32_t next, uint32_t max, uint64_t start,
						uint64_t timeout_ns)
{
	struct gpudx_span span;
	uint32_t open, kept;
	uint64_t state;

	for (;;) {
		span = gpudx_ring_look(q, tx, next);
		if (span.count || gpudx_expired(&start, timeout_ns))
			break;
		/* Whoever wants one packet wants it soon; the others want to know how many wait. */
		if (!tx && max == 1 && timeout_ns >= GPUDX_MS) {
			uint64_t word = gpudx_rx_stare(q, next);

			if (word) {
				gpudx_dev_store64(&q->claim->state, gpudx_claim_state(next + 1, 0));
				return gpudx_span_of(1, next, word);
			}
		}
		gpudx_sys_pause();
	}
	if (span.count < 0)
		gpudx_dev_store32(&q->claim->status, (uint32_t)-span.count);

	open = span.count > 0 ? (uint32_t)span.count : 0;
	kept = open < max ? open : max;
	state = gpudx_claim_state(next + open, open - kept);
	/* An rx claimer acquires its own word, so only tx has an ordering to pass on. */
	if (tx)
		gpudx_dev_store_release64(&q->claim->state, state);
	else
		gpudx_dev_store64(&q->claim->state, state);

	if (span.count >= 0)
		span.count = kept ? (int32_t)kept : -ETIMEDOUT;
	return span;
}

/* Takes 1 to `max` consecutive slots, where 1 <= max <= GPUDX_CLAIM_MAX. */
GPUDX_INLINE struct gpudx_span gpudx_ring_claim(const struct gpudx_descriptor *q, bool tx,
						uint32_t max, uint64_t timeout_ns)
{
	uint64_t start = 0;

	for (;;) {
		uint32_t status = gpudx_dev_load32(&q->claim->status);
		uint64_t state = gpudx_dev_load64(&q->claim->state);

		if (gpudx_claim_left(state) > 0) {
			int32_t left;

			state = gpudx_dev_sub_acquire64(&q->claim->state, max);
			left = gpudx_claim_left(state);
			if (left > 0)
				return gpudx_span_of(left < (int32_t)max ? left : (int32_t)max,
						     gpudx_claim_limit(state) - (uint32_t)left, 0);
		} else if (status) {
			return gpudx_span_of(-(int32_t)status, 0, 0);
		} else if (!(state & GPUDX_CLAIM_WATCHED) &&
			   gpudx_dev_cas64(&q->claim->state, state, state | GPUDX_CLAIM_WATCHED)) {
			return gpudx_ring_watch(q, tx, gpudx_claim_limit(state), max, start,
						timeout_ns);
		}
		if (gpudx_expired(&start, timeout_ns))
			return gpudx_span_of(-ETIMEDOUT, 0, 0);
		gpudx_pause();
	}
}

/* The word of the i-th slot of an rx claim. */
GPUDX_INLINE uint64_t gpudx_rx_word(const struct gpudx_descriptor *q, struct gpudx_span span,
				    uint32_t i)
{
	uint64_t start = 0, word;

	if (i == 0 && span.word)
		return span.word;
	/* The word was stored before the limit that opened it, so one try is usual. */
	while (!gpudx_rx_peek(q, span.first + i, &word))
		if (gpudx_expired(&start, GPUDX_MS / 100))
			return 0;
	return word;
}

GPUDX_INLINE struct gpudx_packet gpudx_rx_packet(const struct gpudx_descriptor *q, uint32_t seq,
						 uint64_t word)
{
	struct gpudx_ring_meta meta = q->meta[gpudx_ring_slot(q->slot_bits, seq)];
	struct gpudx_packet packet = {
		q->data + (uint32_t)word, gpudx_word_size(word), seq, meta.time_ns, { meta.peer }
	};

	return packet;
}

GPUDX_INLINE struct gpudx_packet gpudx_tx_packet(const struct gpudx_descriptor *q, uint32_t seq)
{
	uint8_t *data = q->data + (uint64_t)gpudx_ring_slot(q->slot_bits, seq) * q->stride;
	struct gpudx_packet packet = { data, q->max_packet, seq, 0, { { { { 0 } }, 0, 0 } } };

	return packet;
}

/* Release: the daemon must see the payload and the peer before it sees the word. */
GPUDX_INLINE void gpudx_tx_publish(const struct gpudx_descriptor *q, uint32_t seq, uint32_t size,
				   enum gpudx_tx_kind kind)
{
	gpudx_sys_store_release64(&q->words[gpudx_ring_slot(q->slot_bits, seq)],
				  gpudx_word(gpudx_ring_lap(q->slot_bits, seq), size, kind));
}

GPUDX_INLINE void gpudx_tx_send(const struct gpudx_descriptor *q, const struct gpudx_packet *packet)
{
	enum gpudx_tx_kind kind = GPUDX_TX_DEFAULT;
	uint32_t size = packet->size;

	if (size > q->max_packet) {
		kind = GPUDX_TX_TOO_LARGE;
		size = 0;
	} else if (packet->peer.port || packet->time_ns) {
		struct gpudx_ring_meta meta = { { packet->peer }, packet->time_ns };

		q->meta[gpudx_ring_slot(q->slot_bits, packet->seq)] = meta;
		kind = packet->time_ns ? GPUDX_TX_TIMED : GPUDX_TX_TO_PEER;
	}
	gpudx_tx_publish(q, packet->seq, size, kind);
}

/* Release: the tenant's reads of the payload must be over before the daemon reuses its place. */
GPUDX_INLINE void gpudx_ring_release(const struct gpudx_descriptor *q, uint32_t seq)
{
	if (q->stride)
		gpudx_tx_publish(q, seq, 0, GPUDX_TX_UNUSED);
	else
		gpudx_sys_store_release8(&q->done[gpudx_ring_slot(q->slot_bits, seq)],
					 gpudx_ring_lap(q->slot_bits, seq));
}

#endif
