/*
 * Where other queues of this daemon leave messages for one queue. A sender copies straight into one
 * of the owner's receive buffers. Any thread may use a port, and it lasts while any refers to it.
 */
#pragma once

#include "drivers/rma/relay.h"

#define PORT_BUFFERS 16

struct port;

/* For the owner. After port_close(), which also releases it, nobody touches the buffers. */
int port_open(uint64_t queue, struct port **ret, struct error *error);
void port_close(struct port *port);
int port_fd(const struct port *port);
/* Lets whoever has this contact find the port, until the peer is withdrawn. */
void port_offer(struct port *port, const struct rma_contact *contact);
void port_withdraw(struct port *port, uint32_t peer);
void port_post(struct port *port, struct relay_buffer *buffer);
/* Hands what has arrived to the relay, and returns whether there was any. */
bool port_collect(struct port *port, struct relay *relay);

/* For senders. NULL unless the contact is on offer. */
struct port *port_find(const struct rma_contact *contact);
void port_release(struct port *port);
/* Returns 0, -EAGAIN if it has no buffer now, or -EPIPE. */
int port_deliver(struct port *port, const void *bytes, uint32_t size, const void *tail,
		 uint32_t tail_size);
