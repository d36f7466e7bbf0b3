/*
 * Any messages from a peer that has the secret: they reach only what was exported to it, with the
 * rights given; every operation of ours ends; and the link to another peer goes on working.
 */
#include "drivers/rma/relay_wire.h"
#include "fuzz.h"
#include "tests/core/relay/rig.h"

#define ALL (USE_GET | USE_PUT | USE_ADD)
#define BYTES 8192
#define TIMEOUT_MS 8
#define MOST_MESSAGES 48

static struct node *const victim = &nodes[0], *const forger = &nodes[1], *const friend = &nodes[2];

struct scene {
	uint64_t open, guarded, ours; /* the victim's regions */
	uint64_t places[5];           /* that a message may name */
	uint64_t at_forger, at_victim;
	uint32_t seq;
};

static struct scene set_scene(void)
{
	struct scene s = { .seq = WIRE_FIRST_SEQ };

	s.open = rig_attach(victim, BYTES);
	s.guarded = rig_attach(victim, BYTES);
	s.ours = rig_attach(victim, BYTES);
	s.places[0] = rig_export(victim, s.open, forger, ALL);
	s.places[1] = rig_export(victim, s.guarded, forger, USE_GET);
	s.places[2] = rig_export(victim, s.guarded, friend, ALL);
	s.places[3] = s.guarded;
	s.at_forger = s.places[4] = rig_import(victim, forger, s.places[0]);
	s.at_victim = rig_import(friend, victim, s.places[2]);
	forger->is_paused = true;
	return s;
}

static uint64_t choose_place(struct input *in, const struct scene *s)
{
	uint32_t which = below(in, 8);

	if (which < ARRAY_SIZE(s->places))
		return s->places[which] + below(in, BYTES + 16);
	return which == 7 ? take(in, 8) : take(in, which - 5);
}

static void forge(struct input *in, struct scene *s)
{
	static _Alignas(8) char bytes[RIG_MESSAGE_BYTES];
	const struct rma_contact *ours = &victim->peers[1].ours;
	struct wire_header h = { .version = WIRE_VERSION,
				 .peer = ours->peer,
				 .secret = { ours->secret[0], ours->secret[1] } };
	size_t size = sizeof(h);

	h.flags = (uint8_t)(take(in, 1) & (below(in, 16) == 15 ? 0xff : 7));
	h.refusal = (uint8_t)below(in, 6);
	h.seq = s->seq + below(in, 3);
	h.ack = WIRE_FIRST_SEQ + below(in, 4);
	s->seq += h.flags & WIRE_NUMBERED;
	memset(bytes, 0xa5, sizeof(bytes));
	*(struct wire_header *)bytes = wire_order_header(h);
	for (uint32_t left = below(in, 6); left; left--) {
		struct wire_record r = { .kind = (uint8_t)(1 + below(in, 3)) };

		r.refusal = below(in, 8) == 7;
		r.get = (uint8_t)below(in, 3);
		r.size = (uint32_t)take(in, below(in, 3));
		r.place = choose_place(in, s);
		r.signal = below(in, 2) ? choose_place(in, s) : 0;
		r.addend = 1;
		size = round_up(size, 8);
		if (size + sizeof(r) > sizeof(bytes))
			break;
		*(struct wire_record *)(bytes + size) = wire_order_record(r);
		size += sizeof(r) +
			(r.kind == WIRE_GET || (r.kind == WIRE_REPLY && r.refusal) ? 0 : r.size);
	}
	size = MIN(size, sizeof(bytes));
	if (below(in, 8) == 7) {
		size_t at = below(in, size);

		bytes[at] = (char)take(in, 1);
		size = below(in, 2) ? size : at;
	}
	rig_forge(victim, bytes, (uint32_t)size);
}

static bool is_zeros(const char *bytes, size_t size)
{
	return !*bytes && memcmp(bytes, bytes + 1, size - 1) == 0;
}

static void settle(struct node *n)
{
	rig_ring(n, true);
	for (unsigned polls = 0; n->finished != n->posted; polls++) {
		REQUIRE(polls < 1000 * TIMEOUT_MS);
		rig_poll();
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input in = { data, size };
	uint32_t seed = below(&in, 256);
	struct scene s;

	rig_start(&(struct rig_options){ seed, seed & 1, seed & 2, TIMEOUT_MS });
	s = set_scene();
	for (unsigned i = 0; in.left && i < MOST_MESSAGES; i++) {
		uint32_t step = below(&in, 8);

		/* The second half of `ours` is no get's. */
		if (step < 2)
			rig_try(victim, (struct rma_op){ step ? RMA_GET : RMA_PUT,
							 1 + below(&in, BYTES / 2),
							 { s.ours },
							 s.at_forger,
							 0,
							 0 });
		else
			forge(&in, &s);
		for (uint32_t polls = below(&in, 4); polls; polls--)
			rig_poll();
	}
	settle(victim);
	for (unsigned polls = 0; polls < MOST_MESSAGES; polls++)
		rig_poll();
	REQUIRE(is_zeros(rig_bytes(victim, s.guarded), BYTES));
	REQUIRE(is_zeros(rig_bytes(victim, s.ours + BYTES / 2), BYTES / 2));

	REQUIRE(rig_try(friend,
			(struct rma_op){ .kind = RMA_ADD, .signal = s.at_victim, .addend = 3 }));
	settle(friend);
	REQUIRE(!friend->q.proxy.fault.code && *(uint64_t *)rig_bytes(victim, s.guarded) == 3);
	rig_stop();
	return 0;
}
