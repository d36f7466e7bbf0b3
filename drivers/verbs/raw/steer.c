/*
 * A flow rule, in the form that ibv_create_flow(3) takes: its specifications follow with no gaps.
 */
#include "dataplane/headers.h"
#include "drivers/net/group.h"
#include "drivers/verbs/raw/raw.h"

#define DROP_ELIGIBLE 0x1000 /* a bit of a VLAN tag */

/* A rule that names no VLAN matches any, so these are the priorities. Groups' rules have none. */
enum rank {
	ONE_VLAN,
	OTHER_VLANS,
	UNTAGGED,
};

struct tag {
	uint16_t value, mask;
};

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
			 const struct gpudx_address *to, struct tag tag)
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
	spec.val.vlan_tag = htons(tag.value);
	spec.mask.vlan_tag = htons(tag.mask);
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

static struct rule matching(const struct raw_hca *nic, const struct raw_link *link,
			    const struct gpudx_address *to, const struct gpudx_address *source,
			    enum rank rank, struct tag tag)
{
	struct ibv_flow_spec_tcp_udp udp = { .type = IBV_FLOW_SPEC_UDP,
					     .size = sizeof(udp),
					     .val.dst_port = htons((uint16_t)to->port),
					     .mask.dst_port = UINT16_MAX };
	struct rule rule = { .head = { .type = IBV_FLOW_ATTR_NORMAL,
				       .size = sizeof(rule.head),
				       .priority = (uint16_t)rank,
				       .port = (uint8_t)nic->port.gid.port_num } };

	add_ethernet(&rule, link, to, tag);
	(address_is_v4(to) ? add_ipv4 : add_ipv6)(&rule, to, source);
	add(&rule, &udp, udp.size);
	return rule;
}

static int install(struct raw_flows *flows, struct ibv_qp *qp, struct rule *rule)
{
	struct ibv_flow *flow = ibv_create_flow(qp, &rule->head);

	if (!flow)
		return errno;
	flows->list[flows->count++] = flow;
	return 0;
}

/* No rule can ask for no tag. But any mask asks for one, so a bit's two values cover them all. */
static int keep_tags_out(struct raw_flows *flows, const struct raw_hca *nic, struct ibv_qp *qp,
			 const struct raw_link *link, const struct gpudx_address *to)
{
	struct ibv_flow_spec_action_drop drop = { IBV_FLOW_SPEC_ACTION_DROP, sizeof(drop) };
	int r = 0;

	for (uint16_t bit = 0; r == 0 && bit <= DROP_ELIGIBLE; bit += DROP_ELIGIBLE) {
		struct rule rule = matching(nic, link, to, NULL, OTHER_VLANS,
					    (struct tag){ bit, DROP_ELIGIBLE });

		add(&rule, &drop, drop.size);
		r = install(flows, qp, &rule);
	}
	return r;
}

int raw_steer(struct raw_flows *flows, const struct raw_hca *nic, struct ibv_qp *qp,
	      const struct raw_link *link, const struct gpudx_address *to,
	      const struct gpudx_address *source, struct ibv_counters *counters)
{
	struct ibv_flow_spec_counter_action count = { IBV_FLOW_SPEC_ACTION_COUNT, sizeof(count),
						      counters };
	uint16_t vlan = link->facts.vlan;
	struct rule rule = matching(nic, link, to, source, vlan ? ONE_VLAN : UNTAGGED,
				    (struct tag){ vlan, vlan ? VLAN_ID : 0 });
	int r = vlan || address_is_multicast(to) ? 0 : keep_tags_out(flows, nic, qp, link, to);

	if (counters)
		add(&rule, &count, count.size);
	return r ? r : install(flows, qp, &rule);
}

/* The last goes first, so no rule outlasts those that guard it. */
void raw_unsteer(struct raw_flows *flows)
{
	while (flows->count)
		ibv_destroy_flow(flows->list[--flows->count]);
}
