/* From the board's Writer into a ring. */
#include <inttypes.h>

#include "drivers/litepcie/queue.h"

/* A busy queue takes no interrupts. */
#define ARM_AFTER_NS 50000

/*
 * An early Writer reports a descriptor while its last packet still waits for data, so a buffer is
 * whole only once the next descriptor is reported. If that is a single packet, it is reported at
 * once. So each buffer starts with such a one, and a source that stalls strands nothing.
 */
#define HEAD_BYTES GPUDX_LITEPCIE_ALIGN

/*
 * The status comes to the CPU by one path, and the data goes to the GPU by another. A GPU that
 * orders the writes that it has got says nothing of those on their way, and skips a flush of its
 * own scope. So every GPU that can is flushed at the widest.
 */
static int plan_barrier(struct fpga_rx *rx, const struct memory *gpu, struct error *error)
{
	int r = memory_check_peer_writes(gpu, error);

	if (r >= 0 && memory_flush_widely(gpu->context))
		rx->flushed = gpu->context;
	else if (r > 0)
		return fail(error, EOPNOTSUPP, "the GPU cannot flush a device's writes");
	return MIN(r, 0);
}

int fpga_rx_plan(struct channel *channel, bool writes_early, struct error *error)
{
	struct fpga_queue *q = channel->state;
	uint32_t size = q->options.buffer_bytes;
	uint64_t bytes = channel->ring.geometry.data_bytes;

	q->rx.writes_early = writes_early;
	q->rx.parts = writes_early && size > HEAD_BYTES ? 2 : 1;
	q->rx.buffers =
		(uint32_t)MIN(bytes / round_up(size, LINK_ALIGNMENT), ring_slots(&channel->ring));
	if (q->rx.buffers < 2)
		return fail(error, EINVAL,
			    "ring_bytes must hold two buffers of %u bytes, and is %" PRIu64, size,
			    bytes);
	return channel->gpu_data ? plan_barrier(&q->rx, channel->gpu_data, error) : 0;
}

/* Where the packet at a position lies in the data area. */
static uint32_t place_of(const struct fpga_queue *q, uint64_t position)
{
	return (uint32_t)((position - RING_FIRST_SEQ) % q->rx.buffers) * q->link.stride;
}

static uint32_t free_buffers(const struct fpga_queue *q, const struct ring *ring)
{
	return q->rx.buffers - (uint32_t)(ring->tail - ring->head);
}

static void publish(struct fpga_queue *q, struct ring *ring, uint32_t count)
{
	struct gpudx_ring_meta meta = { .time_ns = ring_clock() };
	uint32_t size = q->link.buffer_bytes, end = q->rx.buffers * q->link.stride;
	uint32_t place = place_of(q, ring->tail);

	/* Counted first: a tenant that has a packet must find it in the counters. */
	counter_add(&ring->counters.packets, count);
	counter_add(&ring->counters.bytes, (uint64_t)count * size);
	for (uint32_t i = 0; i < count; i++) {
		meta.fpga.number = (uint32_t)q->rx.next++;
		ring_rx_fill(ring, ring->tail + i, place, size, &meta);
		place += q->link.stride;
		place = place == end ? 0 : place;
	}
	ring_rx_publish(ring, ring->tail + count);
}

/* From the stage to the ring's tail. Returns how many. */
static uint32_t copy_out(struct fpga_queue *q, struct ring *ring)
{
	const struct link *link = &q->link;
	uint64_t count = MIN(q->rx.done - q->rx.next, free_buffers(q, ring));

	count = MIN(count, howmany(COPY_BYTES, link->stride));
	for (uint32_t i = 0; i < count; i++)
		memcpy(ring->shared.data + place_of(q, ring->tail + i),
		       link->stage + link_staged(link, q->rx.next + i), link->buffer_bytes);
	return (uint32_t)count;
}

