/* The multicast filter. */
#include "tests/models/ethdev/model.h"

static struct rte_ether_addr groups[8];
static uint32_t group_count;
static bool takes_all;

int rte_eth_dev_set_mc_addr_list(uint16_t port, struct rte_ether_addr *list, uint32_t count)
{
	LOCK;

	(void)port;
	if (count > ARRAY_SIZE(groups))
		return -ENOSPC;
	for (group_count = 0; group_count < count; group_count++) {
		REQUIRE(rte_is_multicast_ether_addr(&list[group_count]));
		groups[group_count] = list[group_count];
	}
	return 0;
}

static int take_all(bool on)
{
	LOCK;

	takes_all = on;
	return 0;
}

int rte_eth_allmulticast_enable(uint16_t port)
{
	(void)port;
	return take_all(true);
}

int rte_eth_allmulticast_disable(uint16_t port)
{
	(void)port;
	return take_all(false);
}

bool groups_allow(const uint8_t *frame)
{
	struct rte_ether_addr to;

	memcpy(&to, frame, sizeof(to));
	for (uint32_t i = 0; i < group_count; i++)
		if (rte_is_same_ether_addr(&to, &groups[i]))
			return true;
	return takes_all || !has("filters") || !rte_is_multicast_ether_addr(&to) ||
	       rte_is_broadcast_ether_addr(&to);
}
