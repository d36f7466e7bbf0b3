/* The device, its contexts and their events. */
#include <net/if.h>
#include <pthread.h>
#include <sys/eventfd.h>

#include "tests/models/verbs/model.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct ibv_device device = { .transport_type = IBV_TRANSPORT_IB, .name = "model0" };
static _Atomic unsigned live_objects;

int model_lock(void)
{
	return pthread_mutex_lock(&mutex);
}

void model_unlock(const int *unused)
{
	(void)unused;
	pthread_mutex_unlock(&mutex);
}

bool has(const char *trait)
{
	const char *traits = getenv("GPUDX_VERBS_TRAITS");

	return traits && strstr(traits, trait);
}

unsigned wire_index(void)
{
	const char *name = getenv("GPUDX_VERBS_WIRE");

	REQUIRE(name);
	return if_nametoindex(name);
}

void *object_new(size_t size)
{
	void *object = calloc(1, size);

	REQUIRE(object);
	live_objects++;
	return object;
}

void object_free(void *object)
{
	live_objects--;
	free(object);
}

__attribute__((destructor)) static void check_for_leaks(void)
{
	REQUIRE(live_objects == 0);
}

struct ibv_device **ibv_get_device_list(int *count)
{
	struct ibv_device **list = (struct ibv_device **)object_new(2 * sizeof(*list));

	list[0] = &device;
	if (count)
		*count = 1;
	return list;
}

void ibv_free_device_list(struct ibv_device **list)
{
	object_free((void *)list);
}

const char *ibv_get_device_name(struct ibv_device *named)
{
	return named->name;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *limits)
{
	(void)context;
	*limits = (struct ibv_device_attr){
		.max_qp_wr = MOST_REQUESTS,
		.max_cqe = 2 * MOST_REQUESTS,
		.max_sge = MOST_PARTS,
		.phys_port_cnt = 1,
		.device_cap_flags = (has("no-sums") ? 0 : IBV_DEVICE_RAW_IP_CSUM) |
				    (has("no-steering") ? 0 : IBV_DEVICE_MANAGED_FLOW_STEERING),
	};
	return 0;
}

static int query_device(struct ibv_context *context, const struct ibv_query_device_ex_input *input,
			struct ibv_device_attr_ex *limits, size_t size)
{
	(void)input;
	memset(limits, 0, size);
	if (!has("no-pacing"))
		limits->packet_pacing_caps =
			(struct ibv_packet_pacing_caps){ 1000, 100000000,
							 1U << IBV_QPT_RAW_PACKET };
	return ibv_query_device(context, &limits->orig_attr);
}

static int query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *link,
		      size_t size)
{
	(void)context;
	memset(link, 0, size);
	link->state = IBV_PORT_ACTIVE;
	link->link_layer = has("infiniband") ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET;
	return port == 1 ? 0 : EINVAL;
}

ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
			     size_t most, uint32_t flags, size_t entry_size)
{
	(void)context;
	REQUIRE(most && !flags && entry_size == sizeof(*entries));
	*entries = (struct ibv_gid_entry){ .port_num = 1,
					   .gid_type = IBV_GID_TYPE_ROCE_V2,
					   .ndev_ifindex = wire_index() };
	return !has("no-gids");
}

struct ibv_context *ibv_open_device(struct ibv_device *opened)
{
	struct context *c = object_new(sizeof(*c));

	c->verbs = (struct verbs_context){
		.query_port = query_port,
		.query_device_ex = query_device,
		.create_cq_ex = cq_create,
		.modify_qp_rate_limit = qp_limit_rate,
		.ibv_create_flow = flow_create,
		.ibv_destroy_flow = flow_destroy,
		.create_counters = has("no-counters") ? NULL : counters_create,
		.attach_counters_point_flow = counters_attach,
		.read_counters = counters_read,
		.destroy_counters = counters_destroy,
		.sz = sizeof(c->verbs),
		.context = { .device = opened,
			     .ops = { .post_send = qp_post_send,
				      .post_recv = qp_post_recv,
				      .req_notify_cq = cq_arm },
			     .async_fd = eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE),
			     .num_comp_vectors = 2,
			     .abi_compat = __VERBS_ABI_IS_EXTENDED },
	};
	/* An event that is no cause for alarm. */
	eventfd_write(c->verbs.context.async_fd, 1);
	return &c->verbs.context;
}

int ibv_close_device(struct ibv_context *context)
{
	struct context *c = context_of(context);

	REQUIRE(!c->children && !c->events_unacknowledged);
	close(context->async_fd);
	object_free(c);
	return 0;
}

void device_die(struct ibv_context *context)
{
	context_of(context)->is_dead = true;
	eventfd_write(context->async_fd, 1);
}

/* An event does not say whose it is, but the thread that takes one acknowledges it. */
static _Thread_local struct context *last_source;

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	eventfd_t one;

	if (eventfd_read(context->async_fd, &one) < 0)
		return -1;
	LOCKED;
	last_source = context_of(context);
	last_source->events_unacknowledged++;
	*event = (struct ibv_async_event){ .event_type = last_source->is_dead
								 ? IBV_EVENT_DEVICE_FATAL
								 : IBV_EVENT_PORT_ACTIVE };
	return 0;
}

void ibv_ack_async_event(struct ibv_async_event *event)
{
	(void)event;
	REQUIRE(last_source && last_source->events_unacknowledged);
	last_source->events_unacknowledged--;
}
