#include "drivers/net/sorter.h"

#include <sys/eventfd.h>

#include "drivers/net/datagram.h"

#define LOOK_AHEAD 8U
/* In small packets. The tenant has read these lines, so they are elsewhere. */
#define WRITE_AHEAD 16U
#define ALIGNMENT 64
#define PLAIN_V4_HEADERS (ETHERNET_BYTES + IPV4_BYTES + UDP_BYTES)
#define MAIL_A_POLL (4 * SORTER_BURST)

/* Slots that are filled but for their words. A tenant that has a packet must find it counted. */
struct delivery {
	uint32_t count;
	uint64_t bytes;
	uint64_t words[MAIL_A_POLL];
};

struct sorting {
	const struct sorter *sorter;
	struct receiver *self; /* may be NULL */
	uint64_t now;
	unsigned bell_count;
	int bells[SORTER_BURST];
	struct delivery delivery;
};

static void close_buffer(struct receiver *r)
{
	if (r->cursor != r->start)
		lanes_use(&r->lanes, r->start, r->cursor - r->start, r->tail);
	r->start = r->cursor = r->end = 0;
}

static bool open_buffer(struct receiver *r)
{
	close_buffer(r);
	if (!lanes_offer(&r->lanes, r->ring->head, 1, &r->start))
		return false;
	r->cursor = r->start;
	r->end = r->start + LANE_PAGE;
	return true;
}

static inline uint32_t room_for(uint32_t size)
{
	return (uint32_t)round_up(MAX(size, 1), ALIGNMENT);
}

/* Never past the end, where another tenant's bytes may lie. */
static inline void copy_payload(uint8_t *to, const uint8_t *from, uint32_t size)
{
	if (size - 16 <= 16) {
		memcpy(to, from, 16);
		memcpy(to + size - 16, from + size - 16, 16);
	} else if (size - 32 <= 32) {
		memcpy(to, from, 32);
		memcpy(to + size - 32, from + size - 32, 32);
	} else {
		memcpy(to, from, size);
	}
}

/* Returns false if the ring is full. */
static bool deliver(struct receiver *r, struct delivery *d, const struct gpudx_ring_meta *meta,
		    const void *data, uint32_t size)
{
	struct ring *ring = r->ring;

	if (r->tail - ring->head == ring_slots(ring) ||
	    (room_for(size) > r->end - r->cursor && !open_buffer(r)))
		return false;
	copy_payload(ring->shared.data + r->cursor, data, size);
	ring->shared.meta[ring_slot(ring, r->tail)] = *meta;
	d->words[d->count++] = gpudx_word(ring_lap(ring, r->tail++), size, r->cursor);
	d->bytes += size;
	r->cursor += room_for(size);
	return true;
}

static void announce(const struct receiver *r, const struct delivery *d)
{
	uint32_t count = d->count, first = (uint32_t)r->tail - count;
	uint32_t mask = ring_slots(r->ring) - 1;
	uint64_t *words = r->ring->shared.words;

	counter_add(&r->ring->counters.packets, count);
	counter_add(&r->ring->counters.bytes, d->bytes);
	for (uint32_t i = 0; i < count; i++)
		gpudx_sys_store_release64(&words[(first + i) & mask], d->words[i]);
}

int receiver_begin(struct receiver *r)
{
	const struct letter *letter;
	struct delivery d;

	if (ring_rx_reclaim(r->ring) < 0)
		return -EPROTO;
	d.bytes = d.count = 0;
	while (d.count < MAIL_A_POLL && (letter = inbox_peek(r->inbox)) &&
	       deliver(r, &d, &letter->meta, letter->data, (uint32_t)letter->size))
		inbox_take(r->inbox, letter);
	if (d.count)
		announce(r, &d);
	return 0;
}

bool receiver_end(struct receiver *r)
{
	if (r->tail == r->ring->tail)
		return false;
	close_buffer(r);
	ring_rx_publish(r->ring, r->tail);
	return true;
}

static void ring_bells(struct sorting *s)
{
	while (s->bell_count)
		eventfd_write(s->bells[--s->bell_count], 1);
}

static void note_bell(struct sorting *s, int bell)
{
	for (unsigned i = 0; i < s->bell_count; i++)
		if (s->bells[i] == bell)
			return;
	if (s->bell_count == ARRAY_SIZE(s->bells))
		ring_bells(s);
	s->bells[s->bell_count++] = bell;
}

