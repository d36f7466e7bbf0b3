/*
 * Datagrams that wait for an rx queue: its ring was full, or another queue's poll found them. They
 * are copies, so that no tenant can hold on to a hardware queue's frames. One thread puts at a
 * time, and one takes.
 */
#pragma once

#include <string.h>

#include <gpudx/detail/ring.h>

#include "common/util.h"

#define INBOX_BYTES (8 * MiB)
#define INBOX_LARGEST 9216

struct letter {
	struct gpudx_ring_meta meta;
	uint64_t size;
	uint8_t data[];
};

struct inbox {
	_Alignas(64) uint64_t put;
	_Alignas(64) uint64_t taken;
	/* The last letter may run over the end. */
	_Alignas(64) uint8_t bytes[INBOX_BYTES + sizeof(struct letter) + INBOX_LARGEST];
};

static inline uint64_t letter_bytes(uint64_t size)
{
	return round_up(sizeof(struct letter) + size, _Alignof(struct letter));
}

static inline bool inbox_put(struct inbox *in, const struct gpudx_ring_meta *meta, const void *data,
			     uint32_t size)
{
	struct letter *letter = (struct letter *)(in->bytes + in->put % INBOX_BYTES);
	uint64_t end = in->put + letter_bytes(size);

	if (end - __atomic_load_n(&in->taken, __ATOMIC_ACQUIRE) > INBOX_BYTES)
		return false;
	*letter = (struct letter){ *meta, size };
	memcpy(letter->data, data, size);
	__atomic_store_n(&in->put, end, __ATOMIC_RELEASE);
	return true;
}

/* NULL if it is empty. */
static inline const struct letter *inbox_peek(const struct inbox *in)
{
	if (__atomic_load_n(&in->put, __ATOMIC_ACQUIRE) == in->taken)
		return NULL;
	return (const struct letter *)(in->bytes + in->taken % INBOX_BYTES);
}

static inline void inbox_take(struct inbox *in, const struct letter *letter)
{
	__atomic_store_n(&in->taken, in->taken + letter_bytes(letter->size), __ATOMIC_RELEASE);
}
