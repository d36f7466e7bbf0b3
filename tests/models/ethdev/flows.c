/* Flow rules of one shape: Ethernet, an IP destination, a UDP port; then a queue, or RSS. */
#include <rte_flow.h>

#include "tests/models/ethdev/model.h"

static struct rte_flow {
	struct rte_flow *next;
	uint32_t priority;
	bool v4;
	uint8_t ip[16];
	rte_be16_t port;
	uint32_t queue_count;
	uint16_t queues[QUEUES];
} * flows;

int rte_flow_isolate(uint16_t port, int set, struct rte_flow_error *error)
{
	LOCK;

	(void)port, (void)error;
	REQUIRE(!nic.is_started);
	nic.is_isolated = set;
	return 0;
}

static bool is_full(const void *mask, size_t size)
{
	return size == 0 ||
	       (*(const uint8_t *)mask == 0xff && !memcmp(mask, (char *)mask + 1, size - 1));
}

static void read_pattern(struct rte_flow *f, const struct rte_flow_item *items)
{
	const struct rte_flow_item_udp *udp = items[2].spec, *udp_mask = items[2].mask;
	const struct rte_flow_item_eth *eth_mask = items[0].mask;
	size_t at, size;

	/* mlx5 matches every VLAN unless told otherwise, and i40e takes no such mask. */
	REQUIRE(has("bifurcated") == (eth_mask && eth_mask->has_vlan));
	REQUIRE(items[0].type == RTE_FLOW_ITEM_TYPE_ETH && items[2].type == RTE_FLOW_ITEM_TYPE_UDP);
	REQUIRE(items[3].type == RTE_FLOW_ITEM_TYPE_END);
	f->v4 = items[1].type == RTE_FLOW_ITEM_TYPE_IPV4;
	REQUIRE(f->v4 || items[1].type == RTE_FLOW_ITEM_TYPE_IPV6);
	at = f->v4 ? 16 : 24;
	size = f->v4 ? 4 : 16;
	REQUIRE(is_full((const char *)items[1].mask + at, size));
	REQUIRE(udp_mask->hdr.dst_port == UINT16_MAX && !udp_mask->hdr.src_port);
	memcpy(f->ip, (const char *)items[1].spec + at, size);
	f->port = udp->hdr.dst_port;
}

static void read_actions(struct rte_flow *f, const struct rte_flow_action *actions)
{
	const struct rte_flow_action_queue *one = actions[0].conf;
	const struct rte_flow_action_rss *several = actions[0].conf;

	REQUIRE(actions[1].type == RTE_FLOW_ACTION_TYPE_END);
	if (actions[0].type == RTE_FLOW_ACTION_TYPE_QUEUE) {
		f->queues[f->queue_count++] = one->index;
	} else {
		REQUIRE(actions[0].type == RTE_FLOW_ACTION_TYPE_RSS &&
			several->queue_num <= QUEUES);
		f->queue_count = several->queue_num;
		memcpy(f->queues, several->queue, f->queue_count * sizeof(*f->queues));
	}
	for (uint32_t i = 0; i < f->queue_count; i++)
		REQUIRE(rx_is_started(f->queues[i]));
}

int rte_flow_validate(uint16_t port, const struct rte_flow_attr *attributes,
		      const struct rte_flow_item pattern[], const struct rte_flow_action actions[],
		      struct rte_flow_error *error)
{
	(void)port, (void)attributes, (void)actions;
	read_pattern(&(struct rte_flow){ 0 }, pattern);
	if (has("no-flows"))
		return rte_flow_error_set(error, ENOSYS, RTE_FLOW_ERROR_TYPE_UNSPECIFIED, NULL,
					  "it has none");
	return 0;
}

struct rte_flow *rte_flow_create(uint16_t port, const struct rte_flow_attr *attributes,
				 const struct rte_flow_item pattern[],
				 const struct rte_flow_action actions[],
				 struct rte_flow_error *error)
{
	struct rte_flow *f;
	LOCK;

	(void)port;
	REQUIRE(nic.is_started && attributes->ingress);
	if (has("no-flows") || (has("no-rss") && actions[0].type == RTE_FLOW_ACTION_TYPE_RSS)) {
		rte_flow_error_set(error, ENOTSUP, RTE_FLOW_ERROR_TYPE_ACTION, NULL,
				   "no such action");
		return NULL;
	}
	rx_pump();
	f = calloc(1, sizeof(*f));
	REQUIRE(f);
	f->priority = attributes->priority;
	read_pattern(f, pattern);
	read_actions(f, actions);
	f->next = flows;
	flows = f;
	return f;
}

int rte_flow_destroy(uint16_t port, struct rte_flow *f, struct rte_flow_error *error)
{
	struct rte_flow **link = &flows;
	LOCK;

	(void)port, (void)error;
	if (has("sticky"))
		return -EIO;
	rx_pump();
	for (; *link != f; link = &(*link)->next)
		REQUIRE(*link);
	*link = f->next;
	free(f);
	return 0;
}

void flows_forget(void)
{
	for (struct rte_flow *f; (f = flows); free(f))
		flows = f->next;
}

bool flows_name(uint16_t queue)
{
	for (const struct rte_flow *f = flows; f; f = f->next)
		for (uint32_t i = 0; i < f->queue_count; i++)
			if (f->queues[i] == queue)
				return true;
	return false;
}

/* Like a NIC's parser, it looks past options and an extension header, and heeds no lengths. */
static const uint8_t *find_udp(const uint8_t *frame, size_t size, bool *v4)
{
	const uint8_t *ip = frame + RTE_ETHER_HDR_LEN;
	size_t at = 40;
	uint8_t next;

	*v4 = size >= 42 && frame[12] == 8 && frame[13] == 0;
	if (*v4) {
		next = (ip[6] & 0x1f) || ip[7] ? 0 : ip[9];
		at = (size_t)(ip[0] & 15) * 4;
	} else if (size >= 62 && frame[12] == 0x86 && frame[13] == 0xdd) {
		next = ip[6];
		if (next == IPPROTO_FRAGMENT) {
			next = ip[42] || (ip[43] & 0xf8) ? 0 : ip[40];
			at += 8;
		} else if (next == IPPROTO_DSTOPTS) {
			next = ip[40];
			at += 8 + (size_t)ip[41] * 8;
		}
	} else {
		return NULL;
	}
	return next == IPPROTO_UDP && RTE_ETHER_HDR_LEN + at + 8 <= size ? ip + at : NULL;
}

/* Among equals, the oldest rule wins. */
int flows_choose(const uint8_t *frame, size_t size)
{
	const struct rte_flow *best = NULL;
	bool v4;
	const uint8_t *udp = find_udp(frame, size, &v4);

	for (const struct rte_flow *f = flows; udp && f; f = f->next)
		if (f->v4 == v4 && memcmp(&f->port, udp + 2, 2) == 0 &&
		    memcmp(f->ip, frame + (v4 ? 30 : 38), v4 ? 4 : 16) == 0 &&
		    (!best || f->priority <= best->priority))
			best = f;
	if (best)
		return best->queues[udp[1] % best->queue_count];
	return nic.is_isolated ? -1 : 0;
}
