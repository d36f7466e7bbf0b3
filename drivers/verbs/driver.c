/* The verbs driver: RoCE, InfiniBand and raw Ethernet, through rdma-core. */
#include <stdio.h>

#include "drivers/net/netif.h"
#include "drivers/verbs/raw/raw.h"
#include "drivers/verbs/rc.h"

static void verbs_describe(struct device *device)
{
	const char *name = device_setting(device, "rdma_device");

	if (!name)
		name = *device->interface ? device->interface : "the first active port";
	snprintf(device->description, sizeof(device->description), "RDMA verbs%s, on %s",
		 raw_is_on(device) ? " and raw packets" : "", name);
}

/* A QP pins a request for each work, with room for a payload inline. */
static struct rma_cost rc_cost(const struct device *device)
{
	(void)device;
	return (struct rma_cost){
		.queue_bytes = (SENDS + RECEIVES) * MESSAGE_BYTES +
			       WORKS * (sizeof(struct work) + GPUDX_SLOT_PAYLOAD),
		.peer_bytes = RELAY_PEER_BYTES + UINT64_C(2) * LINK_WORKS * GPUDX_SLOT_PAYLOAD,
	};
}

static void rc_close(struct rma_queue *q)
{
	struct rc_queue *rc = q->state;

	messages_stop(rc);
	works_destroy(rc);
	verbs_port_close(&rc->port);
	free(rc);
	q->state = NULL;
}

static int rc_open(struct device *device, struct rma_queue *q, struct error *error)
{
	struct rc_queue *rc = calloc(1, sizeof(*rc));
	struct error why;

	if (!rc)
		return fail(error, ENOMEM, "the daemon is out of memory");
	q->state = rc;
	rc->q = q;
	rc->backend = rc_backend;
	list_init(&rc->holders);
	if (verbs_port_open(device, &rc->port, error) < 0 || works_create(rc, error) < 0 ||
	    messages_start(rc, error) < 0) {
		rc_close(q);
		return error_result(error);
	}
	q->proxy.backend = &rc->backend;
	q->fd = rc->channel->fd;
	/* A forecast, until a GPU region is attached. */
	q->is_direct = verbs_may_reach_gpus(&rc->port, &why);
	if (!q->is_direct)
		snprintf(q->why, sizeof(q->why), "%.191s", why.message);
	return 0;
}

static const struct rma_driver rc_driver = {
	.cost = rc_cost,
	.open = rc_open,
	.close = rc_close,
	.offer = link_offer,
	.connect = link_connect,
	.disconnect = link_disconnect,
	.attach = window_attach,
	.export = window_export,
	.import = window_import,
	.drop = window_drop,
};

const struct driver verbs_driver = {
	.name = "verbs",
	.scheme = "udp",
	.keys = verbs_port_keys,
	.check = raw_check,
	.describe = verbs_describe,
	.rma = &rc_driver,
	.claims = raw_claims,
	.may_reach_gpus = raw_may_reach_gpus,
	.open = raw_open,
	.close = raw_close,
	.poll = { [RX] = raw_rx_poll, [TX] = raw_tx_poll },
	.refresh = raw_refresh,
	.status = netif_status,
};
