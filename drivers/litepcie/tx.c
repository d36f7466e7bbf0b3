/*
 * From a ring to the board's Reader. A slot stays taken until the board has read all of it. The
 * last stays until it has left the board's FIFOs too, so that a flush and a close wait for that.
 */
#include "drivers/litepcie/queue.h"

#define MOST_SKIPPED 256 /* slots a poll */

/* A looping board would repeat its last lap until the tenant closed the queue. */
static void silence(struct channel *channel)
{
	const struct fpga_queue *q = channel->state;

	memset(q->link.stage, 0, q->link.stage_bytes);
}

int fpga_tx_plan(struct channel *channel, uint32_t word_bytes, struct error *error)
{
	struct fpga_queue *q = channel->state;
	uint32_t most = channel->ring.geometry.max_packet / word_bytes * word_bytes;
	uint32_t least =
		q->options.flags & GPUDX_LITEPCIE_LOOP ? q->options.buffer_bytes : word_bytes;

	if (most < least)
		return fail(error, EINVAL, "max_packet must hold a buffer of %u bytes, and is %u",
			    least, channel->ring.geometry.max_packet);
	if (q->options.flags & GPUDX_LITEPCIE_LOOP)
		channel->silence = silence;
	else
		q->options.buffer_bytes = most;
	q->tx.word_bytes = word_bytes;
	q->tx.position = channel->ring.head;
	return 0;
}

static struct flight *flight_at(struct fpga_tx *tx, uint64_t index)
{
	return &tx->flights[index % ARRAY_SIZE(tx->flights)];
}

static enum drop_cause judge(const struct fpga_queue *q, const struct tx_entry *e)
{
	if (e->refusal != DROP_NONE)
		return e->refusal;
	if (e->kind == GPUDX_TX_TO_PEER)
		return DROP_UNREACHABLE;
	/*
	 * No length would hang the engine, and it would pad part of a word with what lies behind.
	 */
	if (q->link.is_looping ? e->size != q->link.buffer_bytes
			       : !e->size || e->size & (q->tx.word_bytes - 1))
		return DROP_BAD_LENGTH;
	return DROP_NONE;
}

/*
 * Finds the packet `ahead` slots past `position`. Slots with nothing to send are passed only if
 * `ahead` is 0, since the board may not take those before them. Returns as ring_tx_peek().
 */
static int peek(struct fpga_queue *q, struct ring *ring, uint32_t ahead, struct tx_entry *e)
{
	for (unsigned i = 0; i < MOST_SKIPPED; i++) {
		int r = ring_tx_peek(ring, q->tx.position + ahead, e);
		enum drop_cause cause;

		if (r <= 0)
			return r;
		cause = e->kind == GPUDX_TX_UNUSED ? DROP_NONE : judge(q, e);
		if (e->kind != GPUDX_TX_UNUSED && cause == DROP_NONE)
			return 1;
		if (ahead)
			break;
		if (cause != DROP_NONE)
			counter_add(&ring->counters.drops[cause], 1);
		q->tx.position++;
	}
	return 0;
}

static void hand_over(struct fpga_tx *tx, struct ring *ring, uint32_t size)
{
	*flight_at(tx, tx->written++) = (struct flight){ tx->position++, tx->next++, false };
	counter_add(&ring->counters.packets, 1);
	counter_add(&ring->counters.bytes, size);
}

static uint32_t most_packets(const struct fpga_queue *q, const struct channel *channel)
{
	const struct link *link = &q->link;
	uint64_t most = ARRAY_SIZE(q->tx.flights) - (q->tx.written - q->tx.retired);

	if (link->stage)
		most = MIN(most, howmany(COPY_BYTES, link->stride));
	return (uint32_t)MIN(most, channel->budget);
}

static int check_drained(struct fpga_tx *tx, const struct link *link)
{
	int r = tx->drained < tx->written ? module_holds_unsent(link) : 0;

	if (r == 0)
		tx->drained = tx->written;
	return MIN(r, 0);
}

