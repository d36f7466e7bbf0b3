/* The xdp driver's two kinds of channel. */
#pragma once

#include "drivers/net/sender.h"
#include "drivers/xdp/port.h"

/* Each takes over the caller's reference to `port`, if it succeeds. */
int xdp_rx_open(struct port *port, struct channel *channel, const struct channel_request *request,
		const struct udp_options *options, struct error *error);
int xdp_tx_open(struct port *port, struct channel *channel, const struct channel_request *request,
		const struct udp_options *options, struct error *error);

int xdp_rx_poll(struct channel *channel);
int xdp_tx_poll(struct channel *channel);
void xdp_rx_refresh(struct channel *channel);
void xdp_tx_refresh(struct channel *channel);
void xdp_rx_close(struct channel *channel);
void xdp_tx_close(struct channel *channel);

extern const struct sorter_ops xdp_sorter_ops;
