/* What the NIC lets through to the shared queues. */
#include <stdio.h>

#include "drivers/dpdk/dpdk.h"
#include "drivers/dpdk/flow.h"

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
				  struct error *error)
{
	uint16_t count = port->conf.rxmode.mq_mode == RTE_ETH_MQ_RX_RSS ? port->shared[RX] : 1;
	uint16_t queues[MAX_SHARED_QUEUES];

	for (uint16_t q = 0; q < MAX_SHARED_QUEUES; q++)
		queues[q] = q;
	return flow_create(port, to, FLOW_SHARED, queues, count, error);
}

static int add_rule(struct adapter *a, const struct gpudx_address *to, struct error *error)
{
	struct rule **link = find(a, to), *rule = *link;

	if (!rule) {
		rule = calloc(1, sizeof(*rule));
		if (!rule)
			return fail(error, ENOMEM, "the daemon is out of memory");
		rule->to = *to;
		rule->flow = make_flow(&a->port, to, error);
		if (!rule->flow) {
			free(rule);
			return error_result(error);
		}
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
		flow_destroy(&a->port, &rule->flow);
		*link = rule->next;
		free(rule);
	}
	pthread_mutex_unlock(&a->port.control);
}

void filters_withdraw(struct adapter *a)
{
	for (struct rule *rule = a->rules; rule; rule = rule->next)
		flow_destroy(&a->port, &rule->flow);
}

bool filters_restore(struct adapter *a)
{
	bool done = true;

	a->group_count = UINT_MAX; /* so that the list is set again */
	for (struct rule *rule = a->rules; rule; rule = rule->next) {
		rule->flow = make_flow(&a->port, &rule->to, &(struct error){ 0 });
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
