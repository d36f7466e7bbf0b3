#include "tests/core/proxy/rig.h"

#include "tests/fuzz/fuzz.h"

#define NEARLY_WRAPPED (UINT32_MAX - 20)

struct rig rig;

static struct proxy_channel channels[RIG_CHANNELS];
static struct gpudx_rma_state state;

static const struct rma_window layout[RIG_WINDOWS] = {
#define WINDOW(name, bytes, its_uses, its_peer)                                                    \
	[name] = { .place = PLACE(name), .size = (bytes), .uses = (its_uses), .peer = (its_peer) }
	WINDOW(OURS, RIG_BYTES, USE_LOCAL, RMA_NO_PEER),
	WINDOW(THEIRS, RIG_BYTES, USE_GET | USE_PUT | USE_ADD, 0),
	WINDOW(READ_ONLY, RIG_BYTES, USE_GET, 0),
	WINDOW(ANOTHERS, RIG_BYTES, USE_GET | USE_PUT | USE_ADD, 1),
	WINDOW(EXPORTED, RIG_BYTES, USE_EXPORT, 0),
	WINDOW(OURS_HUGE, UINT64_C(1) << GPUDX_PLACE_OFFSET_BITS, USE_LOCAL, RMA_NO_PEER),
	WINDOW(THEIRS_HUGE, UINT64_C(1) << GPUDX_PLACE_OFFSET_BITS, USE_GET | USE_PUT, 0),
};

static void after_load(const void *word)
{
	for (uint32_t i = 0; rig.meddle && i < RIG_CHANNELS; i++)
		if ((uintptr_t)word - (uintptr_t)gpudx_rma_slot_of(&rig.q, i, 0) <
		    sizeof(struct gpudx_rma_slot) << rig.q.slot_bits)
			rig.meddle((uint64_t *)word);
}

/* The tenant gets its turn after every load, which two real threads would manage only by luck. */
/* NOLINTBEGIN(bugprone-reserved-identifier,bugprone-suspicious-include,cert-dcl37-c) */
#define __atomic_load_n(word, order)                                                               \
	({                                                                                         \
		__auto_type loaded_ = __atomic_load_n(word, order);                                \
		after_load(word);                                                                  \
		loaded_;                                                                           \
	})
#include "dataplane/rma/proxy.c"
#undef __atomic_load_n
/* NOLINTEND(bugprone-reserved-identifier,bugprone-suspicious-include,cert-dcl37-c) */

/* Returns the peer. */
static uint32_t require_inside(uint64_t place, uint64_t size, uint32_t use)
{
	const struct rma_window *w = layout;

	while (place < w->place || (unsigned __int128)place + size > w->place + w->size)
		REQUIRE(++w < layout + RIG_WINDOWS);
	REQUIRE(w->uses & use);
	return w->peer;
}

static void require_allowed(const struct rma_op *op)
{
	uint32_t most = op->kind == RMA_PUT_BYTES ? GPUDX_SLOT_PAYLOAD : GPUDX_SLOT_MAX_SIZE;
	uint32_t peer;

	REQUIRE(op->kind <= RMA_ADD && op->signal % 8 == 0);
	if (op->kind == RMA_ADD) {
		REQUIRE(op->size == 0);
		require_inside(op->signal, 8, USE_ADD);
		return;
	}
	REQUIRE(op->size >= 1 && op->size <= most);
	peer = require_inside(op->remote, op->size, op->kind == RMA_GET ? USE_GET : USE_PUT);
	if (op->kind != RMA_PUT_BYTES)
		require_inside(op->local, op->size, USE_LOCAL);
	if (op->signal)
		REQUIRE(op->kind != RMA_GET && require_inside(op->signal, 8, USE_ADD) == peer);
}