static void hand_over(struct sorting *s, struct receiver *r, const struct datagram *d,
		      const struct nic_frame *frame, enum drop_cause cause)
{
	struct gpudx_ring_meta meta = { { d->from }, frame->time_ns ? frame->time_ns : s->now };
	const uint8_t *payload = frame->data + d->offset;

	if (cause != DROP_NONE) {
		counter_add(&r->drops[cause], 1);
		return;
	}
	if (d->from.ip[0] == 0xfe && (d->from.ip[1] & 0xc0) == 0x80)
		meta.peer.scope = s->sorter->iface;
	if (r == s->self && address_is_v4(&d->to))
		r->usual_v4 = d->to.ip_words[3];
	if (r == s->self && !receiver_has_mail(r) &&
	    deliver(r, &s->delivery, &meta, payload, d->size))
		return;
	if (!inbox_put(r->inbox, &meta, payload, d->size))
		counter_add(&r->drops[DROP_RING_FULL], 1);
	else if (r != s->self && r->bell >= 0)
		note_bell(s, r->bell);
}

static bool wants(const struct receiver *r, const struct datagram *d)
{
	if (d->vlan || (r->options.has_source && !address_same_ip(&r->options.source, &d->from)))
		return false;
	for (uint32_t i = 0; i < r->grant_count; i++)
		if (address_same_ip(&r->grants[i], &d->to))
			return true;
	return false;
}

/* The sharer with the highest weight takes a flow, so few flows move when one comes or goes. */
static uint64_t weight(const struct receiver *r, const struct datagram *d)
{
	uint64_t x = checksum_words(d->from.ip, sizeof(d->from.ip)) << 16 ^ d->from.port ^
		     (uint64_t)r->serial << 48;

	x *= UINT64_C(0x9e3779b97f4a7c15);
	return (x ^ x >> 32) * UINT64_C(0x9e3779b97f4a7c15);
}

static enum drop_cause inspect(const struct sorter *sorter, const struct nic_frame *frame,
			       const struct datagram *d)
{
	if (frame->missing || frame->size > SORTER_MAX_FRAME)
		return DROP_TOO_LARGE;
	if (frame->is_verified ||
	    datagram_is_intact(d, frame->data + d->offset, sorter->is_virtual))
		return DROP_NONE;
	return DROP_BAD_CHECKSUM;
}

/* Returns whether the frame was meant for any queue. */
static bool sort_frame(struct sorting *s, const struct nic_frame *frame)
{
	struct receiver *sharer = NULL;
	bool claimed = false;
	struct datagram d;
	enum drop_cause cause =
		datagram_parse(frame->data, frame->size - frame->missing, frame->size, &d);

	for (struct receiver *r = s->sorter->receivers[(uint16_t)d.to.port]; r; r = r->next) {
		if (!wants(r, &d))
			continue;
		if (!claimed && cause == DROP_NONE)
			cause = inspect(s->sorter, frame, &d);
		claimed = true;
		if (!r->options.share)
			hand_over(s, r, &d, frame, cause);
		else if (!sharer || weight(r, &d) > weight(sharer, &d))
			sharer = r;
	}
	if (sharer)
		hand_over(s, sharer, &d, frame, cause);
	return claimed;
}

static inline void fetch(const struct nic_frame *frame)
{
	__builtin_prefetch(frame->data);
	__builtin_prefetch(frame->data + 64);
}

static inline uint32_t load32(const uint8_t *bytes)
{
	uint32_t word;

	memcpy(&word, bytes, sizeof(word));
	return word;
}

/* The addresses lie just before the UDP header, so one pass takes in nearly all that is summed. */
static inline bool is_intact_v4(const uint8_t *ip, bool unfinished)
{
	const uint8_t *udp = ip + IPV4_BYTES;
	uint16_t length = load_be16(udp + 4);
	uint64_t rest = (uint64_t)htobe16(IPPROTO_UDP) + htobe16(length);

	if (unfinished &&
	    be16toh(checksum_fold(rest + checksum_words(ip + 12, 8))) == load_be16(udp + 6))
		return true;
	return checksum_fold(rest + checksum_bytes(ip + 12, 8U + length)) == 0xffff;
}

