#include "drivers/net/nic.h"

#include <ifaddrs.h>
#include <linux/filter.h>

/* `only` may be NULL for all. */
static unsigned list_addresses(unsigned iface, const struct gpudx_address *only,
			       struct gpudx_address ret[MAX_ADDRESSES])
{
	char name[IF_NAMESIZE];
	struct ifaddrs *all;
	unsigned count = 0;

	if (!if_indextoname(iface, name) || getifaddrs(&all) < 0)
		return 0;
	for (const struct ifaddrs *a = all; a && count < MAX_ADDRESSES; a = a->ifa_next) {
		int family = a->ifa_addr ? a->ifa_addr->sa_family : AF_UNSPEC;

		if ((family != AF_INET && family != AF_INET6) || strcmp(a->ifa_name, name) != 0)
			continue;
		ret[count] = address_from_sockaddr((union sockaddr_ip *)a->ifa_addr);
		count += !only || address_same_ip(only, &ret[count]);
	}
	freeifaddrs(all);
	return count;
}

bool nic_claims(unsigned iface, bool past_kernel, const struct url *url, enum direction direction)
{
	struct gpudx_address found[MAX_ADDRESSES];
	struct udp_options options;
	struct endpoint *probe;
	struct error error;

	if (udp_options_parse(url, direction, &options, &error) < 0)
		return false;
	if (options.iface)
		return options.iface == iface;
	if (direction == TX || (past_kernel && address_is_multicast(&options.address))) {
		struct gpudx_address to = options.address;

		if (endpoint_for_sending(&options, NULL, &probe, &error) < 0)
			return false;
		options.address = probe->local;
		endpoint_put(probe);
		if (past_kernel && address_same_ip(&to, &options.address))
			return false;
	}
	return list_addresses(iface, &options.address, found);
}

bool nic_claims_past_kernel(const struct device *device, const struct url *url,
			    enum direction direction)
{
	return nic_claims(if_nametoindex(device->interface), true, url, direction);
}

int nic_options(const struct channel *channel, const struct channel_request *request,
		unsigned iface, struct udp_options *ret, struct error *error)
{
	int r = udp_options_parse(request->url, channel->ring.geometry.direction, ret, error);

	if (r < 0)
		return r;
	if (request->from && ((const struct nic_channel *)request->from->state)->fans_out)
		return fail(error, EINVAL,
			    "a fanout queue's port is not its own to send from: leave `from` out");
	if (iface && !request->from)
		ret->iface = iface;
	if (!address_is_v4(&ret->address) && !ret->address.scope)
		ret->address.scope = iface;
	return 0;
}

void nic_name(struct channel *channel, const struct channel_request *request,
	      const struct udp_options *options)
{
	bool rx = channel->ring.geometry.direction == RX;

	if (request->url)
		url_format(request->url, rx ? &channel->local : &options->address, channel->url);
	else if (request->from)
		memcpy(channel->url, request->from->url, sizeof(channel->url));
}

int nic_reserve(const struct udp_options *options, uid_t user, struct endpoint **ret,
		struct error *error)
{
	struct sock_filter refuse = BPF_STMT(BPF_RET | BPF_K, 0);
	struct sock_fprog filter = { 1, &refuse };
	struct endpoint *e;

	if (endpoint_listen(options, user, &e, error) < 0)
		return error_result(error);
	if (setsockopt(e->fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof(filter)) < 0) {
		error_set_errno(error, "cannot set a socket's filter");
		endpoint_put(e);
		return error_result(error);
	}
	*ret = e;
	return 0;
}

uint64_t nic_strays(const struct endpoint *endpoint)
{
	uint32_t count = 0;

	endpoint_drops(endpoint, &count);
	return count;
}

unsigned nic_grants(unsigned iface, const struct gpudx_address *local,
		    struct gpudx_address ret[MAX_ADDRESSES])
{
	unsigned count = 0, found;

	ret[0] = *local;
	found = address_is_any(local) ? list_addresses(iface, NULL, ret) : 1;
	for (unsigned i = 0; i < found; i++) {
		if (address_is_v4(local) && !address_is_v4(&ret[i]))
			continue;
		ret[count] = ret[i];
		ret[count++].port = local->port;
	}
	return count;
}
