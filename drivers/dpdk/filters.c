/* What the NIC lets through to the shared queues. */
#include <rte_errno.h>
#include <rte_flow.h>
#include <stdio.h>

#include "drivers/dpdk/dpdk.h"

/* A bifurcated NIC has one for each granted address and port. */
struct rule {
	struct rule *next;
	struct gpudx_address to;
	unsigned holders;
	struct rte_flow *flow;
};

static struct rule **find(struct adapter *a, const struct gpudx_address *to)
{
	struct rule **link = &a->rules;

	while (*link && ((*link)->to.port != to->port ||
			 memcmp((*link)->to.ip, to->ip, sizeof(to->ip)) != 0))
		link = &(*link)->next;
	return link;
}

static struct rte_flow *make_flow(const struct port *port, const struct gpudx_address *to,
				  struct rte_flow_error *refusal)
{
	/* Priority 0 is left for the rules of tenants' own hardware queues. */
	const struct rte_flow_attr attributes = { .ingress = 1, .priority = 1 };
	struct rte_flow_item_eth untagged = { 0 }, tag_mask = { .has_vlan = 1 };
	struct rte_flow_item_ipv4 v4 = { 0 }, v4_mask = { .hdr.dst_addr = UINT32_MAX };
	struct rte_flow_item_ipv6 v6 = { 0 }, v6_mask = { 0 };
	struct rte_flow_item_udp udp = { .hdr.dst_port = htons((uint16_t)to->port) };
	struct rte_flow_item_udp udp_mask = { .hdr.dst_port = UINT16_MAX };
	struct rte_flow_item pattern[] = {
		{ RTE_FLOW_ITEM_TYPE_ETH, &untagged, NULL, &tag_mask },
		{ RTE_FLOW_ITEM_TYPE_IPV4, &v4, NULL, &v4_mask },
		{ RTE_FLOW_ITEM_TYPE_UDP, &udp, NULL, &udp_mask },
		{ .type = RTE_FLOW_ITEM_TYPE_END },
	};
	uint16_t queues[MAX_SHARED_QUEUES];
	struct rte_flow_action_queue first = { 0 };
	struct rte_flow_action_rss spread = { .types = port->conf.rx_adv_conf.rss_conf.rss_hf,
					      .queue_num = port->shared[RX],
					      .queue = queues };
	struct rte_flow_action actions[] = { { RTE_FLOW_ACTION_TYPE_QUEUE, &first },
					     { .type = RTE_FLOW_ACTION_TYPE_END } };

	memcpy(&v4.hdr.dst_addr, to->ip + 12, 4);
	memcpy(&v6.hdr.dst_addr, to->ip, 16);
	memset(&v6_mask.hdr.dst_addr, 0xff, 16);
	if (!address_is_v4(to))
		pattern[1] = (struct rte_flow_item){ RTE_FLOW_ITEM_TYPE_IPV6, &v6, NULL, &v6_mask };
	for (uint16_t q = 0; q < port->shared[RX]; q++)
		queues[q] = q;
	if (spread.types)
		actions[0] = (struct rte_flow_action){ RTE_FLOW_ACTION_TYPE_RSS, &spread };
	return rte_flow_create(port->id, &attributes, pattern, actions, refusal);
}

static int add_rule(struct adapter *a, const struct gpudx_address *to, struct error *error)
{
	struct rte_flow_error refusal = { 0 };
	struct rule **link = find(a, to), *rule = *link;
	char text[ADDRESS_TEXT_ROOM];

	if (!rule) {
		rule = calloc(1, sizeof(*rule));
		if (!rule)
			return fail(error, ENOMEM, "the daemon is out of memory");
		rule->to = *to;
		rule->flow = make_flow(&a->port, to, &refusal);
	}
	if (!rule->flow) {
		free(rule);
		return fail(error, EIO, "%s refuses a flow rule for %s: %s", a->port.name,
			    address_format(to, text),
			    refusal.message ? refusal.message : rte_strerror(rte_errno));
	}
	rule->holders++;
	*link = rule;
	return 0;
}

int filters_grant(struct sorter *sorter, const struct gpudx_address *to, struct error *error)
{
	struct adapter *a = CONTAINER_OF(sorter, struct adapter, sorter);
	int r;

	if (a->port.side != SIDE_BIFURCATED)
		return 0;
	pthread_mutex_lock(&a->port.control);
	r = add_rule(a, to, error);
	pthread_mutex_unlock(&a->port.control);
	return r;
}

void filters_revoke(struct sorter *sorter, const struct gpudx_address *to)
{
	struct adapter *a = CONTAINER_OF(sorter, struct adapter, sorter);
	struct rule **link, *rule;

	pthread_mutex_lock(&a->port.control);
	link = find(a, to);
	rule = *link;
	if (rule && --rule->holders == 0) {
		if (rule->flow)
			rte_flow_destroy(a->port.id, rule->flow, &(struct rte_flow_error){ 0 });
		*link = rule->next;
		free(rule);
	}
	pthread_mutex_unlock(&a->port.control);
}

void filters_withdraw(struct adapter *a)
{
	for (struct rule *rule = a->rules; rule; rule = rule->next) {
		if (rule->flow)
			rte_flow_destroy(a->port.id, rule->flow, &(struct rte_flow_error){ 0 });
		rule->flow = NULL;
	}
}

bool filters_restore(struct adapter *a)
{
	bool done = true;

	a->group_count = UINT_MAX; /* so that the list is set again */
	for (struct rule *rule = a->rules; rule; rule = rule->next) {
		rule->flow = make_flow(&a->port, &rule->to, &(struct rte_flow_error){ 0 });
		done &= rule->flow != NULL;
	}
	return done;
}

/* Lines are "INDEX NAME USERS GLOBAL 01005e000001". Gives over MAX_GROUPS if it cannot tell. */
static unsigned read_joins(unsigned iface, struct rte_ether_addr list[MAX_GROUPS])
{
	FILE *file = fopen("/proc/thread-self/net/dev_mcast", "re");
	unsigned count = 0;
	char line[160];

	if (!file)
		return MAX_GROUPS + 1;
	while (count <= MAX_GROUPS && fgets(line, sizeof(line), file)) {
		const char *last = strrchr(line, ' ');
		uint64_t mac = last ? htobe64(strtoull(last, NULL, 16) << 16) : 0;

		if (strtoul(line, NULL, 10) == iface && count++ < MAX_GROUPS)
			memcpy(&list[count - 1], &mac, sizeof(*list));
	}
	fclose(file);
	return count;
}

void filters_follow_joins(struct adapter *a)
{
	struct rte_ether_addr list[MAX_GROUPS] = { 0 };
	uint16_t id = a->port.id;
	unsigned count;

	if (a->port.side != SIDE_TAP)
		return;
	pthread_mutex_lock(&a->port.control);
	count = read_joins(a->tap.iface, list);
	if (count != a->group_count || memcmp(list, a->groups, sizeof(list)) != 0) {
		if (count > MAX_GROUPS || rte_eth_dev_set_mc_addr_list(id, list, count) < 0)
			rte_eth_allmulticast_enable(id);
		else
			rte_eth_allmulticast_disable(id);
		memcpy(a->groups, list, sizeof(list));
		a->group_count = count;
	}
	pthread_mutex_unlock(&a->port.control);
}
