/*
 * Exchanges. A call's messages for one peer make one row of bytes, cut into fragments. In round k
 * a rank sends fragment k to every peer, and then receives fragment k - LAG from every peer. A send
 * waits only for a slot that its peer frees in an earlier round, and a receive only for a send of
 * an earlier round, so no wait can be part of a cycle.
 */
#include "client/rma/typed.h"

/* So that the wire has fragments to carry while we wait for one. */
#define LAG 2
#define MESSAGE_ALIGNMENT 16
#define MAX_MESSAGES (1U << 20)

_Static_assert(LAG < BOX_SLOTS, "a slot must be freed in an earlier round than needs it");

static uint64_t mix(uint64_t hash, uint64_t value)
{
	hash = (hash ^ value) * UINT64_C(0x9e3779b97f4a7c15) + 1;
	return hash ^ hash >> 29;
}

static void add_to_leg(const struct gpudx_courier *c, struct leg *leg, struct parcel *p)
{
	p->start = round_up(leg->bytes, MESSAGE_ALIGNMENT);
	*(leg->last ? &leg->last->next : &leg->first) = p;
	leg->last = p;
	leg->bytes = p->start + p->layout.size;
	/* Empty messages must match too. */
	leg->fragments = MAX(1, (leg->bytes + c->fragment - 1) / c->fragment);
	leg->label.stamp = mix(mix(leg->label.stamp, c->fragment), p->layout.size);
	leg->label.total += p->layout.size;
}

/* Checks the messages, and returns their legs. */
static struct leg *sort(struct trip *t, bool is_send, const struct gpudx_message *messages,
			size_t count, struct parcel *parcels)
{
	const struct gpudx_courier *c = t->courier;
	struct leg *legs = NULL, **end = &legs;

	for (size_t i = 0; i < count && t->status == 0; i++) {
		uint32_t peer = messages[i].peer;
		struct link *link = peer < c->link_room ? c->links[peer] : NULL;
		struct error cause;

		if (!link || !link->theirs) {
			error_set(last_error(), ENOENT,
				  "peer %u is not ready for exchanges: offer and accept first",
				  peer);
		} else if (trip_check(t, &messages[i].view, &parcels[i]) == 0) {
			struct leg *leg = is_send ? &link->out : &link->in;

			if (!leg->link) {
				leg->link = link;
				*end = leg;
				end = &leg->next;
			}
			add_to_leg(c, leg, &parcels[i]);
			continue;
		}
		cause = *last_error();
		t->status = fail(last_error(), cause.code, "%s %zu: %s",
				 is_send ? "send" : "receive", i, cause.message);
	}
	return legs;
}

/* Packs or unpacks fragment `k`, in a box. */
static void carry(struct trip *t, bool is_pack, struct leg *leg, uint64_t k, gpudx_place box)
{
	const struct gpudx_courier *c = t->courier;
	uint64_t start = k * c->fragment, end = start + c->fragment;

	for (const struct parcel *p; (p = leg->first) && p->start < end; leg->first = p->next) {
		uint64_t from = MAX(start, p->start), last = p->start + p->layout.size;

		trip_load(t, is_pack, p, from - p->start, MIN(end, last) - from,
			  fragment_of(c, box, k % BOX_SLOTS) + (from - start));
		if (last > end)
			break;
	}
}

static struct errand errand_of(const struct trip *t, enum errand_kind kind, const struct leg *leg,
			       uint64_t k, gpudx_place box)
{
	return (struct errand){
		.kind = kind,
		.word = leg->link->inbox.place,
		.label_place = fragment_of(t->courier, box, k % BOX_SLOTS) - sizeof(struct label),
		.label = { mix(leg->label.stamp, k), leg->label.total },
	};
}

static gpudx_place packed_into(const struct link *link)
{
	return link->outbox.place ? link->outbox.place : link->theirs;
}

/* Every call starts at the first slot, since a graph holds the slots' places. */
static void await_room(struct trip *t, struct leg *leg, uint64_t k)
{
	if (k == 0 || k >= BOX_SLOTS)
		trip_errand(t, &(struct errand){ ERRAND_ROOM, .slack = k ? BOX_SLOTS - 1 : 0,
						 .word = leg->link->inbox.place });
}

static void pack(struct trip *t, struct leg *leg, uint64_t k)
{
	carry(t, true, leg, k, packed_into(leg->link));
}

