/*
 * What a udp:// driver does around claims() and open(). `iface` is the interface through which the
 * kernel knows the port. Every call may block.
 */
#pragma once

#include "drivers/driver.h"
#include "drivers/net/endpoint.h"

#define MAX_ADDRESSES 64 /* of an interface, that a wildcard stands for */

/* The first member of every channel's state, so that any rx channel can be a `from`. */
struct nic_channel {
	struct endpoint *endpoint; /* keeps the UDP port from other programs, and joins the group */
	bool fans_out;
};

/*
 * A URL belongs to the interface that it names, or whose address it listens on, or the route would
 * send from. A driver that goes `past_kernel` also takes groups by their route, and leaves alone
 * what is sent to this host itself.
 */
bool nic_claims(unsigned iface, bool past_kernel, const struct url *url, enum direction direction);

/* The claims() of such a driver, if a device's `interface` is its port's. */
bool nic_claims_past_kernel(const struct device *device, const struct url *url,
			    enum direction direction);

/* Parses the request's URL, and ties it to the interface unless that is 0. */
int nic_options(const struct channel *channel, const struct channel_request *request,
		unsigned iface, struct udp_options *ret, struct error *error);

/* Fills in `channel->url`, once `channel->local` is known. */
void nic_name(struct channel *channel, const struct channel_request *request,
	      const struct udp_options *options);

/*
 * Has the kernel decide who may have a port, and join the group, until endpoint_put(). The port is
 * then in `(*ret)->local`. What still reaches the socket is dropped, and counted by nic_strays().
 */
int nic_reserve(const struct udp_options *options, uid_t user, struct endpoint **ret,
		struct error *error);
uint64_t nic_strays(const struct endpoint *endpoint);

/*
 * The destinations to steer to a queue that listens on `local`; returns how many. A wildcard stands
 * for the interface's addresses, so that routed traffic is never taken.
 */
unsigned nic_grants(unsigned iface, const struct gpudx_address *local,
		    struct gpudx_address ret[MAX_ADDRESSES]);
