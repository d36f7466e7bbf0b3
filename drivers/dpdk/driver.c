/* The dpdk driver: UDP on any ethdev port. */
#include <stdio.h>

#include "drivers/dpdk/dpdk.h"

static void dpdk_describe(struct device *device)
{
	const char *port = device_setting(device, "port");

	snprintf(device->description, sizeof(device->description), "DPDK, %.*s as %s",
		 (int)MIN(strcspn(port, ","), 64), port, device->interface);
	device->state = adapter_start(device);
}

static bool dpdk_claims(const struct device *device, const struct url *url,
			enum direction direction)
{
	return nic_claims(if_nametoindex(device->interface), true, url, direction);
}

static int open_channel(struct adapter *a, struct channel *channel,
			const struct channel_request *request, const struct udp_options *options,
			struct error *error)
{
	bool rx = channel->ring.geometry.direction == RX;

	snprintf(channel->why, sizeof(channel->why), "%s, so the daemon copies (DPDK, %s)",
		 rx ? "all tenants' packets share the NIC's queues"
		    : "headers must be out of the tenant's reach",
		 a->port.info.driver_name);
	return (rx ? sorted_rx_open : sorted_tx_open)(a, channel, request, options, error);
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

	adapter_release(rx ? sorted_rx_close(channel) : sorted_tx_close(channel));
}

static void dpdk_refresh(struct channel *channel)
{
	if (channel->ring.geometry.direction == RX)
		sorted_rx_refresh(channel);
}

static struct device_status dpdk_status(const struct device *device)
{
	const struct adapter *a = device->state;

	if (!a)
		return (struct device_status){ 0 };
	return (struct device_status){ counter_read(&a->status.link_up),
				       counter_read(&a->status.nic_drops),
				       counter_read(&a->strays_dropped) };
}

const struct driver dpdk_driver = {
	.name = "dpdk",
	.scheme = "udp",
	.keys = dpdk_keys,
	.check = dpdk_check,
	.describe = dpdk_describe,
	.claims = dpdk_claims,
	.open = dpdk_open,
	.close = dpdk_close,
	.poll = { [RX] = sorted_rx_poll, [TX] = sorted_tx_poll },
	.refresh = dpdk_refresh,
	.status = dpdk_status,
};
