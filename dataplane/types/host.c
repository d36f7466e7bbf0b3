/* Walks a range of a layout, and hands the largest regular parts of it to the inner loops. */
#include "dataplane/types/host.h"

#include <string.h>

#include "common/util.h"
#include "dataplane/types/host_blocks.h"

/* A move this large would push its own start out of the cache. */
#define STREAM_MIN_MOVE (16 * MiB)
/* Items of up to this size go in batches that stay in the first cache. */
#define SMALL_ITEM 256
#define BATCH_BYTES (4 * KiB)
#define RUNS_AHEAD 16
#define LONG_RUN 1024
#define BOUNCE_BYTES (16 * KiB)

struct walk {
	char *packed;         /* moves on as the walk does */
	const char *next_run; /* a guess, for prefetching */
	bool packs;
	bool streams;
};

static const struct gpudx_node *child_of(const struct gpudx_node *n, uint64_t i)
{
	return gpudx_node_at(n, n->kind == GPUDX_NODE_MIXED ? gpudx_node_children(n)[i] : n->child);
}

static int64_t displacement_of(const struct gpudx_node *n, uint64_t i)
{
	return n->kind == GPUDX_NODE_LOOP ? (int64_t)i * n->stride : gpudx_node_displacements(n)[i];
}

static uint64_t run_size(const struct gpudx_node *n, uint64_t i)
{
	return gpudx_node_starts(n)[i + 1] - gpudx_node_starts(n)[i];
}

static void move_run(struct walk *w, char *at, uint64_t size)
{
	char *to = w->packs ? w->packed : at;
	const char *from = w->packs ? at : w->packed;

	if (w->streams && size >= STREAM_MIN_BLOCK)
		copy_stream(to, from, size, w->packs ? w->next_run : from + size);
	else
		memcpy(to, from, size);
	w->packed += size;
}

/* `count` items, `stride` apart in the layout and `size` apart when packed. */
struct batch {
	uint64_t count;
	int64_t stride, size;
};

/* Moves one run of each item, and goes on to the first item's next run. */
static void move_column(struct walk *w, const struct batch *b, char *at, uint64_t size)
{
	if (w->packs)
		copy_strided(w->packed, b->size, at, b->stride, b->count, size);
	else
		copy_strided(at, b->stride, w->packed, b->size, b->count, size);
	w->packed += size;
}

/* NOLINTBEGIN(misc-no-recursion): as deep as the type, which is limited */

/* Walks a small item once for a whole batch of them. */
static void move_columns(struct walk *w, const struct batch *b, const struct gpudx_node *n,
			 char *at)
{
	if (n->kind == GPUDX_NODE_BLOCK) {
		move_column(w, b, at, n->size);
		return;
	}
	for (uint64_t i = 0; i < n->count; i++) {
		if (n->kind == GPUDX_NODE_RUNS)
			move_column(w, b, at + displacement_of(n, i), run_size(n, i));
		else
			move_columns(w, b, child_of(n, i), at + displacement_of(n, i));
	}
}

static void move_small_items(struct walk *w, const struct gpudx_node *item, char *at,
			     int64_t stride, uint64_t count)
{
	uint64_t most = MAX(16, BATCH_BYTES / MAX(item->size, (uint64_t)llabs(stride)));

	for (uint64_t i = 0; i < count; i += most) {
		struct batch batch = { MIN(most, count - i), stride, (int64_t)item->size };

		move_columns(w, &batch, item, at + (int64_t)i * stride);
		w->packed += (batch.count - 1) * item->size;
	}
}

/* Whether neighbouring items share cache lines that the blocks of one item do not. */
static bool is_transpose(const struct gpudx_node *item, int64_t stride)
{
	return item->kind == GPUDX_NODE_LOOP && child_of(item, 0)->kind == GPUDX_NODE_BLOCK &&
	       child_of(item, 0)->size <= TRANSPOSE_MAX_BLOCK &&
	       llabs(stride) <= TRANSPOSE_MAX_BLOCK && llabs(item->stride) > TRANSPOSE_MAX_BLOCK;
}

