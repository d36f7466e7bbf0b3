/* A courier's memory: its depot, and two boxes for each peer that it exchanges with. */
#include <string.h>

#include "client/kernels.h"
#include "client/rma/memory.h"
#include "client/rma/typed.h"

#define DEFAULT_WINDOW (4 * MiB)
#define LEAST_WINDOW (4 * KiB)
#define LARGEST_WINDOW GiB

_Static_assert(sizeof(struct slot_head) == 256, "fragments are aligned, and follow their labels");

static int enter(const struct gpudx_queue *q)
{
	return !q->on_gpu || gpu_enter(&q->gpu.gpu)
		       ? 0
		       : fail(last_error(), EIO, "the CUDA driver has shut down");
}

static void leave(const struct gpudx_queue *q)
{
	if (q->on_gpu)
		gpu_leave();
}

static void box_close(struct box *box)
{
	gpudx_region_destroy(box->region);
	*box = (struct box){ 0 };
}

/* Close it even if this fails. */
static int box_open(const struct gpudx_courier *c, unsigned slots, struct box *box)
{
	struct gpudx_queue *q = c->q;
	int r = enter(q);

	if (r < 0)
		return r;
	r = gpudx_region_create(q->tenant, q->on_gpu ? GPUDX_MEMORY_GPU : GPUDX_MEMORY_HOST,
				slots * c->slot_bytes, &box->region);
	leave(q);
	return r < 0 ? r : gpudx_rma_attach(q, box->region, &box->place);
}

static int find_kernels(struct gpudx_courier *c)
{
	const struct gpu *gpu = &c->q->gpu.gpu;
	int r = enter(c->q);

	if (r < 0)
		return r;
	r = kernel_find(gpu, rma_kernels, "rma_errands", &c->errands_kernel, last_error());
	if (r == 0)
		r = kernel_find(gpu, rma_kernels, "rma_carry", &c->carry_kernel, last_error());
	leave(c->q);
	return r;
}

int gpudx_courier_create(struct gpudx_queue *q, size_t window, struct gpudx_courier **ret)
{
	struct gpudx_courier *c;
	int r;

	window = window ? window : DEFAULT_WINDOW;
	if (!q->rma)
		return fail(last_error(), EINVAL, "this is a packet queue: see gpudx_rma_open()");
	if (window < LEAST_WINDOW || window > LARGEST_WINDOW || window & (window - 1))
		return fail(last_error(), EINVAL,
			    "a window is a power of two from 4 KiB to 1 GiB, not %zu bytes",
			    window);
	c = calloc(1, sizeof(*c));
	if (!c)
		return fail_errno(last_error(), "cannot create a courier");
	c->q = q;
	c->slot_bytes = window / BOX_SLOTS;
	c->fragment = c->slot_bytes - sizeof(struct slot_head);

	r = q->on_gpu ? find_kernels(c) : 0;
	if (r == 0)
		r = box_open(c, DEPOT_SLOTS, &c->depot);
	if (r < 0) {
		box_close(&c->depot);
		free(c);
		return r;
	}
	*ret = c;
	return 0;
}

/* It leaves last_error() alone. */
static void link_close(struct gpudx_queue *q, struct link *link)
{
	struct error cause = *last_error();

	if (!link)
		return;
	if (link->theirs)
		gpudx_rma_drop(q, link->theirs);
	box_close(&link->inbox);
	box_close(&link->outbox);
	free(link);
	*last_error() = cause;
}

