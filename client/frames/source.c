#include "client/frames/source.h"

#include <string.h>

#define VIEW_BYTES (4 * MiB)
#define MIN_VIEW 256 /* packets */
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
	if (gpu) {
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
	track_close(&s->view.track);
	if (s->view.data)
		cuda.cuMemFreeHost(s->view.data);
}

static int open_view(struct source *s, struct error *error)
{
	void *data = NULL;
	int r;

	if (s->view.data)
		return 0;
	track_close(&s->view.track);
	r = track_open(&s->view.track, error);
	if (r == 0)
		r = CUDA_CALL(error, cuMemHostAlloc, &data, VIEW_BYTES, 0);
	s->view.data = data;
	return r;
}

int source_feed(struct source *s, struct gpu_mover *gpu, struct packets packets, uint64_t count,
		struct error *error)
{
	struct pointer_facts facts = { 0 };
	int r = gpu ? gpu_describe_pointer(packets.data, &facts, error) : 0;

	if (r == 0 && packets.size > MAX_FED_PACKET)
		r = fail(error, EINVAL, "a packet is at most 4 MiB");
	if (r == 0 && facts.is_on_gpu)
		r = open_view(s, error);
	if (r < 0)
		return r;
	s->on_host = s->on_gpu = packets;
	s->on_gpu.data = facts.for_kernels;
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
	range.first += (uint32_t)first;
	range.data += (first - s->base) * range.stride;
	return range;
}

/* Views grow while they follow one another, since one costs a round trip whatever its size. */
static bool fetch_view(struct source *s, struct gpu_mover *gpu)
{
	const struct packets *p = &s->on_gpu;
	uint64_t count = s->taken == s->view.to ? 2 * (s->view.to - s->view.from) : 0;
	struct track *track = &s->view.track;

	count = MIN(MAX(count, MAX(gpu->group, MIN_VIEW)), s->claimed - s->taken);
	count = MIN(count, (VIEW_BYTES - p->size) / p->stride + 1);
	if (!gpu->error.code &&
	    CUDA_CALL(&gpu->error, cuMemcpyDtoHAsync, s->view.data,
		      (uintptr_t)source_range(s, s->taken, 0).data,
		      (count - 1) * p->stride + p->size, track->stream) == 0 &&
	    CUDA_CALL(&gpu->error, cuEventRecord, track->finished, track->stream) == 0)
		track_wait(gpu, track);
	s->view.from = s->taken;
	s->view.to = s->taken + count;
	return !gpu->error.code;
}

static uint64_t offset_of(const struct source *s, uint64_t number)
{
	return s->queue ? (uint32_t)word_of(s, number) : (number - s->base) * s->on_host.stride;
}

static bool peek_claimed(struct source *s, struct gpu_mover *gpu, struct arrival *ret)
{
	uint64_t offset = offset_of(s, s->taken);

	ret->size = s->queue ? gpudx_word_size(word_of(s, s->taken)) : s->on_host.size;
	ret->time_ns = source_arrival(s, s->taken);
	ret->packet.lasting = s->on_gpu.data ? s->on_gpu.data + offset : NULL;
	if (s->on_host.data) {
		ret->packet.host = s->on_host.data + offset;
		if (s->taken + PREFETCH_AHEAD < s->claimed)
			__builtin_prefetch(s->on_host.data +
					   offset_of(s, s->taken + PREFETCH_AHEAD));
		return true;
	}
	if (s->taken >= s->view.to && !fetch_view(s, gpu))
		return false;
	ret->packet.host = s->view.data + (s->taken - s->view.from) * s->on_gpu.stride;
	return true;
}

bool source_peek(struct source *s, struct gpu_mover *gpu, struct arrival *ret)
{
	const struct held *held;

	if (s->held.next == s->held.count)
		return peek_claimed(s, gpu, ret);
	held = &s->held.packets[s->held.next];
	*ret = (struct arrival){ { held->data, NULL }, held->size, held->time_ns };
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

int source_hold(struct source *s, struct gpu_mover *gpu, struct error *error)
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
	if (!peek_claimed(s, gpu, &arrival)) {
		*error = gpu->error;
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