static void post(struct trip *t, struct leg *leg, uint64_t k)
{
	const struct link *link = leg->link;
	uint64_t fragment = t->courier->fragment;
	uint64_t size = sizeof(struct label) + MIN(fragment, leg->bytes - k * fragment);
	struct errand e = errand_of(t, ERRAND_SEND, leg, k, packed_into(link));

	e.request = gpudx_rma_transfer(GPUDX_OP_PUT, e.label_place,
				       link->theirs + GPUDX_PLACE_OFFSET(e.label_place),
				       link->outbox.place ? size : 0);
	e.request.signal = link->theirs + offsetof(struct slot_head, arrived);
	e.request.addend = 1;
	trip_errand(t, &e);
}

static struct gpudx_rma_request freeing(const struct link *link)
{
	struct gpudx_rma_request r = gpudx_rma_transfer(GPUDX_OP_PUT, 0, 0, 0);

	r.signal = link->theirs + offsetof(struct slot_head, freed);
	r.addend = 1;
	return r;
}

static void await_arrival(struct trip *t, struct leg *leg, uint64_t k)
{
	struct errand e = errand_of(t, ERRAND_ARRIVAL, leg, k, leg->link->inbox.place);

	e.request = freeing(leg->link);
	trip_errand(t, &e);
}

static void unpack(struct trip *t, struct leg *leg, uint64_t k)
{
	carry(t, false, leg, k, leg->link->inbox.place);
}

static void free_slot(struct trip *t, struct leg *leg, uint64_t k)
{
	(void)k;
	trip_errand(t, &(struct errand){ ERRAND_POST, .request = freeing(leg->link) });
}

#define STEPS 3

typedef void step(struct trip *t, struct leg *leg, uint64_t k);

static step *const sending[STEPS] = { await_room, pack, post };
static step *const receiving[STEPS] = { await_arrival, unpack, free_slot };

/*
 * Takes fragment `k` of each leg through the steps, and drops the legs that this ends. A GPU takes
 * a step for all legs in one launch; the CPU gets one leg onto the wire before it packs the next.
 */
static void run_round(struct trip *t, step *const *steps, struct leg **legs, uint64_t k)
{
	for (struct leg *first = *legs, *end; first; first = end) {
		end = t->courier->q->on_gpu ? NULL : first->next;
		for (int i = 0; i < STEPS; i++)
			for (struct leg *leg = first; leg != end; leg = leg->next)
				steps[i](t, leg, k);
	}
	for (struct leg *leg; (leg = *legs);) {
		if (k + 1 < leg->fragments && t->status == 0) {
			legs = &leg->next;
		} else {
			*legs = leg->next;
			*leg = (struct leg){ 0 };
		}
	}
}

static int make_room(struct gpudx_courier *c, size_t send_count, size_t receive_count)
{
	size_t count = send_count + receive_count;

	if (MAX(send_count, receive_count) > MAX_MESSAGES)
		return fail(last_error(), E2BIG, "an exchange has at most %u messages each way",
			    MAX_MESSAGES);
	if (count <= c->parcel_room)
		return 0;
	free(c->parcels);
	c->parcels = calloc(count, sizeof(*c->parcels));
	c->parcel_room = c->parcels ? count : 0;
	return c->parcels ? 0 : fail_errno(last_error(), "cannot list the messages");
}

int gpudx_exchange(struct gpudx_courier *c, const struct gpudx_message *sends, size_t send_count,
		   const struct gpudx_message *receives, size_t receive_count,
		   const struct gpudx_how *how)
{
	struct leg *out, *in;
	struct trip t;
	int r;

	if ((send_count && !sends) || (receive_count && !receives))
		return fail(last_error(), EINVAL, "an array of messages is NULL");
	if (!send_count && !receive_count)
		return 0;
	if ((r = make_room(c, send_count, receive_count)) < 0 || (r = trip_start(&t, c, how)) < 0)
		return r;
	out = sort(&t, true, sends, send_count, c->parcels);
	in = sort(&t, false, receives, receive_count, c->parcels + send_count);
	for (uint64_t k = 0; out || in; k++) {
		run_round(&t, sending, &out, k);
		if (k >= LAG)
			run_round(&t, receiving, &in, k - LAG);
	}
	return trip_end(&t);
}
