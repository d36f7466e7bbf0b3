#include <string.h>

#include "client/frames/stream.h"

#define MAX_FED_PACKET VIEW_BYTES
#define PREFETCH_AHEAD 8 /* packets */

static struct packets ring_packets(const struct gpudx_descriptor *ring)
{
	return (struct packets){ ring->data, ring->words, .slot_bits = ring->slot_bits };
}

int source_open(struct source *s, struct gpudx_queue *q, struct gpu_mover *gpu, struct error *error)
{
	struct gpudx_queue_info info = { .size = sizeof(info) };
	int r;

	if (!q || q->ring.stride || q->rma)
		return fail(error, EINVAL, "a stream takes rx queues");
	if (!q->ring.data) {
		r = view_open(&s->view, &q->gpu.gpu, error);
		if (r < 0)
			return r;
		s->in_gpu_memory = q->gpu.descriptor.data;
	}
	if (gpu && (q->ring.data || q->gpu.gpu.context == gpu->gpu.context)) {
		r = queue_pin(q, &gpu->gpu, error);
		if (r < 0)
			return r;
		s->on_gpu = ring_packets(&q->gpu.descriptor);
	}
	gpudx_queue_get_info(q, &info);
	s->ring_bytes = info.ring_bytes;
	s->queue = q;
	s->on_host = ring_packets(&q->ring);
	s->is_live = !q->file;
	return 0;
}

static void release_until(struct source *s, uint64_t end)
{
	if (s->queue)
		for (uint64_t n = s->released; n < end; n++)
			gpudx_ring_release(&s->queue->ring, s->on_host.first + (uint32_t)n);
	s->released = end;
}

void source_close(struct source *s)
{
	release_until(s, s->claimed);
	s->held.next = s->held.count;
	source_trim_held(s);
	free(s->held.packets);
	view_close(&s->view);
}

int source_feed(struct source *s, struct gpu_mover *gpu, struct packets packets, uint64_t count,
		struct error *error)
{
	struct pointer_facts facts = { 0 };
	int r = gpu ? gpu_describe_pointer(packets.data, &facts, error) : 0;

	if (r == 0 && packets.size > MAX_FED_PACKET)
		r = fail(error, EINVAL, "a packet is at most 4 MiB");
	if (r == 0 && gpu && facts.is_on_gpu)
		r = view_open(&s->view, &gpu->gpu, error);
	if (r < 0)
		return r;
	s->on_host = s->on_gpu = packets;
	s->on_gpu.data = facts.for_kernels;
	s->in_gpu_memory = facts.is_on_gpu ? facts.for_kernels : NULL;
	if (facts.is_on_gpu)
		s->on_host.data = NULL;
	if (gpu)
		gpu->from_host = !facts.is_on_gpu;
	s->base = s->claimed;
	s->claimed += count;
	return 0;
}

uint64_t source_claim(struct source *s, uint64_t max, uint64_t now)
{
	uint64_t count = 0;

	while (s->queue && !s->status && count < max) {
		struct gpudx_span span =
			queue_claim(s->queue, (unsigned)MIN(max - count, GPUDX_CLAIM_MAX));

		if (span.count < 0) {
			s->status = span.count == -ETIMEDOUT ? 0 : span.count;
			break;
		}
		if (s->claimed == 0)
			s->on_host.first = s->on_gpu.first = span.first;
		/* Acquires this packet, and so all before it, for kernels too. */
		gpudx_rx_word(&s->queue->ring, span, (uint32_t)span.count - 1);
		s->claimed += (uint32_t)span.count;
		count += (uint32_t)span.count;
		s->active = now;
		if (span.count < (int32_t)GPUDX_CLAIM_MAX)
			break;
	}
	return count;
}

static uint32_t slot_of(const struct source *s, uint64_t number)
{
	return gpudx_ring_slot(s->on_host.slot_bits, s->on_host.first + (uint32_t)number);
}

static uint64_t word_of(const struct source *s, uint64_t number)
{
	return gpudx_sys_load_acquire64(&s->on_host.words[slot_of(s, number)]);
}

bool source_is_filling(const struct source *s)
{
	uint64_t count = s->claimed - s->released;

	return s->queue && count &&
	       (count > 1U << (s->on_host.slot_bits - 1) ||
		count * gpudx_word_size(word_of(s, s->claimed - 1)) > s->ring_bytes / 2);
}

