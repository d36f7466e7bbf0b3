/* The socket driver: UDP through the kernel's stack, on any interface. */
#include <stdio.h>

#include "common/address.h"
#include "drivers/socket/socket.h"

static void socket_default_device(struct device *device)
{
	snprintf(device->name, sizeof(device->name), "kernel");
	snprintf(device->description, sizeof(device->description), "UDP sockets, on any interface");
}

static struct endpoint *endpoint_of(const struct channel *channel)
{
	return channel ? ((struct socket_channel *)channel->state)->endpoint : NULL;
}

static int socket_open(struct device *device, struct channel *channel,
		       const struct channel_request *request, struct error *error)
{
	enum direction direction = channel->ring.geometry.direction;
	struct udp_options options;
	struct endpoint *endpoint = NULL;
	int r = udp_options_parse(request->url, direction, &options, error);

	(void)device;
	if (r == 0 && direction == RX)
		r = endpoint_listen(&options, request->user, &endpoint, error);
	else if (r == 0)
		r = endpoint_for_sending(&options, endpoint_of(request->from), &endpoint, error);
	if (r < 0)
		return r;

	channel->local = endpoint->local;
	snprintf(channel->why, sizeof(channel->why), "kernel sockets reach host memory only");
	if (request->url)
		url_format(request->url, direction == RX ? &endpoint->local : &options.address,
			   channel->url);
	else
		memcpy(channel->url, request->from->url, sizeof(channel->url));

	r = direction == RX ? socket_rx_start(channel, endpoint, &options)
			    : socket_tx_start(channel, endpoint, &options, !request->from);
	if (r < 0) {
		endpoint_put(endpoint);
		return fail(error, -r, "the daemon is out of memory");
	}
	return 0;
}

static void socket_close(struct channel *channel)
{
	endpoint_put(endpoint_of(channel));
	free(channel->state);
}

static void socket_refresh(struct channel *channel)
{
	if (channel->ring.geometry.direction == RX)
		socket_rx_refresh(channel);
}

const struct driver socket_driver = {
	.name = "socket",
	.scheme = "udp",
	.default_device = socket_default_device,
	.open = socket_open,
	.close = socket_close,
	.poll = { [RX] = socket_rx_poll, [TX] = socket_tx_poll },
	.refresh = socket_refresh,
};