static void move_transpose(struct walk *w, const struct gpudx_node *item, char *at, int64_t stride,
			   uint64_t count)
{
	int64_t block = (int64_t)child_of(item, 0)->size, size = (int64_t)item->size;

	if (w->packs)
		copy_transposed((struct grid){ w->packed, size, block },
				(struct grid){ at, stride, item->stride }, item->count, count,
				block);
	else
		copy_transposed((struct grid){ at, item->stride, stride },
				(struct grid){ w->packed, block, size }, count, item->count, block);
	w->packed += count * item->size;
}

static void move_blocks(struct walk *w, const struct gpudx_node *n, char *at, uint64_t first,
			uint64_t count)
{
	uint64_t size = child_of(n, 0)->size;

	if (n->kind == GPUDX_NODE_LIST && w->packs)
		copy_gather(w->packed, at, gpudx_node_displacements(n) + first, count, size);
	else if (n->kind == GPUDX_NODE_LIST)
		copy_scatter(at, gpudx_node_displacements(n) + first, w->packed, count, size);
	else if (w->packs)
		copy_strided(w->packed, (int64_t)size, at + displacement_of(n, first), n->stride,
			     count, size);
	else
		copy_strided(at + displacement_of(n, first), n->stride, w->packed, (int64_t)size,
			     count, size);
	w->packed += count * size;
}

/* Returns false if the entries of a loop or list have no better way than one by one. */
static bool move_alike(struct walk *w, const struct gpudx_node *n, char *at, uint64_t first,
		       uint64_t count)
{
	const struct gpudx_node *item = child_of(n, 0);
	bool is_loop = n->kind == GPUDX_NODE_LOOP && count > 1;

	if (item->kind == GPUDX_NODE_BLOCK && item->size < STREAM_MIN_BLOCK)
		move_blocks(w, n, at, first, count);
	else if (is_loop && is_transpose(item, n->stride))
		move_transpose(w, item, at + displacement_of(n, first), n->stride, count);
	else if (is_loop && item->size <= SMALL_ITEM && count > item->count)
		move_small_items(w, item, at + displacement_of(n, first), n->stride, count);
	else
		return false;
	return true;
}

static void move_entries(struct walk *w, const struct gpudx_node *n, char *at, uint64_t first,
			 uint64_t end)
{
	if ((n->kind == GPUDX_NODE_LOOP || n->kind == GPUDX_NODE_LIST) &&
	    move_alike(w, n, at, first, end - first))
		return;

	for (uint64_t i = first; i < end; i++) {
		char *entry = at + displacement_of(n, i);

		if (w->streams && i + 1 < end)
			w->next_run = at + displacement_of(n, i + 1);
		if (i + RUNS_AHEAD < end)
			__builtin_prefetch(at + displacement_of(n, i + RUNS_AHEAD));
		if (n->kind == GPUDX_NODE_RUNS)
			move_run(w, entry, run_size(n, i));
		else if (child_of(n, i)->kind == GPUDX_NODE_BLOCK)
			move_run(w, entry, child_of(n, i)->size);
		else
			move_entries(w, child_of(n, i), entry, 0, child_of(n, i)->count);
	}
}

struct place {
	uint64_t entry;
	uint64_t offset; /* in the entry */
};

static struct place place_of(const struct gpudx_node *n, uint64_t offset)
{
	uint64_t i;

	if (offset == 0 || offset == n->size)
		return (struct place){ offset ? n->count : 0, 0 };
	if (n->kind == GPUDX_NODE_LOOP || n->kind == GPUDX_NODE_LIST) {
		i = gpudx_divide(&offset, child_of(n, 0)->size);
		return (struct place){ i, offset };
	}
	i = gpudx_node_entry(n, offset);
	return (struct place){ i, offset - gpudx_node_starts(n)[i] };
}

static void move_range(struct walk *w, const struct gpudx_node *n, char *at, uint64_t start,
		       uint64_t end);

