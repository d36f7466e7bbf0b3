/* Receiving: each datagram is delivered in order or counted, and none on loan is written over. */
#include <linux/sock_diag.h>
#include <netinet/udp.h>

#include "common/address.h"
#include "rig.h"

#define MAX_SLOTS 1024
#define MAX_POLLS 200

int __wrap_recvmmsg(int fd, struct mmsghdr *headers, unsigned max, int flags, struct timespec *t);
int __wrap_getsockopt(int fd, int level, int option, void *value, socklen_t *size);

struct datagram {
	uint32_t offset, size, port;
	bool released;
};

/* Positions are the ring's. */
static struct {
	struct datagram datagrams[MAX_SLOTS];
	uint64_t tail, claimed;
	uint64_t arrived, bytes;
} model;

static struct datagram *datagram_at(uint64_t position)
{
	return &model.datagrams[position % MAX_SLOTS];
}

int __wrap_getsockopt(int fd, int level, int option, void *value, socklen_t *size)
{
	uint32_t *info = memset(value, 0, *size);

	(void)fd, (void)level;
	if (option == SO_MEMINFO) {
		info[SK_MEMINFO_RCVBUF] = 2;
		info[SK_MEMINFO_RMEM_ALLOC] = below(&rig.in, 3);
	}
	return 0;
}

static void check_buffer(const struct iovec *iov)
{
	uint32_t start = rig_offset(iov);

	/* A resumed channel learns what is on loan from the ring. */
	if (rig.scribbled && rig.crashed)
		return;
	for (uint64_t p = rig.channel.ring.head; p < model.tail; p++) {
		const struct datagram *d = datagram_at(p);

		REQUIRE(!d->size || start + iov->iov_len <= d->offset ||
			d->offset + d->size <= start);
	}
}

/* A datagram or a train of them, at times larger or longer than today's kernels make. */
static void arrive(struct mmsghdr *message)
{
	struct msghdr *header = &message->msg_hdr;
	uint32_t segment = (uint32_t)take(&rig.in, 2), count = 1, bytes = segment;
	struct sockaddr_in source = { AF_INET, htons((uint16_t)model.arrived), { 0 }, { 0 } };
	const struct ring *ring = &rig.channel.ring;
	struct cmsghdr *c = CMSG_FIRSTHDR(header);

	if (rig.options.offload && segment)
		count += below(&rig.in, MIN(160, 70000 / segment));
	if (count > 1) {
		bytes = segment * count - below(&rig.in, segment);
		*c = (struct cmsghdr){ CMSG_LEN(sizeof(segment)), SOL_UDP, UDP_GRO };
		memcpy(CMSG_DATA(c), &segment, sizeof(segment));
	}
	header->msg_controllen = count > 1 ? CMSG_SPACE(sizeof(segment)) : 0;
	header->msg_namelen = sizeof(source);
	memcpy(header->msg_name, &source, sizeof(source));
	message->msg_len = bytes;

	model.arrived += count;
	if (!header->msg_iov->iov_len || bytes > header->msg_iov->iov_len ||
	    model.tail + count - ring->head > ring_slots(ring))
		return;
	model.bytes += bytes;
	for (uint32_t i = 0; i < count; i++)
		*datagram_at(model.tail++) =
			(struct datagram){ rig_offset(header->msg_iov) + i * segment,
					   MIN(segment, bytes - i * segment),
					   ntohs(source.sin_port), false };
}

int __wrap_recvmmsg(int fd, struct mmsghdr *headers, unsigned max, int flags, struct timespec *t)
{
	static const int errors[] = { EAGAIN, EAGAIN, ECONNREFUSED, EFAULT };
	uint32_t count;

	(void)fd, (void)t;
	if (flags & MSG_ERRQUEUE)
		return 0;
	count = below(&rig.in, max + 1);
	for (uint32_t i = 0; i < count; i++) {
		if (headers[i].msg_hdr.msg_iov->iov_len)
			check_buffer(headers[i].msg_hdr.msg_iov);
		arrive(&headers[i]);
	}
	rig_scribble();
	rig_crash_point();
	if (count)
		return (int)count;
	errno = errors[below(&rig.in, ARRAY_SIZE(errors))];
	rig.faulted |= errno == EFAULT;
	return -1;
}

static void claim(uint32_t max)
{
	struct gpudx_span span = gpudx_ring_claim(&rig.tenant, false, max, 0);

	if (model.claimed == model.tail) {
		REQUIRE(span.count == -ETIMEDOUT);
		return;
	}
	REQUIRE(span.count > 0 && model.claimed + (uint32_t)span.count <= model.tail);
	REQUIRE(span.first == (uint32_t)model.claimed);
	for (uint32_t i = 0; i < (uint32_t)span.count; i++) {
		const struct datagram *d = datagram_at(model.claimed++);
		struct gpudx_packet packet = gpudx_rx_packet(&rig.tenant, span.first + i,
							     gpudx_rx_word(&rig.tenant, span, i));

		REQUIRE(packet.data == rig.tenant.data + d->offset && packet.size == d->size);
		REQUIRE(packet.peer.port == d->port);
	}
}

static void release(uint64_t first, uint32_t count)
{
	for (uint64_t p = first; p < first + count && p < model.claimed; p++) {
		gpudx_ring_release(&rig.tenant, (uint32_t)p);
		datagram_at(p)->released = true;
	}
}

static bool poll_once(void)
{
	const struct ring *ring = &rig.channel.ring;
	uint64_t head = ring->head, slots = ring_slots(ring), released = head, dropped = 0;
	int r;

	while (released < model.tail && datagram_at(released)->released)
		released++;
	r = rig_poll();
	REQUIRE(rig.scribbled || ring->head <= released);
	REQUIRE(ring->tail == model.tail && ring->tail - ring->head <= slots);
	for (int cause = 0; cause < DROP_CAUSES; cause++)
		dropped += ring->counters.drops[cause];
	REQUIRE(ring->counters.packets == model.tail - RING_FIRST_SEQ);
	REQUIRE(ring->counters.packets + dropped == model.arrived);
	REQUIRE(ring->counters.bytes == model.bytes);
	return r >= 0;
}

void fuzz_rx(void)
{
	uint32_t slots = MAX_SLOTS >> below(&rig.in, 3);

	rig_begin(RX, slots, 0, 256 * KiB * (1 + below(&rig.in, 8)));
	rig.options.offload = below(&rig.in, 2);
	rig_start();
	model.tail = model.claimed = RING_FIRST_SEQ;
	model.arrived = model.bytes = 0;

	for (int polls = 0; rig.in.left && polls < MAX_POLLS && poll_once(); polls++) {
		uint64_t first = rig.channel.ring.head + below(&rig.in, 4);

		if (!rig.scribbled)
			claim(1 + below(&rig.in, 256));
		release(first, below(&rig.in, 256));
		rig_scribble();
	}
	rig_end();
}
