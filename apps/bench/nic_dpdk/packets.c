/* Headers, and a feed's packets. */
#include "../bench.h"
#include "inside.h"

static uint8_t small[SMALL_PERIOD][SMALL_BYTES], large[LARGE_BYTES];

__attribute__((constructor)) static void fill_payloads(void)
{
	for (uint32_t i = 0; i < SMALL_PERIOD; i++)
		feed_fill(small[i], SMALL_BYTES, i, SMALL_PERIOD);
	feed_fill(large, LARGE_BYTES, 0, 1);
}

void headers_write(struct headers *headers, in_addr_t from, in_addr_t to, size_t payload)
{
	uint16_t udp_bytes = (uint16_t)(sizeof(headers->udp) + payload);
	uint16_t ip_bytes = sizeof(headers->ip) + udp_bytes;
	uint64_t sum = (uint64_t)ntohl(from) + ntohl(to) + 0x4500 + ip_bytes + 0x4000 + IPPROTO_UDP;

	headers->ethernet.ether_type = htons(RTE_ETHER_TYPE_IPV4);
	headers->ip = (struct rte_ipv4_hdr){
		.version_ihl = RTE_IPV4_VHL_DEF,
		.total_length = htons(ip_bytes),
		.time_to_live = 0x40,
		.next_proto_id = IPPROTO_UDP,
		.hdr_checksum = htons((uint16_t)((0xffff - sum % 0xffff) % 0xffff)),
		.src_addr = from,
		.dst_addr = to,
	};
	headers->udp = (struct rte_udp_hdr){ .src_port = htons(NIC_UDP_PORT),
					     .dst_port = htons(NIC_UDP_PORT),
					     .dgram_len = htons(udp_bytes) };
}

/* In this order, so that a feed which starts over is never seen with its old limit. */
unsigned feed_allows(const struct feed *feed, unsigned most, uint32_t *next)
{
	int32_t allowed;

	*next = LOAD(feed->next);
	allowed = (int32_t)(LOAD(feed->limit) - *next);
	return allowed > 0 ? RTE_MIN(most, (unsigned)allowed) : 0;
}

static void write_small(uint8_t *payload, uint32_t number)
{
	memcpy(payload, small[number % SMALL_PERIOD], SMALL_BYTES);
	memcpy(payload, &number, sizeof(number));
}

/* A NIC's writes cost the core nothing, so a buffer gets the unchanging bytes only once. */
static void write_large(uint8_t *payload, uint32_t number)
{
	uint8_t *body = payload + VDIF_HEADER;

	if (memcmp(body + sizeof(number), large + sizeof(number), sizeof(uint64_t)) != 0)
		memcpy(body, large, LARGE_BYTES);
#pragma GCC unroll 8
	for (uint32_t i = 0; i < VDIF_HEADER / sizeof(uint32_t); i++)
		memcpy(payload + i * sizeof(uint32_t),
		       &(uint32_t){ vdif_word(&large_signal, number, i) }, sizeof(uint32_t));
	memcpy(body, &number, sizeof(number));
}

void feed_make(struct feed *feed, uint32_t next, const struct rte_ether_hdr *ethernet,
	       struct rte_mbuf **mbufs, unsigned count)
{
	struct headers headers = { .ethernet = *ethernet };
	uint16_t size = (uint16_t)(sizeof(headers) + feed_packet_bytes(feed));
	bool is_large = feed->is_large;

	headers_write(&headers, feed->from, feed->to, feed_packet_bytes(feed));
	for (unsigned i = 0; i < count; i++) {
		const uint8_t *frame = rte_pktmbuf_mtod(mbufs[i], uint8_t *);

		__builtin_prefetch(frame + sizeof(headers), 1);
	}
	for (unsigned i = 0; i < count; i++) {
		struct rte_mbuf *m = mbufs[i];
		uint8_t *frame = rte_pktmbuf_mtod(m, uint8_t *);

		/* A buffer that comes back untouched still has its headers. */
		if (m->pkt_len != size) {
			m->pkt_len = m->data_len = size;
			memcpy(frame, &headers, sizeof(headers));
		}
		if (is_large)
			write_large(frame + sizeof(headers), next + i);
		else
			write_small(frame + sizeof(headers), next + i);
	}
	STORE(feed->next, next + count);
}
