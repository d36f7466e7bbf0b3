#include "drivers/dpdk/flow.h"

#include <rte_errno.h>
#include <rte_flow.h>

/* With no `ret`, it only validates. Returns 0 or a negative errno. */
static int submit(const struct port *port, const struct gpudx_address *to, enum flow_rank rank,
		  const uint16_t *queues, uint32_t count, struct rte_flow **ret,
		  struct error *error)
{
	const struct rte_flow_attr attributes = { .ingress = 1, .priority = rank };
	bool v4 = address_is_v4(to);
	/* Each is a value, and its mask. */
	struct rte_flow_item_eth untagged[2] = { [1].has_vlan = 1 };
	struct rte_flow_item_ipv4 ip4[2] = { [1].hdr.dst_addr = UINT32_MAX };
	struct rte_flow_item_ipv6 ip6[2] = { 0 };
	struct rte_flow_item_udp udp[2] = { { .hdr.dst_port = htobe16((uint16_t)to->port) },
					    { .hdr.dst_port = UINT16_MAX } };
	const struct rte_flow_item pattern[] = {
		/* mlx5 would take the kernel's VLANs too. Intel's drivers refuse this mask. */
		port->side == SIDE_BIFURCATED
			? (struct rte_flow_item){ RTE_FLOW_ITEM_TYPE_ETH, untagged,
						  .mask = untagged + 1 }
			: (struct rte_flow_item){ .type = RTE_FLOW_ITEM_TYPE_ETH },
		v4 ? (struct rte_flow_item){ RTE_FLOW_ITEM_TYPE_IPV4, ip4, .mask = ip4 + 1 }
		   : (struct rte_flow_item){ RTE_FLOW_ITEM_TYPE_IPV6, ip6, .mask = ip6 + 1 },
		{ RTE_FLOW_ITEM_TYPE_UDP, udp, .mask = udp + 1 },
		{ .type = RTE_FLOW_ITEM_TYPE_END },
	};
	const struct rte_flow_action_queue one = { queues[0] };
	const struct rte_flow_action_rss several = {
		.types = v4 ? RTE_ETH_RSS_NONFRAG_IPV4_UDP : RTE_ETH_RSS_NONFRAG_IPV6_UDP,
		.queue_num = count,
		.queue = queues,
	};
	const struct rte_flow_action actions[] = {
		count > 1 ? (struct rte_flow_action){ RTE_FLOW_ACTION_TYPE_RSS, &several }
			  : (struct rte_flow_action){ RTE_FLOW_ACTION_TYPE_QUEUE, &one },
		{ .type = RTE_FLOW_ACTION_TYPE_END },
	};
	struct rte_flow_error refusal = { 0 };
	char text[ADDRESS_TEXT_ROOM];
	bool is_refused;

	memcpy(&ip4[0].hdr.dst_addr, to->ip + 12, 4);
	memcpy(&ip6[0].hdr.dst_addr, to->ip, 16);
	memset(&ip6[1].hdr.dst_addr, 0xff, 16);
	if (ret) {
		*ret = rte_flow_create(port->id, &attributes, pattern, actions, &refusal);
		is_refused = !*ret;
	} else {
		is_refused = rte_flow_validate(port->id, &attributes, pattern, actions, &refusal) ==
			     -ENOSYS;
	}
	if (!is_refused)
		return 0;
	return fail(error, EOPNOTSUPP, "%s refuses a flow rule%s for %s: %s", port->name,
		    count > 1 ? " with RSS" : "", address_format(to, text),
		    refusal.message ? refusal.message : rte_strerror(rte_errno));
}

struct rte_flow *flow_create(const struct port *port, const struct gpudx_address *to,
			     enum flow_rank rank, const uint16_t *queues, uint32_t count,
			     struct error *error)
{
	struct rte_flow *flow;

	submit(port, to, rank, queues, count, &flow, error);
	return flow;
}

int flow_check(const struct port *port, const struct gpudx_address *to, uint16_t queue,
	       struct error *error)
{
	return submit(port, to, FLOW_OWN, &queue, 1, NULL, error);
}

void flow_destroy(struct port *port, struct rte_flow **flow)
{
	/* A rule that stayed would feed the hardware queue's next tenant. */
	if (*flow && rte_flow_destroy(port->id, *flow, &(struct rte_flow_error){ 0 }) < 0)
		port_mark_gone(port);
	*flow = NULL;
}
