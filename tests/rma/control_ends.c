#include "tests/rma/control_ends.h"

struct end end_open(const char *name, enum gpudx_memory queue, enum gpudx_memory region)
{
	struct end e;

	assert_ok(gpudx_connect(name, &e.tenant));
	assert_ok(gpudx_rma_open(e.tenant, "rma://", RMA_OPTIONS(.memory = queue), &e.q));
	assert_ok(gpudx_region_create(e.tenant, region, END_BYTES, &e.region));
	assert_ok(gpudx_rma_attach(e.q, e.region, &e.mine));
	e.words = gpudx_region_data(e.region);
	e.peer = NO_PEER;
	return e;
}

void end_close(struct end *e)
{
	gpudx_disconnect(e->tenant);
	e->tenant = NULL;
}

void ends_connect(struct end *a, struct end *b)
{
	struct gpudx_blob of_a, of_b;

	assert_ok(gpudx_rma_offer(a->q, &a->peer, &of_a));
	assert_ok(gpudx_rma_offer(b->q, &b->peer, &of_b));
	assert_ok(gpudx_rma_connect(a->q, a->peer, &of_b));
	assert_ok(gpudx_rma_connect(b->q, b->peer, &of_a));
}

gpudx_place end_share(const struct end *from, const struct end *to, uint32_t rights,
		      gpudx_place *ret_export)
{
	struct gpudx_blob key;
	gpudx_place place;

	assert_ok(gpudx_rma_export(from->q, from->mine, from->peer, rights, &key, ret_export));
	assert_ok(gpudx_rma_import(to->q, to->peer, &key, &place));
	return place;
}

int end_put(const struct end *e, gpudx_place to, uint64_t value)
{
	int r = gpudx_put_value(e->q, to, value, sizeof(value), NULL);

	return r < 0 ? r : gpudx_rma_flush(e->q, NULL);
}