/* Lists as many of the parts before `limit` as the table has room for. */
static uint32_t offer(struct fpga_queue *q, uint64_t limit)
{
	const struct link *link = &q->link;
	uint32_t count = (uint32_t)MIN(limit - q->rx.pushed, link->room);
	uint32_t buffers = link->stage ? link->stage_buffers : q->rx.buffers;
	uint32_t buffer = (uint32_t)(q->rx.pushed / q->rx.parts % buffers);
	uint32_t head = q->rx.parts == 2 ? HEAD_BYTES : 0;
	uint64_t base = link->stage ? 0 : link->data_offset;

	for (uint32_t i = 0; i < count; i++) {
		uint64_t offset = base + (uint64_t)buffer * link->stride;

		if (head && (q->rx.pushed + i) % 2 == 0) {
			q->batch[i] = (struct gpudx_litepcie_buffer){ offset, head, 0 };
			continue;
		}
		q->batch[i] = (struct gpudx_litepcie_buffer){ offset + head,
							      link->buffer_bytes - head, 0 };
		buffer = buffer + 1 == buffers ? 0 : buffer + 1;
	}
	return count;
}

/* Program mode: the board has only buffers that are free, and waits when it has none. */
static int receive(struct fpga_queue *q, struct ring *ring, struct gpudx_litepcie_step *step)
{
	struct fpga_rx *rx = &q->rx;
	struct link *link = &q->link;
	uint64_t limit = rx->next + (link->stage ? link->stage_buffers : free_buffers(q, ring));
	uint32_t count, room = link->room;

	step->buffers = (uintptr_t)q->batch;
	step->count = offer(q, limit * rx->parts);
	if (!link->step(link, step))
		return -EIO;
	rx->pushed += step->taken;
	rx->done = step->done / rx->parts;

	count = link->stage ? copy_out(q, ring) : (uint32_t)(rx->done - rx->next);
	if (count && rx->flushed && !memory_flush_widely(rx->flushed))
		return -EIO;
	if (count)
		publish(q, ring, count);
	if (count || step->taken || link->room > room)
		return POLL_BUSY;
	/* Nothing signals that the tenant has released a buffer. */
	if (link->stage)
		return rx->next == rx->done ? POLL_IDLE : POLL_BLOCKED;
	return ring->head == ring->tail || rx->pushed < limit * rx->parts ? POLL_IDLE
									  : POLL_BLOCKED;
}

static void lose_until(struct fpga_queue *q, struct ring *ring, uint64_t number)
{
	number = MIN(number, q->rx.done);
	if (number <= q->rx.next)
		return;
	counter_add(&ring->counters.drops[DROP_OVERRUN], number - q->rx.next);
	q->rx.next = number;
}

/* Loop mode: a copy is good only if the next step finds that the board has yet to come round. */
static int receive_looping(struct fpga_queue *q, struct ring *ring,
			   struct gpudx_litepcie_step *step)
{
	struct fpga_rx *rx = &q->rx;
	uint32_t lap = q->link.stage_buffers, copied = rx->copied;
	uint64_t oldest;

	__atomic_thread_fence(__ATOMIC_SEQ_CST);
	if (!q->link.step(&q->link, step))
		return -EIO;
	rx->done = step->done;
	oldest = step->begun - MIN(step->begun, lap);
	if (copied && rx->next >= oldest)
		publish(q, ring, copied);
	else /* Having lost a race with the board, get a start on it. */
		lose_until(q, ring, oldest + (copied ? lap / 4 : 0));

	rx->copied = rx->next >= oldest ? copy_out(q, ring) : 0;
	if (copied || rx->copied)
		return POLL_BUSY;
	return rx->next == rx->done ? POLL_IDLE : POLL_BLOCKED;
}

int fpga_rx_poll(struct channel *channel)
{
	struct fpga_queue *q = channel->state;
	struct ring *ring = &channel->ring;
	struct gpudx_litepcie_step step = { 0 };
	uint64_t now = gpudx_now();
	int r;

	if (ring_rx_reclaim(ring) < 0)
		return -EPROTO;
	if (q->link.interrupts && now - q->rx.last_work > ARM_AFTER_NS && free_buffers(q, ring))
		step.flags = GPUDX_LITEPCIE_ARM;
	r = (q->link.is_looping ? receive_looping : receive)(q, ring, &step);
	if (r == POLL_BUSY)
		q->rx.last_work = now;
	/* The report that proves an early Writer's buffer comes after its interrupt. */
	return r == POLL_IDLE && (!step.flags || q->rx.writes_early) ? POLL_BLOCKED : r;
}