/* `end` may lie past the entry's. */
static void move_part(struct walk *w, const struct gpudx_node *n, char *at, uint64_t i,
		      uint64_t start, uint64_t end)
{
	at += displacement_of(n, i);
	if (n->kind == GPUDX_NODE_RUNS)
		move_run(w, at + start, MIN(end, run_size(n, i)) - start);
	else
		move_range(w, child_of(n, i), at, start, MIN(end, child_of(n, i)->size));
}

static void move_range(struct walk *w, const struct gpudx_node *n, char *at, uint64_t start,
		       uint64_t end)
{
	struct place head, tail;

	if (n->kind == GPUDX_NODE_BLOCK) {
		move_run(w, at + start, end - start);
		return;
	}
	head = place_of(n, start);
	tail = place_of(n, end);
	if (head.entry == tail.entry) {
		move_part(w, n, at, head.entry, head.offset, tail.offset);
		return;
	}
	if (head.offset)
		move_part(w, n, at, head.entry++, head.offset, UINT64_MAX);
	if (head.entry < tail.entry)
		move_entries(w, n, at, head.entry, tail.entry);
	if (tail.offset)
		move_part(w, n, at, tail.entry, 0, tail.offset);
}

/* NOLINTEND(misc-no-recursion) */

static void move(const struct gpudx_layout *layout, uint64_t offset, void *packed, uint64_t size,
		 bool packs)
{
	struct walk w = { packed, layout->first, packs, .streams = size >= STREAM_MIN_MOVE };
	struct gpudx_node block = { GPUDX_NODE_BLOCK, .size = layout->body_size };
	struct gpudx_node loops[GPUDX_LAYOUT_LOOPS];
	const struct gpudx_node *root = layout->body ? layout->body : &block;

	if (size == 0)
		return;
	/* As nodes, the layout's own loops need no code of their own. */
	for (uint32_t i = 0; i < layout->loop_count; i++) {
		loops[i] = (struct gpudx_node){
			.kind = GPUDX_NODE_LOOP,
			.size = layout->loops[i].count * root->size,
			.count = layout->loops[i].count,
			.stride = layout->loops[i].stride,
			.child = (intptr_t)root - (intptr_t)&loops[i],
		};
		root = &loops[i];
	}
	/* The compiler must not conclude that a node reached by its distance is never read. */
	__asm__ volatile("" : "+r"(root) : "r"(&block), "r"(loops) : "memory");

	move_range(&w, root, layout->first, offset, offset + size);
	if (w.streams)
		copy_stream_fence();
}

void host_pack(const struct gpudx_layout *from, uint64_t offset, void *packed, uint64_t size)
{
	move(from, offset, packed, size, true);
}

void host_unpack(const struct gpudx_layout *to, uint64_t offset, const void *packed, uint64_t size)
{
	move(to, offset, (void *)packed, size, false);
}

/* A long run on either side is packed bytes already. Short ones meet in the first cache. */
void host_copy(const struct gpudx_layout *to, const struct gpudx_layout *from)
{
	char bounce[BOUNCE_BYTES];

	for (uint64_t offset = 0, size; offset < to->size; offset += size) {
		struct gpudx_run target = gpudx_locate(to, offset);
		struct gpudx_run source = gpudx_locate(from, offset);

		size = MAX(target.size, source.size);
		if (size < LONG_RUN) {
			size = MIN(sizeof(bounce), to->size - offset);
			host_pack(from, offset, bounce, size);
			host_unpack(to, offset, bounce, size);
		} else if (size == target.size) {
			host_pack(from, offset, target.at, size);
		} else {
			host_unpack(to, offset, source.at, size);
		}
	}
}

int layout_iovec(const struct gpudx_layout *layout, uint64_t *offset, struct iovec *runs, int max)
{
	int count = 0;

	while (*offset < layout->size) {
		struct gpudx_run run = gpudx_locate(layout, *offset);

		if (count && (char *)runs[count - 1].iov_base + runs[count - 1].iov_len == run.at)
			runs[count - 1].iov_len += run.size;
		else if (count < max)
			runs[count++] = (struct iovec){ run.at, run.size };
		else
			break;
		*offset += run.size;
	}
	return count;
}