/* Whether the frame is a whole, sound datagram to this IPv4 address and port. */
static inline bool is_usual(const struct sorter *sorter, const struct nic_frame *frame,
			    uint32_t address, uint32_t port)
{
	const uint8_t *ip = frame->data + ETHERNET_BYTES, *udp = ip + IPV4_BYTES;

	return frame->size >= PLAIN_V4_HEADERS && frame->size <= SORTER_MAX_FRAME &&
	       !frame->missing && load_be16(ip - 2) == ETHER_TYPE_IPV4 &&
	       load32(ip + 16) == address && load_be16(udp + 2) == port &&
	       datagram_is_plain_v4(ip, frame->size - ETHERNET_BYTES) &&
	       (frame->is_verified || !load_be16(udp + 6) || is_intact_v4(ip, sorter->is_virtual));
}

/*
 * sort_frame() for a run of frames that go where the polled queue's last one did, from any source,
 * with the ring's state in registers. Returns the first frame that it left.
 */
static const struct nic_frame *take_run(struct sorting *s, const struct nic_frame *frame,
					const struct nic_frame *end)
{
	struct receiver *r = s->self;
	const struct gpudx_descriptor ring = r->ring->shared;
	const uint32_t bits = r->ring->geometry.slot_bits, address = r->usual_v4;
	const uint32_t port = r->base.endpoint->local.port, first = (uint32_t)r->tail;
	uint64_t *word = s->delivery.words + s->delivery.count, bytes = 0;
	uint32_t seq = first, cursor = r->cursor;

	end = frame + MIN((uint64_t)(end - frame), ring_slots(r->ring) - (r->tail - r->ring->head));
	for (; frame < end && is_usual(s->sorter, frame, address, port); frame++, seq++) {
		const uint8_t *ip = frame->data + ETHERNET_BYTES, *udp = ip + IPV4_BYTES;
		uint32_t size = load_be16(udp + 4) - (uint32_t)UDP_BYTES;
		struct gpudx_ring_meta *meta = &ring.meta[gpudx_ring_slot(bits, seq)];

		if (room_for(size) > r->end - cursor)
			break;
		if (end - frame > LOOK_AHEAD)
			fetch(frame + LOOK_AHEAD);
		prefetch_to_write(ring.data + MIN(cursor + WRITE_AHEAD * ALIGNMENT, r->end - 1));
		prefetch_to_write(&ring.meta[gpudx_ring_slot(bits, seq + WRITE_AHEAD)]);
		datagram_read_v4(ip + 12, &meta->peer);
		meta->peer.port = load_be16(udp);
		meta->time_ns = frame->time_ns ? frame->time_ns : s->now;
		copy_payload(ring.data + cursor, udp + UDP_BYTES, size);
		*word++ = gpudx_word(gpudx_ring_lap(bits, seq), size, cursor);
		cursor += room_for(size);
		bytes += size;
	}
	r->cursor = cursor;
	r->tail += seq - first;
	s->delivery.count += seq - first;
	s->delivery.bytes += bytes;
	return frame;
}

static bool has_port_to_itself(const struct receiver *r)
{
	return r && !r->next && r->sorter->receivers[r->base.endpoint->local.port] == r &&
	       !r->options.has_source;
}

uint64_t sorter_sort(struct sorter *sorter, struct receiver *self, const struct nic_frame *frames,
		     uint32_t count)
{
	const struct nic_frame *end = frames + count;
	bool is_alone = has_port_to_itself(self);
	uint64_t unclaimed = 0;
	struct sorting s;

	if (!count)
		return 0;
	for (uint32_t i = 0; i < MIN(count, LOOK_AHEAD); i++)
		fetch(&frames[i]);
	s.sorter = sorter;
	s.self = self;
	s.now = ring_clock();
	s.delivery.bytes = s.delivery.count = s.bell_count = 0;

	/* The first frame opens a buffer, as does any that finds the last one full. */
	for (const struct nic_frame *frame = frames; frame < end;) {
		if (end - frame > LOOK_AHEAD)
			fetch(frame + LOOK_AHEAD);
		if (!sort_frame(&s, frame))
			unclaimed |= UINT64_C(1) << (frame - frames);
		frame++;
		if (is_alone && self->usual_v4 && !receiver_has_mail(self))
			frame = take_run(&s, frame, end);
	}
	if (self && s.delivery.count)
		announce(self, &s.delivery);
	ring_bells(&s);
	return unclaimed;
}
