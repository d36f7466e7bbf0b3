/* Sending: the kernel is given just what the tenant sent, in order, and takes each packet once. */
#include <netinet/udp.h>

#include "common/address.h"
#include "rig.h"

#define MAX_SLOTS 2048
#define MAX_POLLS 200
#define DESTINATION_PORT 7
#define LAST_ALLOWED_PORT 8

int __wrap_sendmmsg(int fd, struct mmsghdr *headers, unsigned count, int flags);

enum state {
	RESERVED,
	UNUSED,
	UNSENDABLE,
	SENT,
	TAKEN,
};

struct slot {
	enum state state;
	uint32_t size, port;
	bool is_held; /* its time has not come */
};

/* Positions are the ring's. */
static struct {
	struct slot slots[MAX_SLOTS];
	uint64_t reserved;
	uint64_t packets, bytes, dropped;
	uint32_t default_port;
	bool obliging; /* the kernel takes everything from now on */
	bool refused;  /* it has, in this poll */
} model;

static const struct gpudx_address loopback = { .ip = { [10] = 0xff, 0xff, 127, 0, 0, 1 } };

static struct slot *slot_at(uint64_t position)
{
	return &model.slots[position % MAX_SLOTS];
}

/* What the kernel makes of a message. */
struct train {
	uint32_t bytes, segment, count, port;
};

static struct train train_of(struct msghdr *header)
{
	struct cmsghdr *c = CMSG_FIRSTHDR(header);
	struct train t = { .count = 1 };
	uint16_t segment;

	for (size_t i = 0; i < header->msg_iovlen; i++) {
		rig_offset(&header->msg_iov[i]);
		t.bytes += header->msg_iov[i].iov_len;
	}
	t.segment = t.bytes;
	if (c) {
		memcpy(&segment, CMSG_DATA(c), sizeof(segment));
		REQUIRE(rig.options.offload && c->cmsg_type == UDP_SEGMENT && segment);
		t.segment = segment;
		t.count = (t.bytes + segment - 1) / segment;
	}
	if (header->msg_name) {
		struct gpudx_address peer = address_from_sockaddr(header->msg_name);

		t.port = peer.port;
		REQUIRE(rig.channel.destinations.any ||
			(address_is_v4(&peer) && t.port <= LAST_ALLOWED_PORT));
	}
	REQUIRE(t.bytes <= GPUDX_MAX_PACKET && t.count <= 64 && (t.port || rig.endpoint.connected));
	REQUIRE(t.segment <= rig.tenant.max_packet);
	return t;
}

/* Matches a message's datagrams with the slots from `position`, and returns the one after them. */
static uint64_t match(const struct msghdr *header, struct train t, uint64_t position, bool taken)
{
	const struct iovec *iov = header->msg_iov;
	size_t at = 0;

	for (uint32_t i = 0; i < t.count; i++, position++) {
		struct slot *slot;

		while (position < model.reserved && slot_at(position)->state == UNUSED)
			position++;
		slot = slot_at(position);
		REQUIRE(position < model.reserved && slot->state == SENT && slot->port == t.port);
		REQUIRE(!slot->is_held);
		REQUIRE(slot->size == MIN(t.segment, t.bytes - i * t.segment));
		if (i && at == iov->iov_len) {
			iov++;
			at = 0;
		}
		REQUIRE((uint8_t *)iov->iov_base + at ==
			gpudx_tx_packet(&rig.tenant, (uint32_t)position).data);
		at += slot->size;
		if (taken)
			slot->state = TAKEN;
	}
	return position;
}

int __wrap_sendmmsg(int fd, struct mmsghdr *headers, unsigned count, int flags)
{
	static const int errors[] = { EAGAIN,   ENOBUFS, ECONNREFUSED, ENETUNREACH, EIO,
				      EMSGSIZE, EINVAL,  EPERM,        EFAULT };
	uint32_t taken = model.obliging ? count : count - below(&rig.in, count + 1);
	uint64_t position = rig.channel.ring.head, offered = 0;

	(void)fd, (void)flags;
	rig_scribble();
	for (uint32_t i = 0; i < count; i++) {
		struct train t = train_of(&headers[i].msg_hdr);

		offered += t.count;
		REQUIRE(offered <= rig.channel.budget);
		if (!rig.scribbled)
			position = match(&headers[i].msg_hdr, t, position, i < taken);
		if (i >= taken)
			continue;
		headers[i].msg_len = t.bytes;
		model.packets += t.count;
		model.bytes += t.bytes;
	}
	rig_crash_point();
	if (taken)
		return (int)taken;
	errno = errors[below(&rig.in, ARRAY_SIZE(errors))];
	rig.faulted |= errno == EFAULT;
	model.refused = true;
	return -1;
}

static void reserve(uint32_t max)
{
	const struct ring *ring = &rig.channel.ring;
	struct gpudx_span span = gpudx_ring_claim(&rig.tenant, true, max, 0);
	uint64_t room = ring->head + ring_slots(ring) - model.reserved;

	REQUIRE(room ? span.count > 0 && (uint32_t)span.count <= room : span.count == -ETIMEDOUT);
	REQUIRE(!room || span.first == (uint32_t)model.reserved);
	for (int i = 0; i < span.count; i++)
		*slot_at(model.reserved++) = (struct slot){ .state = RESERVED };
}