/* Program mode: the board reads what it is given, and waits for more. */
static int transmit(struct fpga_queue *q, struct channel *channel)
{
	struct gpudx_litepcie_step step = { .buffers = (uintptr_t)q->batch };
	uint32_t most = MIN(most_packets(q, channel), q->link.room);
	struct ring *ring = &channel->ring;
	struct link *link = &q->link;
	struct fpga_tx *tx = &q->tx;
	struct tx_entry e;
	int r = 0;

	if (link->stage)
		most = MIN(most, link->stage_buffers - (uint32_t)(tx->written - tx->retired));
	while (step.count < most && (r = peek(q, ring, step.count, &e)) > 0) {
		uint64_t slot = ring_slot(ring, tx->position + step.count);
		uint64_t offset = link->data_offset + slot * ring->geometry.stride;

		if (link->stage) {
			offset = link_staged(link, tx->next + step.count);
			memcpy(link->stage + offset, e.data, e.size);
		}
		q->batch[step.count++] = (struct gpudx_litepcie_buffer){ offset, e.size, 0 };
	}
	if (r < 0)
		return r;
	if (!step.count && tx->retired == tx->written)
		return check_drained(tx, link);
	if (!link->step(link, &step))
		return -EIO;
	for (uint32_t i = 0; i < step.taken; i++)
		hand_over(tx, ring, q->batch[i].bytes);
	tx->retired = step.done;
	if (tx->retired == tx->written && !is_present(link->unsent_at))
		tx->drained = tx->written;
	return 0;
}

/* Zeroes what the board has read, so that an underrun sends silence, and counts the underruns. */
static void retire_looping(struct fpga_queue *q, struct ring *ring, uint64_t done)
{
	struct fpga_tx *tx = &q->tx;
	uint64_t whole = 0;

	for (; tx->retired < tx->written && flight_at(tx, tx->retired)->number < done;
	     tx->retired++) {
		const struct flight *flight = flight_at(tx, tx->retired);

		memset(q->link.stage + link_staged(&q->link, flight->number), 0,
		       q->link.buffer_bytes);
		whole += !flight->is_late;
	}
	/* The buffers that follow push the last packet out. */
	if (tx->written && done > flight_at(tx, tx->written - 1)->number +
					   howmany(UNSENT_BYTES, q->link.buffer_bytes))
		tx->drained = tx->written;
	if (tx->written && done > tx->counted) {
		counter_add(&ring->counters.drops[DROP_UNDERRUN], done - tx->counted - whole);
		tx->counted = done;
	}
}

/* Loop mode: a copy was in time only if the next step finds that the board has yet to reach it. */
static int transmit_looping(struct fpga_queue *q, struct channel *channel)
{
	struct gpudx_litepcie_step step = { 0 };
	struct ring *ring = &channel->ring;
	struct link *link = &q->link;
	struct fpga_tx *tx = &q->tx;
	uint64_t end;
	struct tx_entry e;
	int r = 0;

	__atomic_thread_fence(__ATOMIC_SEQ_CST);
	if (!link->step(link, &step))
		return -EIO;
	for (; tx->checked < tx->written; tx->checked++)
		flight_at(tx, tx->checked)->is_late =
			flight_at(tx, tx->checked)->number < step.begun;
	retire_looping(q, ring, step.done);

	/* Having fallen behind the board, get a start on it. */
	end = step.done + link->stage_buffers;
	if (!tx->written || tx->next < step.begun)
		tx->next = step.begun + (end - MIN(end, step.begun)) / 8;
	if (!tx->written)
		tx->counted = tx->next;
	end = MIN(end, tx->next + most_packets(q, channel));
	while (tx->next < end && (r = peek(q, ring, 0, &e)) > 0) {
		memcpy(link->stage + link_staged(link, tx->next), e.data, e.size);
		hand_over(tx, ring, e.size);
	}
	return MIN(r, 0);
}

int fpga_tx_poll(struct channel *channel)
{
	struct fpga_queue *q = channel->state;
	struct fpga_tx *tx = &q->tx;
	uint64_t position = tx->position, head;
	int r = (q->link.is_looping ? transmit_looping : transmit)(q, channel);

	if (r < 0)
		return r;
	head = tx->drained < tx->written
		       ? flight_at(tx, MIN(tx->retired, tx->written - 1))->position
		       : tx->position;
	if (head != channel->ring.head) {
		ring_tx_complete(&channel->ring, head);
		return POLL_BUSY;
	}
	if (tx->position != position)
		return POLL_BUSY;
	return tx->drained < tx->written || q->link.is_looping ? POLL_BLOCKED : POLL_IDLE;
}
