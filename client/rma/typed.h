/*
 * The library's side of typed transfers. A call is a *trip*: a fixed series of errands, which post
 * and wait, and of loads, which pack or unpack. On a host queue each is done as it is named. On a
 * GPU queue, neighbours of one kind share a launch.
 */
#pragma once

#include <gpudx/typed.h>

#include "client/rma/rma.h"
#include "dataplane/rma/typed.h"

/* One-sided transfers take turns at so many slots, each with a mark in its head. */
#define DEPOT_SLOTS (2 * BOX_SLOTS)

struct box {
	struct gpudx_region *region;
	gpudx_place place;
};

/* What goes one way between us and a peer in the current exchange. */
struct leg {
	struct link *link;
	struct leg *next;
	struct parcel *first, *last; /* `first` moves on as fragments are dealt with */
	uint64_t bytes, fragments;   /* with padding */
	struct label label;
};

struct link {
	struct box inbox, outbox; /* no outbox if we have mapped the peer's inbox */
	gpudx_place theirs;
	struct leg out, in; /* zeros between calls */
};

/* A checked view. */
struct parcel {
	const struct gpudx_view *view;
	struct gpudx_layout layout;
	uint64_t start; /* in its leg */
	struct parcel *next;
};

struct gpudx_courier {
	struct gpudx_queue *q;
	uint64_t slot_bytes, fragment;
	struct box depot;
	unsigned turn; /* the depot's next slot */
	struct link **links;
	size_t link_room;
	struct parcel *parcels;
	size_t parcel_room;
	struct cuda_function *errands_kernel, *carry_kernel;
};

struct trip {
	struct gpudx_courier *courier;
	int status; /* once it is not 0, the rest does nothing */
	bool is_explained;
	struct errands_args errands;
	unsigned load_count;
	struct carry_args carry;
};

/* If this succeeds, call trip_end(). */
int trip_start(struct trip *t, struct gpudx_courier *c, const struct gpudx_how *how);
int trip_end(struct trip *t);

/* Before any errand or load. It returns the trip's status. */
int trip_check(struct trip *t, const struct gpudx_view *view, struct parcel *ret);

void trip_errand(struct trip *t, const struct errand *e);
void trip_load(struct trip *t, bool is_pack, const struct parcel *p, uint64_t offset, uint64_t size,
	       gpudx_place packed);

/* Whether loads can name these bytes of a peer. */
bool courier_maps(const struct gpudx_courier *c, gpudx_place place, uint64_t size);

/* Where a slot's fragment lies. */
static inline gpudx_place fragment_of(const struct gpudx_courier *c, gpudx_place box, unsigned slot)
{
	return box + slot * c->slot_bytes + sizeof(struct slot_head);
}
