#include "dataplane/frames/pool.h"

#include <stdio.h>
#include <string.h>

struct pool *pool_new(struct mover *mover, const struct gpudx_frame *blank, bool has_part_sizes,
		      uint32_t limit)
{
	size_t ids = blank->channels * sizeof(uint32_t);
	struct pool *pool = malloc(sizeof(*pool) + ids);

	if (!pool)
		return NULL;
	*pool = (struct pool){ .mover = mover,
			       .blank = *blank,
			       .has_part_sizes = has_part_sizes,
			       .limit = limit,
			       .lock = PTHREAD_MUTEX_INITIALIZER };
	snprintf(pool->dtype, sizeof(pool->dtype), "%s", blank->dtype);
	memcpy(pool->channel_ids, blank->channel_ids, ids);
	pool->blank.dtype = pool->dtype;
	pool->blank.channel_ids = pool->channel_ids;
	list_init(&pool->spare);
	list_init(&pool->closed);
	list_init(&pool->returned);
	list_init(&pool->fenced);
	return pool;
}

static struct buffer *buffer_at(struct list *link)
{
	return CONTAINER_OF(link, struct buffer, link);
}

static struct buffer *buffer_new(struct pool *pool)
{
	const struct gpudx_frame *blank = &pool->blank;
	size_t parts = (size_t)blank->channels * blank->steps * blank->parts;
	size_t sizes = pool->has_part_sizes ? parts : 0;
	struct buffer *buffer = malloc(sizeof(*buffer) + sizes * sizeof(uint32_t) + parts);

	if (!buffer)
		return NULL;
	*buffer = (struct buffer){ .pool = pool, .mask = (uint8_t *)&buffer->part_sizes[sizes] };
	list_init(&buffer->link);
	buffer->frame.data = pool->mover->ops->alloc(pool->mover, blank->bytes);
	if (!buffer->frame.data) {
		free(buffer);
		return NULL;
	}
	pool->allocated++;
	return buffer;
}

static void free_all(struct pool *pool, struct list *list)
{
	list_for_each(struct buffer, buffer, list, link) {
		pool->mover->ops->free(pool->mover, buffer->frame.data, buffer->fence);
		free(buffer);
		pool->allocated--;
	}
	list_init(list);
}

static void unlock_and_clear_up(struct pool *pool)
{
	bool last = false;

	if (pool->abandoned) {
		free_all(pool, &pool->returned);
		free_all(pool, &pool->fenced);
		last = pool->allocated == 0;
	}
	pthread_mutex_unlock(&pool->lock);
	if (last) {
		pool->mover->ops->destroy(pool->mover);
		free(pool);
	}
}

void pool_abandon(struct pool *pool)
{
	if (!pool)
		return;
	pthread_mutex_lock(&pool->lock);
	pool->abandoned = true;
	free_all(pool, &pool->spare);
	free_all(pool, &pool->closed);
	unlock_and_clear_up(pool);
}

/* The frame that came back last is the likeliest to be in a cache. */
static struct buffer *find_free(struct pool *pool)
{
	struct mover *mover = pool->mover;

	if (!list_empty(&pool->returned))
		return buffer_at(pool->returned.prev);
	if (!list_empty(&pool->fenced) &&
	    mover->ops->passed(mover, buffer_at(pool->fenced.next)->fence))
		return buffer_at(pool->fenced.next);
	return pool->allocated < pool->limit ? buffer_new(pool) : NULL;
}

bool pool_restock(struct pool *pool, uint32_t count)
{
	struct buffer *buffer;

	pthread_mutex_lock(&pool->lock);
	while (pool->spares < count && (buffer = find_free(pool))) {
		list_remove(&buffer->link);
		list_append(&pool->spare, &buffer->link);
		pool->spares++;
	}
	pthread_mutex_unlock(&pool->lock);
	return pool->spares >= count;
}

struct buffer *pool_take(struct pool *pool)
{
	struct buffer *buffer = buffer_at(pool->spare.next);
	void *data = buffer->frame.data;

	list_remove(&buffer->link);
	pool->spares--;
	buffer->frame = pool->blank;
	buffer->frame.data = data;
	buffer->frame.mask = buffer->mask;
	buffer->frame.part_sizes = pool->has_part_sizes ? buffer->part_sizes : NULL;
	return buffer;
}

void pool_close(struct pool *pool, struct buffer *buffer)
{
	buffer->ticket = pool->mover->ticket;
	list_append(&pool->closed, &buffer->link);
	pool->frames++;
}

struct buffer *pool_lend(struct pool *pool)
{
	struct buffer *buffer;

	if (list_empty(&pool->closed))
		return NULL;
	buffer = buffer_at(pool->closed.next);
	if (buffer->ticket > pool->mover->done)
		return NULL;
	list_remove(&buffer->link);
	return buffer;
}

bool pool_expects_returns(struct pool *pool)
{
	bool any;

	pthread_mutex_lock(&pool->lock);
	any = !list_empty(&pool->returned) || !list_empty(&pool->fenced);
	pthread_mutex_unlock(&pool->lock);
	return any;
}

void pool_give_back(struct buffer *buffer, bool fenced)
{
	struct pool *pool = buffer->pool;

	pthread_mutex_lock(&pool->lock);
	list_append(fenced ? &pool->fenced : &pool->returned, &buffer->link);
	unlock_and_clear_up(pool);
}
