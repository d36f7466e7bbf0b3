/* Attachments, exports and imports. */
#include <assert.h>

#include "daemon/rma/loans.h"
#include "drivers/rma/stager.h"

#define LAST_GENERATION 127 /* there is no generation 0, so no place is 0 */

static_assert((int)USE_GET == GPUDX_RMA_GET && (int)USE_PUT == GPUDX_RMA_PUT &&
		      (int)USE_ADD == GPUDX_RMA_ADD,
	      "rights are uses");

static struct rma_window *make(struct rma *rma, uint64_t size, uint32_t uses, uint32_t peer)
{
	uint64_t index = index_take(&rma->handles);
	struct handle *h = &rma->tables->handles[index];
	struct rma_window *w = &rma->core.windows[index];

	*h = (struct handle){ .rma = rma, .generation = h->generation % LAST_GENERATION + 1 };
	list_init(&h->link);
	list_init(&h->peer_link);
	list_init(&h->exports);
	if (peer != RMA_NO_PEER)
		list_append(&rma->tables->peer_handles[peer], &h->peer_link);
	*w = (struct rma_window){ .place = index << GPUDX_PLACE_INDEX_SHIFT |
					   (uint64_t)h->generation << GPUDX_PLACE_OFFSET_BITS,
				  .size = size,
				  .uses = uses,
				  .peer = peer };
	rma->core.proxy.window_count = rma->handles.fresh;
	return w;
}

static void unmake(struct rma *rma, struct rma_window *w)
{
	uint32_t index = (uint32_t)(w - rma->core.windows);

	list_remove(&rma_handle(rma, w)->link);
	list_remove(&rma_handle(rma, w)->peer_link);
	*w = (struct rma_window){ 0 };
	rma->core.grants[index] = (struct rma_grant){ 0 };
	index_give_back(&rma->handles, index);
}

int rma_attach(struct rma *rma, struct region *region, uint64_t size, struct rma_window **ret,
	       struct error *error)
{
	struct rma_window *w;

	if (stager_admit(rma->core.stager, &region->memory, error) < 0)
		return error_result(error);
	w = make(rma, size, USE_LOCAL, RMA_NO_PEER);
	rma->core.grants[GPUDX_PLACE_INDEX(w->place)].memory = &region->memory;
	if (rma->driver->attach && rma->driver->attach(&rma->core, w, error) < 0) {
		unmake(rma, w);
		return error_result(error);
	}
	rma_handle(rma, w)->region = region;
	list_append(&region->attachments, &rma_handle(rma, w)->link);
	raw_window_on(rma, w);
	*ret = w;
	return 0;
}

int rma_export(struct rma *rma, const struct rma_window *attached, uint32_t peer, uint32_t rights,
	       struct rma_key *ret, struct error *error)
{
	struct rma_window *w = make(rma, attached->size, USE_EXPORT, peer);
	struct handle *h = rma_handle(rma, w), *parent = rma_handle(rma, attached);

	h->region = parent->region;
	list_append(&parent->exports, &h->link);
	rma->core.grants[GPUDX_PLACE_INDEX(w->place)] =
		(struct rma_grant){ &h->region->memory, attached->place, rights };
	*ret = (struct rma_key){ .place = w->place, .size = w->size, .rights = rights };
	if (rma->driver->export && rma->driver->export(&rma->core, w, ret, error) < 0) {
		unmake(rma, w);
		return error_result(error);
	}
	if (rma->core.maps_peers && rights == GPUDX_RMA_ALL)
		loan_offer(h);
	return 0;
}

int rma_import(struct rma *rma, uint32_t peer, const struct rma_key *key, struct rma_window **ret,
	       struct error *error)
{
	struct rma_window *w = make(rma, key->size, key->rights, peer);

	if (rma->driver->import && rma->driver->import(&rma->core, w, key, error) < 0) {
		unmake(rma, w);
		return error_result(error);
	}
	raw_window_on(rma, w);
	*ret = w;
	return 0;
}

static void drop_one(struct handle *h)
{
	loan_end(h);
	raw_window_off(h);
	if (h->rma->driver->drop)
		h->rma->driver->drop(&h->rma->core, handle_window(h));
	unmake(h->rma, handle_window(h));
}

void rma_drop(struct handle *h)
{
	bool is_attachment = handle_window(h)->uses == USE_LOCAL;

	list_for_each(struct handle, export, &h->exports, link)
		drop_one(export);
	drop_one(h);
	if (is_attachment)
		region_unmap_if_unused(h->region);
}

void rma_drop_region(struct region *region)
{
	list_for_each(struct handle, h, &region->attachments, link) {
		rma_pause(h->rma);
		rma_drop(h);
		rma_resume(h->rma);
	}
}
