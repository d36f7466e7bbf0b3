/* The efa driver: AWS's Elastic Fabric Adapter, through rdma-core. */
#include <stdio.h>

#include "drivers/efa/srd.h"

#define NAME_KEY "rdma_device"

static int check_name(const char *value, struct error *error)
{
	if (!*value || strlen(value) >= IBV_SYSFS_NAME_MAX || strpbrk(value, "/ \t"))
		return fail(error, EINVAL,
			    "'%.40s' is not the name of one EFA device; see 'ibv_devices'", value);
	return 0;
}

static int check_doorbell(const char *value, struct error *error)
{
	if (doorbell_parse(value) == DOORBELL_DPA)
		return fail(error, EINVAL, "EFA has no DPA: choose cpu or gpu");
	return doorbell_check(value, error);
}

static const struct driver_key keys[] = {
	{ NAME_KEY, check_name },
	{ DOORBELL_KEY, check_doorbell },
	{ NULL, NULL },
};

static const char *hand_over(struct device *device, struct error *why)
{
	const char *name = device_setting(device, NAME_KEY);
	struct settings settings = { { { "provider", "efa" } } };
	struct efa_library library;

	if (efa_library_find(&library, why) == 0)
		return NULL;
	if (name) {
		snprintf(settings.list[1].key, sizeof(settings.list[1].key), "domain");
		snprintf(settings.list[1].value, sizeof(settings.list[1].value), "%.64s-rdm", name);
	}
	device->settings = settings;
	device->doorbell = DOORBELL_CPU;
	return "fabric";
}

static void describe(struct device *device)
{
	const char *name = device_setting(device, NAME_KEY);

	snprintf(device->description, sizeof(device->description), "EFA, on %.64s",
		 name ? name : "the first active device");
}

static struct rma_cost cost(const struct device *device)
{
	(void)device;
	return (struct rma_cost){
		.queue_bytes = (uint64_t)(SEND_BUFFERS + MOST_RECEIVES) * MOST_MESSAGE_BYTES +
			       MOST_WORKS * (sizeof(struct work) + GPUDX_SLOT_PAYLOAD),
		.peer_bytes = RELAY_PEER_BYTES + round_up(sizeof(struct link), 4 * KiB),
	};
}

static void close_queue(struct rma_queue *q)
{
	struct srd_queue *s = q->state;

	raw_side_close(s);
	works_destroy(s);
	messages_stop(s);
	efa_port_close(&s->port);
	free(s);
	q->state = NULL;
	q->fd = -1;
}

static int open_queue(struct device *device, struct rma_queue *q, struct error *error)
{
	struct srd_queue *s = calloc(1, sizeof(*s));
	struct error why;

	if (!s)
		return fail(error, ENOMEM, "the daemon is out of memory");
	q->state = s;
	s->q = q;
	s->backend = srd_backend;
	list_init(&s->waiting);
	if (efa_port_open(device, device_setting(device, NAME_KEY), &s->port, error) < 0 ||
	    works_create(s, error) < 0 || messages_start(s, error) < 0) {
		close_queue(q);
		return error_result(error);
	}
	if (q->doorbell == DOORBELL_GPU && raw_side_open(s, device, &why) < 0) {
		q->doorbell = DOORBELL_CPU;
		snprintf(s->why_no_doorbell, sizeof(s->why_no_doorbell), "%.191s", why.message);
	}
	q->proxy.backend = &s->backend;
	q->fd = s->channel ? s->channel->fd : -1;
	/* A forecast, until a GPU region is attached. */
	srd_tell_path(s, verbs_may_reach_gpus(&s->port.verbs, &why) ? NULL : &why);
	return 0;
}

static const struct rma_driver srd_driver = {
	.cost = cost,
	.open = open_queue,
	.close = close_queue,
	.offer = link_offer,
	.connect = link_connect,
	.disconnect = link_disconnect,
	.attach = window_attach,
	.export = window_export,
	.import = window_import,
	.drop = window_drop,
	.raw = &srd_raw_driver,
};

const struct driver efa_driver = {
	.name = "efa",
	.keys = keys,
	.hand_over = hand_over,
	.describe = describe,
	.rma = &srd_driver,
};
