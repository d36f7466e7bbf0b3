/* The two halves of the socket driver. Each keeps its state in one allocation. */
#pragma once

#include "drivers/driver.h"
#include "drivers/socket/endpoint.h"

/* The first member of either state. */
struct socket_channel {
	struct endpoint *endpoint;
};

int socket_rx_start(struct channel *channel, struct endpoint *endpoint,
		    const struct udp_options *options);
int socket_rx_poll(struct channel *channel);
void socket_rx_refresh(struct channel *channel);

int socket_tx_start(struct channel *channel, struct endpoint *endpoint,
		    const struct udp_options *options, bool connected);
int socket_tx_poll(struct channel *channel);
