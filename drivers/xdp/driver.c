/* The xdp driver: UDP past the kernel's stack, on an interface that the kernel keeps. */
#include <stdio.h>

#include "common/text.h"
#include "drivers/xdp/xdp.h"

#define DEFAULT_FRAMES 4096
#define MIN_FRAMES 64
#define MAX_FRAMES 65536

static const char *const mode_names[] = { "auto", "zero-copy", "copy", "generic" };

/* Guards each device's `state`: its port, which the first queue opens. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* These two take NULL for the default, and return -1 for a bad value. */
static int mode_of(const char *value)
{
	for (int mode = 0; mode < (int)ARRAY_SIZE(mode_names); mode++)
		if (!value || strcasecmp(value, mode_names[mode]) == 0)
			return mode;
	return -1;
}

static int frames_of(const char *value)
{
	uint64_t count = DEFAULT_FRAMES;

	if (value && !text_to_number(value, MAX_FRAMES, &count))
		return -1;
	return count >= MIN_FRAMES && powerof2(count) ? (int)count : -1;
}

static int check_mode(const char *value, struct error *error)
{
	if (mode_of(value) < 0)
		return fail(error, EINVAL, "mode is auto, zero-copy, copy or generic, not '%s'",
			    value);
	return 0;
}

static int check_frames(const char *value, struct error *error)
{
	if (frames_of(value) < 0)
		return fail(error, EINVAL, "buffers is a power of two from %d to %d, not '%s'",
			    MIN_FRAMES, MAX_FRAMES, value);
	return 0;
}

static int xdp_check(const struct device *device, struct error *error)
{
	return *device->interface ? 0 : fail(error, EINVAL, "the driver xdp needs an interface");
}

static void xdp_describe(struct device *device)
{
	snprintf(device->description, sizeof(device->description), "AF_XDP, on %s",
		 device->interface);
}

/* The port stays open after its last queue, since many NICs drop the link when a program comes. */
static int hold_port(struct device *device, struct port **ret, struct error *error)
{
	struct port *port;
	int r = 0;

	pthread_mutex_lock(&lock);
	port = device->state;
	if (port && !port_exists(port)) {
		port_put(port);
		port = NULL;
	}
	if (!port)
		r = port_open(device->interface, mode_of(device_setting(device, "mode")),
			      (uint32_t)frames_of(device_setting(device, "buffers")), &port, error);
	device->state = port;
	if (r == 0)
		*ret = port_get(port);
	pthread_mutex_unlock(&lock);
	return r;
}

static int xdp_open(struct device *device, struct channel *channel,
		    const struct channel_request *request, struct error *error)
{
	bool rx = channel->ring.geometry.direction == RX;
	struct udp_options options;
	struct port *port = NULL;
	int r = nic_options(channel, request, if_nametoindex(device->interface), &options, error);

	if (r == 0)
		r = hold_port(device, &port, error);
	if (r != 0)
		return r;
	snprintf(channel->why, sizeof(channel->why), "%s, so the daemon copies (AF_XDP, %s mode)",
		 rx ? "all tenants' packets share the NIC's queues"
		    : "headers must be out of the tenant's reach",
		 mode_names[port->mode]);

	r = (rx ? xdp_rx_open : xdp_tx_open)(port, channel, request, &options, error);
	if (r < 0)
		port_put(port);
	else
		nic_name(channel, request, &options);
	return r;
}

static void xdp_close(struct channel *channel)
{
	(channel->ring.geometry.direction == RX ? xdp_rx_close : xdp_tx_close)(channel);
}

static void xdp_refresh(struct channel *channel)
{
	(channel->ring.geometry.direction == RX ? xdp_rx_refresh : xdp_tx_refresh)(channel);
}

const struct driver xdp_driver = {
	.name = "xdp",
	.scheme = "udp",
	.keys = (const struct driver_key[]){ { "mode", check_mode },
					     { "buffers", check_frames },
					     { 0 } },
	.check = xdp_check,
	.describe = xdp_describe,
	.claims = nic_claims_past_kernel,
	.open = xdp_open,
	.close = xdp_close,
	.poll = { [RX] = xdp_rx_poll, [TX] = xdp_tx_poll },
	.refresh = xdp_refresh,
	.status = netif_status,
};
