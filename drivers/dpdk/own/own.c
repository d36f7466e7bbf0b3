#include "drivers/dpdk/own/rx.h"

static int check_mode(const struct port *port, enum direction direction, struct error *error)
{
	if (port->steering == STEERING_OFF)
		return fail(error, EOPNOTSUPP, "the device has 'steering = off'");
	if (direction == RX && port->steering == STEERING_DEDICATED)
		return 0;
	if (direction == RX && port->steering == STEERING_AUTO &&
	    !(port->info.dev_capa & RTE_ETH_DEV_CAPA_RUNTIME_RX_QUEUE_SETUP))
		return fail(error, EOPNOTSUPP,
			    "%s cannot set up a queue while it runs: see 'steering = restart'",
			    port->name);
	if (direction == RX && port_spreads_unruled(port))
		return fail(error, EOPNOTSUPP,
			    "with several shared_queues, RSS could bring it others' packets");
	if (!port->spare[direction])
		return fail(error, EOPNOTSUPP, "%s has no hardware queue to spare", port->name);
	return 0;
}

int own_check_gpu(const struct port *port, enum direction direction, struct error *error)
{
	const uint64_t split = RTE_ETH_RX_OFFLOAD_BUFFER_SPLIT | RTE_ETH_RX_OFFLOAD_SCATTER;
	const struct rte_eth_dev_info *info = &port->info;

	if (port->is_virtual)
		return fail(error, EOPNOTSUPP, "%s is a virtual port, whose DMA the CPU does",
			    port->name);
	if (check_mode(port, direction, error) < 0)
		return error_result(error);
	if (direction == TX)
		return 0;
	if (port->steering == STEERING_DEDICATED)
		return fail(error, EOPNOTSUPP, "the daemon must read a dedicated port's frames");
	if ((info->rx_queue_offload_capa & split) != split || !info->rx_seg_capa.multi_pools)
		return fail(error, EOPNOTSUPP, "%s cannot split headers from payloads", port->name);
	if (!(port->conf.rxmode.offloads & RTE_ETH_RX_OFFLOAD_UDP_CKSUM))
		return fail(error, EOPNOTSUPP, "%s cannot verify UDP checksums", port->name);
	return 0;
}

static bool takes_the_port(const struct port *port, enum direction direction)
{
	return direction == RX && port->steering == STEERING_DEDICATED;
}

int owner_enter(struct owner *o, struct adapter *a, enum direction direction, struct error *error)
{
	struct port *port = &a->port;
	int queue = 0;

	if (check_mode(port, direction, error) < 0)
		return error_result(error);
	if (takes_the_port(port, direction)) {
		if (port->is_lent)
			return fail(error, EBUSY, "%s is dedicated, and another rx queue has it",
				    port->name);
	} else {
		pthread_mutex_lock(&port->control);
		queue = port_take_spare(port, direction);
		pthread_mutex_unlock(&port->control);
	}
	if (queue < 0)
		return fail(error, EOPNOTSUPP, "all %u spare hardware queues of %s are taken",
			    port->spare[direction], port->name);
	*o = (struct owner){ a, port, a->owners, .direction = direction, .queue = (uint16_t)queue };
	a->owners = o;
	return 0;
}

void owner_leave(struct owner *o)
{
	struct port *port = o->port;
	struct owner **link = &o->adapter->owners;

	while (*link != o)
		link = &(*link)->next;
	*link = o->next;
	if (takes_the_port(port, o->direction))
		return;
	pthread_mutex_lock(&port->control);
	port_return_spare(port, o->direction, o->queue);
	pthread_mutex_unlock(&port->control);
}

static void for_each_turn(struct adapter *a, void (*step)(struct turn *))
{
	step(&a->sorter.turn);
	for (uint16_t q = 0; q < a->port.shared[TX]; q++)
		step(&a->tx[q].turn);
	for (struct owner *o = a->owners; o; o = o->next)
		step(&o->turn);
}

static void for_each_rx(struct adapter *a, void (*step)(struct own_rx *))
{
	for (struct owner *o = a->owners; o; o = o->next)
		if (o->direction == RX)
			step(own_rx_of(o));
}

int owner_restart(const struct owner *o, const struct rx_plan *plan)
{
	struct adapter *a = o->adapter;
	struct port *port = o->port;
	int r;

	for_each_turn(a, turn_wait);
	pthread_mutex_lock(&port->control);
	for_each_rx(a, rules_withdraw);
	filters_withdraw(a);
	port->rx_plans[o->queue] = plan;
	r = port_restart(port);
	if (r < 0)
		port->rx_plans[o->queue] = NULL;
	if ((r < 0 && (!plan || port_restart(port) < 0)) || !filters_restore(a))
		port_mark_gone(port);
	else
		for_each_rx(a, rules_restore);
	pthread_mutex_unlock(&port->control);
	for_each_turn(a, turn_end);
	filters_follow_joins(a);
	return r;
}
