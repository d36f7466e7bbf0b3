/* Typed puts and gets. Fragments pass through the depot, unless the peer's region is mapped. */
#include "client/rma/typed.h"

static uint64_t fragments_of(const struct gpudx_courier *c, const struct parcel *p)
{
	return (p->layout.size + c->fragment - 1) / c->fragment;
}

static uint64_t size_of(const struct gpudx_courier *c, const struct parcel *p, uint64_t k)
{
	return MIN(c->fragment, p->layout.size - k * c->fragment);
}

static unsigned slot_of(const struct gpudx_courier *c, uint64_t k)
{
	return (unsigned)((c->turn + k) % DEPOT_SLOTS);
}

static gpudx_place mark_of(const struct gpudx_courier *c, uint64_t k)
{
	return c->depot.place + slot_of(c, k) * c->slot_bytes;
}

/* Waits until the last operation on fragment `k`'s slot is done. */
static void settle(struct trip *t, uint64_t k)
{
	trip_errand(t, &(struct errand){ ERRAND_SETTLE, .word = mark_of(t->courier, k) });
}

static void transfer(struct trip *t, enum gpudx_rma_op op, const struct parcel *p,
		     gpudx_place remote, uint64_t k)
{
	const struct gpudx_courier *c = t->courier;
	gpudx_place local = fragment_of(c, c->depot.place, slot_of(c, k));

	trip_errand(t, &(struct errand){ ERRAND_MARKED, .word = mark_of(c, k),
					 .request = gpudx_rma_transfer(op, local,
								       remote + k * c->fragment,
								       size_of(c, p, k)) });
}

static void carry(struct trip *t, bool is_pack, const struct parcel *p, uint64_t k)
{
	const struct gpudx_courier *c = t->courier;

	trip_load(t, is_pack, p, k * c->fragment, size_of(c, p, k),
		  fragment_of(c, c->depot.place, slot_of(c, k)));
}

static void put(struct trip *t, const struct parcel *p, gpudx_place to)
{
	for (uint64_t k = 0; k < fragments_of(t->courier, p) && t->status == 0; k++) {
		settle(t, k);
		carry(t, true, p, k);
		transfer(t, GPUDX_OP_PUT, p, to, k);
	}
}

static void get(struct trip *t, const struct parcel *p, gpudx_place from)
{
	uint64_t count = fragments_of(t->courier, p), ahead = MIN(count, DEPOT_SLOTS);

	for (uint64_t k = 0; k < ahead; k++)
		settle(t, k);
	for (uint64_t k = 0; k < ahead; k++)
		transfer(t, GPUDX_OP_GET, p, from, k);
	for (uint64_t k = 0; k < count && t->status == 0; k++) {
		settle(t, k);
		carry(t, false, p, k);
		if (k + ahead < count)
			transfer(t, GPUDX_OP_GET, p, from, k + ahead);
	}
}

static int move(struct gpudx_courier *c, bool is_put, const struct gpudx_view *view,
		gpudx_place remote, const struct gpudx_how *how)
{
	struct parcel p;
	struct trip t;
	int r = trip_start(&t, c, how);

	if (r < 0)
		return r;
	if (trip_check(&t, view, &p) < 0)
		return trip_end(&t);
	if (courier_maps(c, remote, p.layout.size))
		trip_load(&t, is_put, &p, 0, p.layout.size, remote);
	else if (is_put)
		put(&t, &p, remote);
	else
		get(&t, &p, remote);
	c->turn = slot_of(c, fragments_of(c, &p));
	return trip_end(&t);
}

int gpudx_put_typed(struct gpudx_courier *c, gpudx_place to, const struct gpudx_view *from,
		    const struct gpudx_how *how)
{
	return move(c, true, from, to, how);
}

int gpudx_get_typed(struct gpudx_courier *c, const struct gpudx_view *to, gpudx_place from,
		    const struct gpudx_how *how)
{
	return move(c, false, to, from, how);
}