/* A peer's signal to a box that has gone would fault its queue, and ours must not be dropped. */
static void drain(struct gpudx_courier *c, void *stream)
{
	struct gpudx_how how = { .timeout_ns = GPUDX_SECOND, .cuda_stream = stream };
	struct trip t;

	for (; how.channel < c->q->rma->host.channel_count; how.channel++) {
		if (trip_start(&t, c, &how) < 0)
			return;
		t.errands.is_quiet = true;
		trip_errand(&t, &(struct errand){ ERRAND_POST, .request.op = GPUDX_OP_FLUSH });
		for (size_t i = 0; how.channel == 0 && i < c->link_room; i++)
			if (c->links[i] && c->links[i]->theirs)
				trip_errand(&t,
					    &(struct errand){ ERRAND_ROOM,
							      .word = c->links[i]->inbox.place });
		trip_end(&t);
	}
}

static void drain_on_gpu(struct gpudx_courier *c)
{
	struct cuda_stream *stream;

	if (enter(c->q) < 0)
		return;
	if (cuda.cuStreamCreate(&stream, CUDA_STREAM_NON_BLOCKING) == 0) {
		drain(c, stream);
		cuda.cuStreamSynchronize(stream);
		cuda.cuStreamDestroy(stream);
	}
	leave(c->q);
}

void gpudx_courier_destroy(struct gpudx_courier *c)
{
	struct error cause = *last_error();

	if (!c)
		return;
	if (c->q->on_gpu)
		drain_on_gpu(c);
	else
		drain(c, NULL);
	for (size_t i = 0; i < c->link_room; i++)
		link_close(c->q, c->links[i]);
	box_close(&c->depot);
	free(c->links);
	free(c->parcels);
	free(c);
	*last_error() = cause;
}

bool courier_maps(const struct gpudx_courier *c, gpudx_place place, uint64_t size)
{
	return c->q->on_gpu ? rma_has_mapped(c->q, place, size)
			    : gpudx_rma_reach(&c->q->rma->host, place, size,
					      GPUDX_MAPPING_IMPORT) != NULL;
}

static int make_room(struct gpudx_courier *c, uint32_t peer)
{
	size_t room = 2 * (size_t)peer + 1;
	struct link **links;

	if (peer >= GPUDX_RMA_MAX_PEERS)
		return fail(last_error(), ENOENT, "there is no peer %u", peer);
	if (peer < c->link_room)
		return 0;
	links = reallocarray(c->links, room, sizeof(struct link *));
	if (!links)
		return fail_errno(last_error(), "cannot add a peer");
	memset(links + c->link_room, 0, (room - c->link_room) * sizeof(struct link *));
	c->links = links;
	c->link_room = room;
	return 0;
}

int gpudx_courier_offer(struct gpudx_courier *c, uint32_t peer, struct gpudx_blob *ret_key)
{
	struct link *link;
	int r = make_room(c, peer);

	if (r < 0)
		return r;
	link = calloc(1, sizeof(*link));
	if (!link)
		return fail_errno(last_error(), "cannot add a peer");
	/* A region each, so that no peer can reach what another has sent. */
	r = box_open(c, BOX_SLOTS, &link->inbox);
	if (r == 0)
		r = gpudx_rma_export(c->q, link->inbox.place, peer, GPUDX_RMA_ALL, ret_key, NULL);
	link_close(c->q, r < 0 ? link : c->links[peer]);
	if (r == 0)
		c->links[peer] = link;
	return r;
}

int gpudx_courier_accept(struct gpudx_courier *c, uint32_t peer, const struct gpudx_blob *key)
{
	struct link *link = peer < c->link_room ? c->links[peer] : NULL;
	gpudx_place theirs;
	int r;

	if (!link || link->theirs)
		return fail(last_error(), EINVAL,
			    "peer %u has no open offer: call gpudx_courier_offer() first", peer);
	r = gpudx_rma_import(c->q, peer, key, &theirs);
	if (r < 0)
		return r;
	if (!courier_maps(c, theirs, BOX_SLOTS * c->slot_bytes))
		r = box_open(c, BOX_SLOTS, &link->outbox);
	if (r < 0) {
		box_close(&link->outbox);
		gpudx_rma_drop(c->q, theirs);
		return r;
	}
	link->theirs = theirs;
	return 0;
}