static unsigned take_ops(struct rma_backend *backend, const struct rma_op *ops, unsigned count,
			 rma_ticket ticket)
{
	(void)backend;
	REQUIRE(count && !rig.proxy.fault.code && (ticket & 0xff) < RIG_CHANNELS);
	count = MIN(MIN(count, rig.room), RIG_MOST_OPS - rig.count);
	rig.room -= count;
	for (const struct rma_op *op = ops; op < ops + count; op++) {
		struct started *s = &rig.started[rig.count++];
		uint64_t bytes[GPUDX_SLOT_PAYLOAD / 8] = { 0 };

		require_allowed(op);
		*s = (struct started){ *op, ticket, false };
		if (op->kind == RMA_PUT_BYTES)
			s->op.local = *(uint64_t *)memcpy(bytes, op->bytes, op->size);
		if (rig.ends_at_once)
			rig_end(rig.count - 1);
	}
	return count;
}

static void note_ring(struct rma_backend *backend, bool is_awaited)
{
	(void)backend;
	rig.rung = rig.count;
	rig.awaited = is_awaited ? rig.count : rig.awaited;
}

static bool do_nothing(struct rma_backend *backend)
{
	(void)backend;
	return false;
}

void rig_start(uint32_t slot_bits)
{
	static struct rma_backend backend = { take_ops, note_ring, do_nothing };
	uint64_t channel_bytes = proxy_channel_bytes(slot_bits, true);
	size_t size = sizeof(struct gpudx_rma_header) + RIG_CHANNELS * channel_bytes;
	struct gpudx_rma_header *header = aligned_alloc(64, size);

	REQUIRE(header);
	memset(header, 0, size);
	memset(&state, 0, offsetof(struct gpudx_rma_state, mappings));
	rig.proxy = (struct proxy){ .backend = &backend,
				    .header = header,
				    .channels = channels,
				    .channel_count = RIG_CHANNELS,
				    .slot_bits = slot_bits,
				    .has_payloads = true,
				    .windows = layout,
				    .window_count = RIG_WINDOWS };
	rig.q = (struct gpudx_rma_descriptor){ .channel_count = RIG_CHANNELS,
					       .slot_bits = slot_bits,
					       .header = header,
					       .channels = (char *)(header + 1),
					       .channel_bytes = channel_bytes,
					       .state = &state };
	rig.room = UINT_MAX;
	rig.ends_at_once = false;
	rig.meddle = NULL;
	rig.count = rig.rung = rig.awaited = 0;
	proxy_start(&rig.proxy, header + 1);

	for (uint32_t i = 0; i < RIG_CHANNELS; i++) {
		struct proxy_channel *c = &channels[i];

		memset(c->epochs, 0, sizeof(c->epochs));
		memset(c->shared->completions, 0x55, sizeof(c->shared->completions));
		c->oldest = c->open = c->completions = c->shared->taken = NEARLY_WRAPPED;
		state.channels[i].taken = NEARLY_WRAPPED;
		state.channels[i].done = c->head;
		state.channels[i].claim = gpudx_claim_state(c->head, 0);
	}
}

void rig_stop(void)
{
	free(rig.proxy.header);
}

void rig_end(unsigned number)
{
	if (rig.started[number].has_ended)
		return;
	rig.started[number].has_ended = true;
	proxy_finished(&rig.proxy, rig.started[number].ticket, 1);
}

void rig_end_all(void)
{
	for (unsigned i = 0; i < rig.count; i++)
		rig_end(i);
}

void rig_write(uint32_t channel, uint32_t seq, const struct gpudx_rma_slot *slot, unsigned words)
{
	struct gpudx_rma_slot *to = gpudx_rma_slot_of(&rig.q, channel, seq);
	uint64_t tag = GPUDX_RMA_TAG(rig.q.slot_bits, seq);

	to->head = words & 1 ? slot->head ^ tag : to->head;
	to->local = words & 2 ? slot->local ^ tag : to->local;
	to->remote = words & 4 ? slot->remote ^ tag : to->remote;
	to->signal = words & 8 ? slot->signal ^ tag : to->signal;
}
