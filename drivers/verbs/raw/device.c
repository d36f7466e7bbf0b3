/* Which udp:// queues a verbs device takes, and on which of its VLANs. */
#include <netlink/netlink.h>

#include "common/text.h"
#include "drivers/verbs/raw/raw.h"

static bool switch_of(const struct device *device, const char *key, bool unset)
{
	const char *text = device_setting(device, key);
	bool on;

	return text && text_to_bool(text, &on) ? on : unset;
}

bool raw_is_on(const struct device *device)
{
	return switch_of(device, "udp", false);
}

int raw_check(const struct device *device, struct error *error)
{
	if (raw_is_on(device) && !*device->interface)
		return fail(error, EINVAL, "udp = on needs an interface");
	return 0;
}

static bool find_vlan(struct nl_sock *line, const struct url *url, enum direction direction,
		      struct raw_link *link)
{
	struct if_nameindex *all = if_nameindex();
	bool found = false;

	for (const struct if_nameindex *i = all; i && i->if_index && !found; i++) {
		link->iface = i->if_index;
		found = rtnl_ask_link(line, link->iface, &link->facts) == 0 &&
			link->facts.parent == link->port_iface &&
			nic_claims(link->iface, true, url, direction);
	}
	if (all)
		if_freenameindex(all);
	return found;
}

/* Without a URL, it finds the device's own interface. */
static bool find_link(const struct device *device, const struct url *url, enum direction direction,
		      struct raw_link *link)
{
	unsigned iface = if_nametoindex(device->interface);
	struct nl_sock *line = iface ? rtnl_open() : NULL;
	bool found = false;

	*link = (struct raw_link){ .iface = iface, .port_iface = iface };
	if (line)
		found = !url || nic_claims(iface, true, url, direction)
				? rtnl_ask_link(line, iface, &link->facts) == 0
				: find_vlan(line, url, direction, link);
	nl_socket_free(line);
	return found;
}

bool raw_claims(const struct device *device, const struct url *url, enum direction direction)
{
	struct raw_link link;

	return raw_is_on(device) && find_link(device, url, direction, &link);
}

/* Only registering the memory tells. */
bool raw_may_reach_gpus(const struct device *device, enum direction direction, struct error *why)
{
	(void)device;
	(void)direction;
	(void)why;
	return true;
}

int raw_open(struct device *device, struct channel *channel, const struct channel_request *request,
	     struct error *error)
{
	enum direction direction = channel->ring.geometry.direction;
	struct raw_request r = { .device = device,
				 .asked = request,
				 .verifies_checksums =
					 switch_of(device, "verify_checksums", true) };
	int result;

	if (!find_link(device, request->from ? NULL : request->url, direction, &r.link))
		return fail(error, ENODEV,
			    "'%s' is gone, or has lost that address: see 'ip address'",
			    device->interface);
	if (!r.link.facts.ethernet)
		return fail(error, EINVAL, "udp = on needs Ethernet, which '%s' is not",
			    device->interface);
	if (r.link.facts.parent && r.link.iface == r.link.port_iface)
		return fail(error, EINVAL,
			    "'%s' is a VLAN: give the device its parent, which serves every VLAN",
			    device->interface);
	result = nic_options(channel, request, r.link.iface, &r.options, error);
	if (result == 0)
		result = (direction == RX ? raw_rx_open : raw_tx_open)(channel, &r, error);
	if (result < 0)
		return result;
	nic_name(channel, request, &r.options);
	channel->direct = channel->gpu_data || !request->is_for_gpu;
	return 0;
}

void raw_refresh(struct channel *channel)
{
	if (channel->ring.geometry.direction == RX)
		raw_rx_refresh(channel);
}

void raw_close(struct channel *channel)
{
	(channel->ring.geometry.direction == RX ? raw_rx_close : raw_tx_close)(channel);
}
