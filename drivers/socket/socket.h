/* The socket driver's kinds of channel. Each keeps its state in one allocation. */
#pragma once

#include "drivers/net/nic.h"

/* What msg_len holds until the kernel has moved the message; after a crash, that tells. */
#define UNTOUCHED UINT32_MAX

/* How many messages of a batch the kernel has moved. */
static inline int messages_moved(const struct mmsghdr *headers, unsigned count)
{
	unsigned moved = 0;

	while (moved < count && headers[moved].msg_len != UNTOUCHED)
		moved++;
	return (int)moved;
}

/* The replays finish a batch that a crash cut short, and return false if it makes no sense. */

int socket_rx_start(struct channel *channel, struct endpoint *endpoint,
		    const struct udp_options *options);
bool socket_rx_replay(struct channel *channel);
int socket_rx_poll(struct channel *channel);
void socket_rx_refresh(struct channel *channel);
void socket_rx_stop(struct channel *channel);

/* Nothing of these is kept over a restart. */
int socket_fanout_open(struct channel *channel, const struct udp_options *options, uid_t user,
		       struct error *error);
void socket_fanout_refresh(struct channel *channel);
void socket_fanout_close(struct channel *channel);

int socket_tx_start(struct channel *channel, struct endpoint *endpoint,
		    const struct udp_options *options);
bool socket_tx_replay(struct channel *channel);
int socket_tx_poll(struct channel *channel);
