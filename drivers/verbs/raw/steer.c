/* A flow rule, in the form that ibv_create_flow(3) takes: its specifications follow with no gaps.
 */
#include "dataplane/headers.h"
#include "drivers/net/group.h"
#include "drivers/verbs/raw/raw.h"

struct rule {
	struct ibv_flow_attr head;
	uint8_t specs[4 * sizeof(struct ibv_flow_spec)];
};

static void add(struct rule *rule, const void *spec, uint16_t size)
{
	memcpy(rule->specs + rule->head.size - sizeof(rule->head), spec, size);
	rule->head.size += size;
	rule->head.num_of_specs++;
}

/* It comes first, and with the group's address, or mlx5 would not know the rule for multicast. */
static void add_ethernet(struct rule *rule, const struct raw_link *link,
			 const struct gpudx_address *to)
{
	struct ibv_flow_spec_eth spec;

	memset(&spec, 0, sizeof(spec));
	spec.type = IBV_FLOW_SPEC_ETH;
	spec.size = sizeof(spec);
	if (address_is_multicast(to))
		group_mac(to, spec.val.dst_mac);
	else
		memcpy(spec.val.dst_mac, link->facts.mac, ETH_ALEN);
	memset(spec.mask.dst_mac, 0xff, ETH_ALEN);
	spec.val.ether_type = htons(address_is_v4(to) ? ETHER_TYPE_IPV4 : ETHER_TYPE_IPV6);
	spec.mask.ether_type = UINT16_MAX;
	spec.val.vlan_tag = htons(link->facts.vlan);
	spec.mask.vlan_tag = link->facts.vlan ? htons(VLAN_ID) : 0;
	add(rule, &spec, spec.size);
}

static void add_ipv4(struct rule *rule, const struct gpudx_address *to,
		     const struct gpudx_address *source)
{
	struct ibv_flow_spec_ipv4 spec;

	memset(&spec, 0, sizeof(spec));
	spec.type = IBV_FLOW_SPEC_IPV4;
	spec.size = sizeof(spec);
	spec.val.dst_ip = to->ip_words[3];
	spec.mask.dst_ip = UINT32_MAX;
	if (source) {
		spec.val.src_ip = source->ip_words[3];
		spec.mask.src_ip = UINT32_MAX;
	}
	add(rule, &spec, spec.size);
}

static void add_ipv6(struct rule *rule, const struct gpudx_address *to,
		     const struct gpudx_address *source)
{
	struct ibv_flow_spec_ipv6 spec;

	memset(&spec, 0, sizeof(spec));
	spec.type = IBV_FLOW_SPEC_IPV6;
	spec.size = sizeof(spec);
	memcpy(spec.val.dst_ip, to->ip, sizeof(to->ip));
	memset(spec.mask.dst_ip, 0xff, sizeof(to->ip));
	if (source) {
		memcpy(spec.val.src_ip, source->ip, sizeof(source->ip));
		memset(spec.mask.src_ip, 0xff, sizeof(source->ip));
	}
	add(rule, &spec, spec.size);
}

struct ibv_flow *raw_steer(const struct raw_hca *nic, struct ibv_qp *qp,
			   const struct raw_link *link, const struct gpudx_address *to,
			   const struct gpudx_address *source, struct ibv_counters *counters)
{
	struct ibv_flow_spec_tcp_udp udp = { .type = IBV_FLOW_SPEC_UDP,
					     .size = sizeof(udp),
					     .val.dst_port = htons((uint16_t)to->port),
					     .mask.dst_port = UINT16_MAX };
	struct ibv_flow_spec_counter_action count = { IBV_FLOW_SPEC_ACTION_COUNT, sizeof(count),
						      counters };
	/* A rule that names no VLAN matches any, so those that name one go before it. */
	struct rule rule = { .head = { .type = IBV_FLOW_ATTR_NORMAL,
				       .size = sizeof(rule.head),
				       .priority = link->facts.vlan ? 0 : 1,
				       .port = (uint8_t)nic->port.gid.port_num } };

	add_ethernet(&rule, link, to);
	(address_is_v4(to) ? add_ipv4 : add_ipv6)(&rule, to, source);
	add(&rule, &udp, udp.size);
	if (counters)
		add(&rule, &count, count.size);
	return ibv_create_flow(qp, &rule.head);
}
