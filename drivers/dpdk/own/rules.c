/* The flow rules that bring an rx queue's datagrams, and nobody else's, to its hardware queue. */
#include "drivers/dpdk/flow.h"
#include "drivers/dpdk/own/rx.h"

static bool is_sharer(struct owner *o, const struct udp_options *options)
{
	const struct udp_options *its = &own_rx_of(o)->options;

	return o->direction == RX && own_rx_of(o)->is_steered && options->share && its->share &&
	       its->address.port == options->address.port &&
	       memcmp(its->address.ip, options->address.ip, sizeof(its->address.ip)) == 0;
}

struct own_rx *rules_sharer(const struct adapter *a, const struct udp_options *options)
{
	for (struct owner *o = a->owners; o; o = o->next)
		if (is_sharer(o, options))
			return own_rx_of(o);
	return NULL;
}

void rules_withdraw(struct own_rx *rx)
{
	for (uint32_t i = 0; i < rx->grant_count; i++)
		flow_destroy(rx->owner.port, &rx->rules[i]);
}

/* Gives `rx` the rules for itself and its sharers. */
static int install(struct own_rx *rx, struct error *error)
{
	const struct port *port = rx->owner.port;
	uint16_t queues[MAX_SPARE_QUEUES] = { rx->owner.queue };
	uint32_t count = 1;

	for (struct owner *o = rx->owner.adapter->owners; o; o = o->next)
		if (o != &rx->owner && is_sharer(o, &rx->options))
			queues[count++] = o->queue;
	for (uint32_t i = 0; i < rx->grant_count; i++) {
		rx->rules[i] = flow_create(port, &rx->grants[i], FLOW_OWN, queues, count, error);
		if (!rx->rules[i]) {
			rules_withdraw(rx);
			return error_result(error);
		}
	}
	return 0;
}

void rules_restore(struct own_rx *rx)
{
	struct error error;

	if (rx->has_rules && install(rx, &error) < 0)
		__atomic_store_n(&rx->is_broken, true, __ATOMIC_RELAXED);
}

static struct own_rx *holder_among_sharers(const struct own_rx *rx)
{
	for (struct owner *o = rx->owner.adapter->owners; o; o = o->next)
		if (is_sharer(o, &rx->options) && own_rx_of(o)->has_rules)
			return own_rx_of(o);
	return NULL;
}

/* The new rules come before the old ones go, so no packet misses, unless the NIC refuses twins. */
static int take_over(struct own_rx *rx, struct own_rx *holder, struct error *error)
{
	int r = install(rx, error);

	if (holder)
		rules_withdraw(holder);
	if (holder && r < 0)
		r = install(rx, error);
	if (r < 0)
		return r;
	if (holder)
		holder->has_rules = false;
	rx->is_steered = rx->has_rules = true;
	return 0;
}

int rules_join(struct own_rx *rx, struct error *error)
{
	struct own_rx *holder = holder_among_sharers(rx);
	int r = take_over(rx, holder, error);

	if (r < 0 && holder)
		rules_restore(holder);
	return r;
}

void rules_leave(struct own_rx *rx)
{
	struct own_rx *holder = holder_among_sharers(rx), *heir;
	struct error error;

	if (!rx->is_steered)
		return;
	/* The rules pass through `rx`, so that whoever remains can make the next ones. */
	if (holder && holder != rx) {
		memcpy(rx->rules, holder->rules, sizeof(rx->rules));
		memset(holder->rules, 0, sizeof(holder->rules));
		rx->grant_count = holder->grant_count;
		holder->has_rules = false;
	}
	rx->is_steered = rx->has_rules = false;
	heir = rules_sharer(rx->owner.adapter, &rx->options);
	if (heir && take_over(heir, rx, &error) < 0)
		__atomic_store_n(&heir->is_broken, true, __ATOMIC_RELAXED);
	rules_withdraw(rx);
}
