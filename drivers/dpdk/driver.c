/* The dpdk driver: UDP on any ethdev port. */
#include <stdio.h>

#include "drivers/dpdk/own/own.h"

static void dpdk_describe(struct device *device)
{
	const char *port = device_setting(device, "port");

	snprintf(device->description, sizeof(device->description), "DPDK, %.*s as %s",
		 (int)MIN(strcspn(port, ","), 64), port, device->interface);
	device->state = adapter_start(device);
}

/* Once the port is ready, open() has the exact answer. This only spares a useless allocation. */
static bool dpdk_may_reach_gpus(const struct device *device, enum direction direction,
				struct error *why)
{
	struct adapter *a = device->state;
	bool may = true;

	if (!a)
		return false;
	pthread_mutex_lock(&a->lock);
	if (a->is_ready)
		may = own_check_gpu(&a->port, direction, why) == 0;
	pthread_mutex_unlock(&a->lock);
	return may;
}

static int open_channel(struct adapter *a, struct channel *channel,
			const struct channel_request *request, const struct udp_options *options,
			struct error *error)
{
	bool rx = channel->ring.geometry.direction == RX;
	int r;

	/* Across both tries, or a sharer could be steered while this one is becoming sorted. */
	if (rx)
		pthread_mutex_lock(&a->owning);
	r = (rx ? own_rx_open : own_tx_open)(a, channel, request, options, error);
	channel->direct = r == 0 && (channel->gpu_data || !request->is_for_gpu);
	if (r == -EOPNOTSUPP && !channel->gpu_data) {
		snprintf(channel->why, sizeof(channel->why), "%.160s, so the daemon copies",
			 error->message);
		r = (rx ? sorted_rx_open : sorted_tx_open)(a, channel, request, options, error);
	}
	if (rx)
		pthread_mutex_unlock(&a->owning);
	return r;
}

static int dpdk_open(struct device *device, struct channel *channel,
		     const struct channel_request *request, struct error *error)
{
	struct adapter *a = device->state;
	struct udp_options options;

	if (!a)
		return fail(error, ENOMEM, "the daemon was out of memory for this device");
	if (adapter_hold(a, error) < 0)
		return error_result(error);
	if (nic_options(channel, request, a->tap.iface, &options, error) < 0 ||
	    open_channel(a, channel, request, &options, error) < 0) {
		adapter_release(a);
		return error_result(error);
	}
	if (address_is_multicast(&options.address))
		filters_follow_joins(a);
	nic_name(channel, request, &options);
	return 0;
}

static void dpdk_close(struct channel *channel)
{
	bool rx = channel->ring.geometry.direction == RX;

	if (owns_a_queue(channel))
		adapter_release(rx ? own_rx_close(channel) : own_tx_close(channel));
	else
		adapter_release(rx ? sorted_rx_close(channel) : sorted_tx_close(channel));
}

static void dpdk_refresh(struct channel *channel)
{
	if (channel->ring.geometry.direction == RX)
		(owns_a_queue(channel) ? own_rx_refresh : sorted_rx_refresh)(channel);
}

static struct device_status dpdk_status(const struct device *device)
{
	const struct adapter *a = device->state;

	if (!a)
		return (struct device_status){ 0 };
	return (struct device_status){ counter_read(&a->status.link_up),
				       counter_read(&a->status.nic_drops),
				       counter_read(&a->strays_dropped), false };
}

const struct driver dpdk_driver = {
	.name = "dpdk",
	.scheme = "udp",
	.keys = dpdk_keys,
	.check = dpdk_check,
	.describe = dpdk_describe,
	.claims = nic_claims_past_kernel,
	.may_reach_gpus = dpdk_may_reach_gpus,
	.open = dpdk_open,
	.close = dpdk_close,
	.poll = { [RX] = sorted_rx_poll, [TX] = sorted_tx_poll },
	.refresh = dpdk_refresh,
	.status = dpdk_status,
};