uint64_t source_arrival(const struct source *s, uint64_t number)
{
	return s->queue ? s->queue->ring.meta[slot_of(s, number)].time_ns : 0;
}

struct packets source_range(const struct source *s, uint64_t first, uint32_t count)
{
	struct packets range = s->on_gpu;

	range.count = count;
	range.number = first;
	range.first += (uint32_t)first;
	range.data += (first - s->base) * range.stride;
	return range;
}

uint64_t source_offset(const struct source *s, uint64_t number)
{
	return s->queue ? (uint32_t)word_of(s, number) : (number - s->base) * s->on_host.stride;
}

uint32_t source_size(const struct source *s, uint64_t number)
{
	return s->queue ? gpudx_word_size(word_of(s, number)) : s->on_host.size;
}

static bool peek_claimed(struct gpudx_stream *stream, struct source *s, bool whole,
			 struct arrival *ret)
{
	uint64_t offset = source_offset(s, s->taken);

	*ret = (struct arrival){ .packet.lasting = s->on_gpu.data ? s->on_gpu.data + offset : NULL,
				 .size = source_size(s, s->taken),
				 .time_ns = source_arrival(s, s->taken),
				 .number = s->taken };
	if (!s->on_host.data)
		return view_peek(stream, s, whole, ret);
	ret->packet.host = s->on_host.data + offset;
	if (s->taken + PREFETCH_AHEAD < s->claimed)
		__builtin_prefetch(s->on_host.data + source_offset(s, s->taken + PREFETCH_AHEAD));
	return true;
}

bool source_peek(struct gpudx_stream *stream, struct source *s, bool whole, struct arrival *ret)
{
	const struct held *held;

	if (s->held.next == s->held.count)
		return peek_claimed(stream, s, whole, ret);
	held = &s->held.packets[s->held.next];
	*ret = (struct arrival){ { held->data, NULL },
				 held->size,
				 held->time_ns,
				 NULL,
				 s->taken - (s->held.count - s->held.next) };
	return true;
}

void source_skip(struct source *s, const struct arrival *arrival)
{
	if (s->held.next == s->held.count) {
		s->taken++;
		s->bytes += arrival->size;
	} else if (++s->held.next == s->held.count) {
		source_trim_held(s);
	}
}

void source_release(struct source *s, const struct mover *mover)
{
	uint32_t count = s->loan_count, over = 0;

	if (s->taken > (count ? s->loans[count - 1].end : s->released)) {
		if (count == 0 ||
		    (count < SOURCE_LOANS && s->loans[count - 1].ticket != mover->ticket))
			count++;
		s->loans[count - 1].end = s->taken;
		s->loans[count - 1].ticket = mover->ticket;
	}
	while (over < count && s->loans[over].ticket <= mover->done)
		release_until(s, s->loans[over++].end);
	s->loan_count = count - over;
	memmove(s->loans, s->loans + over, s->loan_count * sizeof(*s->loans));
}

int source_hold(struct gpudx_stream *stream, struct source *s, struct error *error)
{
	struct arrival arrival;
	uint8_t *copy;

	if (s->held.count == s->held.room) {
		size_t room = MAX(2 * s->held.room, 256);
		struct held *packets = reallocarray(s->held.packets, room, sizeof(*packets));

		if (!packets)
			return fail(error, ENOMEM, "no memory for a stream's first packets");
		s->held.packets = packets;
		s->held.room = room;
	}
	if (!peek_claimed(stream, s, true, &arrival)) {
		*error = *stream_error(stream);
		return error_result(error);
	}
	copy = malloc(MAX(arrival.size, 1));
	if (!copy)
		return fail(error, ENOMEM, "no memory for a stream's first packets");
	memcpy(copy, arrival.packet.host, arrival.size);
	s->held.packets[s->held.count++] = (struct held){ copy, arrival.size, arrival.time_ns };
	s->held.bytes += arrival.size;
	s->taken++;
	s->bytes += arrival.size;
	return 0;
}

void source_trim_held(struct source *s)
{
	if (s->held.next == 0)
		return;
	for (size_t i = 0; i < s->held.next; i++) {
		s->held.bytes -= s->held.packets[i].size;
		free((void *)s->held.packets[i].data);
	}
	s->held.count -= s->held.next;
	memmove(s->held.packets, s->held.packets + s->held.next,
		s->held.count * sizeof(struct held));
	s->held.next = 0;
}
