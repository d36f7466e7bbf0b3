/* The socket driver: UDP through the kernel's stack, on any interface. */
#include <stdio.h>

#include "drivers/socket/socket.h"

static void socket_describe(struct device *device)
{
	snprintf(device->description, sizeof(device->description), "UDP sockets, on %s",
		 *device->interface ? device->interface : "any interface");
}

static bool socket_claims(const struct device *device, const struct url *url,
			  enum direction direction)
{
	return nic_claims(if_nametoindex(device->interface), false, url, direction);
}

static struct endpoint *endpoint_of(const struct channel *channel)
{
	return channel ? ((struct nic_channel *)channel->state)->endpoint : NULL;
}

static bool fans_out(const struct channel *channel)
{
	return channel && ((struct nic_channel *)channel->state)->fans_out;
}

static int start(struct channel *channel, struct endpoint *endpoint,
		 const struct udp_options *options, struct error *error)
{
	bool rx = channel->ring.geometry.direction == RX;

	channel->kept_fd = endpoint->fd;
	channel->local = endpoint->local;
	snprintf(channel->why, sizeof(channel->why), "kernel sockets reach host memory only");
	if ((rx ? socket_rx_start : socket_tx_start)(channel, endpoint, options) < 0)
		return fail(error, ENOMEM, "the daemon is out of memory");
	return 0;
}

static int socket_open(struct device *device, struct channel *channel,
		       const struct channel_request *request, struct error *error)
{
	bool rx = channel->ring.geometry.direction == RX;
	unsigned iface = *device->interface ? if_nametoindex(device->interface) : 0;
	struct udp_options options;
	struct endpoint *endpoint;
	int r = nic_options(channel, request, iface, &options, error);

	if (r)
		return r;
	if (*device->interface && !iface && !request->from)
		return fail(error, ENODEV, "there is no interface '%s'", device->interface);
	if (options.fanout) {
		r = socket_fanout_open(channel, &options, request->user, error);
		if (!r)
			nic_name(channel, request, &options);
		return r;
	}
	r = rx ? endpoint_listen(&options, request->user, &endpoint, error)
	       : endpoint_for_sending(&options, endpoint_of(request->from), &endpoint, error);
	if (r)
		return r;

	r = start(channel, endpoint, &options, error);
	if (r)
		endpoint_put(endpoint);
	else
		nic_name(channel, request, &options);
	return r;
}

static int socket_resume(struct device *device, struct channel *channel,
			 const struct channel_request *request, struct error *error)
{
	bool rx = channel->ring.geometry.direction == RX;
	struct udp_options options;
	struct endpoint *endpoint;
	int r = udp_options_parse(request->url, rx ? RX : TX, &options, error);

	(void)device;
	if (!r && options.fanout)
		return fail(error, EOPNOTSUPP, "a fanout queue is not kept");
	if (!r)
		r = endpoint_resume(channel->kept_fd, endpoint_of(request->from), request->user,
				    &endpoint, error);
	if (r)
		return r;
	r = start(channel, endpoint, &options, error);
	if (!r && !(rx ? socket_rx_replay : socket_tx_replay)(channel)) {
		free(channel->state);
		r = fail(error, EBADMSG, "its last batch is damaged");
	}
	if (r && !request->from)
		endpoint->fd = -1; /* still the caller's */
	if (r)
		endpoint_put(endpoint);
	return r;
}

static void socket_close(struct channel *channel)
{
	if (fans_out(channel)) {
		socket_fanout_close(channel);
		return;
	}
	if (channel->ring.geometry.direction == RX)
		socket_rx_stop(channel);
	endpoint_put(endpoint_of(channel));
	free(channel->state);
}

static void socket_refresh(struct channel *channel)
{
	if (fans_out(channel))
		socket_fanout_refresh(channel);
	else if (channel->ring.geometry.direction == RX)
		socket_rx_refresh(channel);
}

const struct driver socket_driver = {
	.name = "socket",
	.scheme = "udp",
	.default_device = "kernel",
	.owns_interface = true,
	.describe = socket_describe,
	.claims = socket_claims,
	.open = socket_open,
	.close = socket_close,
	.resume = socket_resume,
	.poll = { [RX] = socket_rx_poll, [TX] = socket_tx_poll },
	.refresh = socket_refresh,
};
