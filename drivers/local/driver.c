/* RMA between queues of this daemon. Tenants map what they may; the relay carries the rest. */
#include <stdio.h>

#include <gpudx/rma.h>

#include "drivers/driver.h"
#include "drivers/local/port.h"

struct local_queue {
	struct relay_transport transport;
	struct relay *relay;
	struct port *port;
	struct port *peers[GPUDX_RMA_MAX_PEERS];
};

static struct local_queue *local_of(struct relay_transport *t)
{
	return CONTAINER_OF(t, struct local_queue, transport);
}

static int local_send(struct relay_transport *t, uint32_t peer, struct relay_buffer *b)
{
	int r = port_deliver(local_of(t)->peers[peer], b->bytes, b->size, b->tail, b->tail_size);

	if (r == 0)
		relay_sent(local_of(t)->relay, b, true);
	return r;
}

static int local_inject(struct relay_transport *t, uint32_t peer, const void *bytes, uint32_t size)
{
	return port_deliver(local_of(t)->peers[peer], bytes, size, NULL, 0);
}

static int local_receive(struct relay_transport *t, struct relay_buffer *buffer)
{
	port_post(local_of(t)->port, buffer);
	return 0;
}

static bool local_poll(struct relay_transport *t)
{
	return port_collect(local_of(t)->port, local_of(t)->relay);
}

static const struct relay_transport transport = {
	.message_bytes = 132 * KiB,
	.send_buffers = 8,
	.receive_buffers = PORT_BUFFERS,
	.inject_bytes = RELAY_HEADER_BYTES,
	.tail_bytes = 16 * KiB,
	.is_ordered = true,
	.may_send_early = true,
	.send = local_send,
	.inject = local_inject,
	.receive = local_receive,
	.poll = local_poll,
};

static struct rma_cost local_cost(const struct device *device)
{
	uint64_t buffers = transport.send_buffers + transport.receive_buffers;

	(void)device;
	return (struct rma_cost){ buffers * transport.message_bytes, RELAY_PEER_BYTES };
}

static void local_close(struct rma_queue *q)
{
	struct local_queue *local = q->state;

	port_close(local->port);
	relay_destroy(local->relay);
	free(local);
}

static int local_open(struct device *device, struct rma_queue *q, struct error *error)
{
	struct local_queue *local = calloc(1, sizeof(*local));

	(void)device;
	if (!local)
		return fail(error, ENOMEM, "no memory for the queue");
	q->state = local;
	local->transport = transport;
	if (port_open(q->id, &local->port, error) < 0 ||
	    relay_create(q, &local->transport, &local->relay, error) < 0) {
		local_close(q);
		return error_result(error);
	}
	q->proxy.backend = relay_backend(local->relay);
	q->fd = port_fd(local->port);
	q->is_direct = q->maps_peers = true;
	return 0;
}

static int local_offer(struct rma_queue *q, uint32_t peer, struct error *error)
{
	struct local_queue *local = q->state;

	(void)error;
	port_offer(local->port, &q->peers[peer].ours);
	return 0;
}

static int local_connect(struct rma_queue *q, uint32_t peer, struct error *error)
{
	struct local_queue *local = q->state;
	struct port *port = port_find(&q->peers[peer].theirs);

	if (!port)
		return fail(
			error, ECONNREFUSED,
			"no queue of this daemon offers that address: it has been withdrawn, or "
			"is from another host");
	if (relay_connect(local->relay, peer, error) < 0) {
		port_release(port);
		return error_result(error);
	}
	local->peers[peer] = port;
	return 0;
}

static void local_disconnect(struct rma_queue *q, uint32_t peer, bool is_polite)
{
	struct local_queue *local = q->state;

	port_withdraw(local->port, peer);
	relay_disconnect(local->relay, peer, is_polite);
	port_release(local->peers[peer]);
	local->peers[peer] = NULL;
}

static void local_describe(struct device *device)
{
	snprintf(device->description, sizeof(device->description),
		 "remote memory access between tenants of this host");
}

static const struct rma_driver local_rma = {
	.cost = local_cost,
	.open = local_open,
	.close = local_close,
	.offer = local_offer,
	.connect = local_connect,
	.disconnect = local_disconnect,
	.import = relay_only_import,
	.drop = relay_only_drop,
};

const struct driver local_driver = {
	.name = "local",
	.default_device = "local",
	.describe = local_describe,
	.rma = &local_rma,
};
