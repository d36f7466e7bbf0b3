/*
 * Where a type's bytes lie, as its constructors told it: what the normal form is made from. Shapes
 * never change and are shared. None is empty, and its first packed byte lies at displacement 0.
 */
#pragma once

#include <stdatomic.h>

#include "common/util.h"

enum shape_kind {
	SHAPE_BYTES, /* static, so not counted */
	SHAPE_LOOP,  /* `count` of `of`, at multiples of its stride */
	SHAPE_LIST,  /* `count` entries; each is a loop of `copies[i]` */
};

struct member {
	struct shape *shape;
	int64_t stride;
};

struct shape {
	atomic_size_t references;
	enum shape_kind kind;
	int64_t count; /* of bytes, copies or entries */
	struct member of;

	int64_t *at;            /* counted from at[0] */
	int64_t *copies;        /* NULL for one each */
	struct member *members; /* NULL if all are `of` */
};

/* These take and give NULL: the shape of nothing. */
struct shape *shape_hold(struct shape *shape);
void shape_release(struct shape *shape);

/* These give NULL without memory. */
struct shape *shape_loop(int64_t count, struct member of);

/* With room for that many entries and none in it. Without `of`, it has `members`. */
struct shape *shape_list(int64_t room, const struct member *of, bool has_copies);