/* Sends or releases some reserved slots, all alike. */
static void give_back(uint64_t first, uint32_t count)
{
	static const uint32_t ports[] = { 0, 0, 0, DESTINATION_PORT, 9, 65536 };
	uint64_t soon = ring_clock() + GPUDX_SEND_HORIZON;
	const uint64_t times[] = { 0, 0, 0, 0, 1, soon, 2 * soon, UINT64_MAX };
	uint64_t time_ns = times[below(&rig.in, ARRAY_SIZE(times))];
	uint32_t how = below(&rig.in, 4), port = ports[below(&rig.in, ARRAY_SIZE(ports))];
	uint32_t size =
		how == 1 ? below(&rig.in, rig.tenant.max_packet + 2) : rig.tenant.max_packet;

	for (uint64_t p = first; p < first + count && p < model.reserved; p++) {
		struct gpudx_packet packet = gpudx_tx_packet(&rig.tenant, (uint32_t)p);
		struct slot *slot = slot_at(p);

		if (slot->state != RESERVED)
			continue;
		*slot = (struct slot){ SENT, size, port ? port : model.default_port, false };
		if (how == 2) {
			slot->state = UNUSED;
			gpudx_ring_release(&rig.tenant, packet.seq);
			continue;
		}
		slot->is_held = time_ns == soon && size <= packet.size;
		if (size > packet.size || port > UINT16_MAX || time_ns > soon ||
		    (!slot->port && !rig.endpoint.connected))
			slot->state = UNSENDABLE;
		if (port > LAST_ALLOWED_PORT && !rig.channel.destinations.any)
			slot->state = UNSENDABLE;
		packet.peer = loopback;
		packet.size = size;
		packet.time_ns = time_ns;
		packet.peer.port = port;
		gpudx_tx_send(&rig.tenant, &packet);
	}
}

/* As if time had passed. */
static void make_due(void)
{
	for (uint64_t p = rig.channel.ring.head; p < model.reserved; p++) {
		if (slot_at(p)->is_held)
			rig.tenant.meta[ring_slot(&rig.channel.ring, p)].time_ns = 1;
		slot_at(p)->is_held = false;
	}
}

static int poll_once(void)
{
	const struct ring *ring = &rig.channel.ring;
	uint64_t head = ring->head, dropped = 0;
	int r;

	model.refused = false;
	rig.channel.budget = model.obliging ? UINT32_MAX : UINT32_MAX >> below(&rig.in, 32);
	r = rig_poll();
	REQUIRE(ring->counters.packets == model.packets && ring->counters.bytes == model.bytes);
	if (rig.scribbled)
		return r;

	for (; head < ring->head; head++) {
		enum state state = slot_at(head)->state;

		REQUIRE(head < model.reserved && state != RESERVED && !slot_at(head)->is_held &&
			(state != SENT || model.refused));
		model.dropped += state == SENT || state == UNSENDABLE;
	}
	for (int cause = 0; cause < DROP_CAUSES; cause++)
		dropped += ring->counters.drops[cause];
	REQUIRE(dropped == model.dropped);
	return r;
}

/* All that was sent leaves in the end. */
static void drain(void)
{
	give_back(rig.channel.ring.head, MAX_SLOTS);
	make_due();
	model.obliging = true;
	rig.may_scribble = false;
	rig.in.at += rig.in.left;
	rig.in.left = 0;
	for (int polls = 0; poll_once() != POLL_IDLE; polls++)
		REQUIRE(polls < MAX_SLOTS);
	REQUIRE(rig.channel.ring.head == model.reserved);
}

void fuzz_tx(void)
{
	uint32_t max_packet = 1 + below(&rig.in, GPUDX_MAX_PACKET),
		 slots = 2U << below(&rig.in, 11);
	int r = 0;

	rig_begin(TX, MIN(slots, 2 * MiB / max_packet / 2), max_packet, 0);
	rig.options = (struct udp_options){ loopback, .offload = !below(&rig.in, 2) };
	rig.options.address.port = below(&rig.in, 2) ? DESTINATION_PORT : 0;
	rig.endpoint.connected = rig.options.address.port && below(&rig.in, 2);
	rig.channel.destinations.any = below(&rig.in, 2);
	rig.channel.destinations.count = 1;
	rig.channel.destinations.list[0] =
		(struct destination){ .last_port = LAST_ALLOWED_PORT, .v4 = true };
	model.default_port = rig.endpoint.connected ? 0 : rig.options.address.port;
	model.reserved = RING_FIRST_SEQ;
	model.packets = model.bytes = model.dropped = 0;
	model.obliging = false;
	rig_start();

	for (int polls = 0; rig.in.left && polls < MAX_POLLS && r >= 0; polls++) {
		if (!rig.scribbled)
			reserve(1 + below(&rig.in, GPUDX_CLAIM_MAX));
		for (uint32_t n = below(&rig.in, 4); n; n--) {
			uint64_t first = rig.channel.ring.head + below(&rig.in, 256);

			give_back(first, below(&rig.in, MAX_SLOTS));
		}
		if (below(&rig.in, 2))
			make_due();
		rig_scribble();
		r = poll_once();
	}
	if (r >= 0 && !rig.scribbled)
		drain();
	rig_end();
}
