/* What the kernel's driver says of a device, and its domains, regions and address handles. */
#include <string.h>

#include "tests/models/efa/kernel.h"

/* Where an address leads that no device has. Its link is always cut. */
#define NOWHERE (EFA_MODEL_DEVICES - 1)

struct address_handle {
	struct uverbs_object object;
	struct efa_model_pd *pd;
	uint16_t number;
};

static struct efa_model *model;
static struct efa_model_traits traits;
static char *words;
static unsigned open_count;
static struct efa_model_pd *pds[UINT16_MAX + 1];

struct efa_model *efa_model_of_devices(void)
{
	return model;
}

const struct efa_model_traits *device_traits(void)
{
	return &traits;
}

struct efa_model_pd *device_pd(const struct uverbs_object *pd)
{
	return pds[pd->handle];
}

/* The engine outlives its contexts, so that old numbers stay dead, unless the traits change. */
static void start_engine(void)
{
	const char *wanted = getenv("GPUDX_EFA_MODEL");

	wanted = wanted ? wanted : "";
	if (model && words && strcmp(words, wanted) == 0)
		return;
	if (model)
		efa_model_free(model);
	free(words);
	words = strdup(wanted);
	traits = efa_model_traits(wanted);
	traits.split_keys = 0;
	traits.cut_file = getenv("GPUDX_EFA_CUT");
	traits.log_file = getenv("GPUDX_EFA_LOG");
	model = efa_model_new(&traits);
	efa_model_cut(model, NOWHERE, true);
}

static int open_context(struct uverbs_call *call)
{
	if (open_count++ == 0)
		start_engine();
	call->context->nic = model;
	*(struct context_reply *)call->driver_out = (struct context_reply){
		.commands_with_data = 3, /* querying the device, and making an address handle */
		.sub_cqs = (uint16_t)traits.sub_cqs,
		.max_inline = (uint16_t)traits.max_inline,
		.ring_bytes = traits.ring_bytes,
		.batch = (uint16_t)traits.batch,
		.min_depth = (uint16_t)traits.min_depth,
		.max_inline_wide = (uint16_t)traits.max_inline_wide,
	};
	return 0;
}

static void close_context(struct uverbs_context *context)
{
	open_count -= context->nic != NULL;
}

static int query_device(struct uverbs_call *call, struct ib_uverbs_query_device_resp *attributes)
{
	attributes->max_qp = EFA_MODEL_QPS;
	attributes->max_ah = EFA_MODEL_AHS;
	attributes->max_qp_wr = MIN(traits.ring_bytes / 64, traits.max_receives);
	attributes->max_cqe = traits.max_completions;
	attributes->max_sge = MOST_SEND_PARTS;
	attributes->max_sge_rd = 1;
	*(struct device_reply *)call->driver_out = (struct device_reply){
		.max_sends = traits.ring_bytes / 64,
		.max_receives = traits.max_receives,
		.max_send_parts = MOST_SEND_PARTS,
		.max_receive_parts = MOST_RECEIVE_PARTS,
		.max_rdma = traits.max_rdma,
		.capabilities = (traits.read ? CAN_READ : 0) | (traits.write ? CAN_WRITE : 0) |
				(traits.rnr_retry ? CAN_LIMIT_RNR : 0) |
				(traits.events ? CAN_NOTIFY : 0) |
				(traits.unsolicited ? CAN_TAKE_UNSOLICITED : 0) |
				(traits.external_cq ? CAN_USE_EXTERNAL_CQ : 0) |
				(traits.wide_ids ? CAN_USE_WIDE_IDS : 0),
	};
	return 0;
}

static int query_port(struct uverbs_call *call)
{
	bool is_down = uverbs_has("port-down");
	struct ib_uverbs_query_port_resp port = {
		.max_msg_sz = traits.mtu,
		.gid_tbl_len = 1,
		.pkey_tbl_len = 1,
		.state = is_down ? 1 : 4,
		.phys_state = is_down ? 3 : 5,
		.active_width = 2,
		.active_speed = 32,
		.max_mtu = 1,
	};

	if (uverbs_number(call, UVERBS_ATTR_QUERY_PORT_PORT_NUM) != 1)
		return -EINVAL;
	while (port.max_mtu < 5 && 256U << port.max_mtu <= traits.mtu)
		port.max_mtu++;
	port.active_mtu = port.max_mtu;
	uverbs_output(call, UVERBS_ATTR_QUERY_PORT_RESP, &port, sizeof(port));
	return 0;
}

static void release_pd(struct uverbs_object *pd)
{
	efa_model_pd_free(device_pd(pd));
}

static int alloc_pd(struct uverbs_call *call, struct uverbs_object *pd)
{
	pds[pd->handle] = efa_model_pd_new(model, call->context->device);
	pd->release = release_pd;
	((struct number_reply *)call->driver_out)->number = (uint16_t)pd->handle;
	return 0;
}

static int add_region(struct uverbs_region *region)
{
	uint32_t access = region->access & ~IB_UVERBS_ACCESS_OPTIONAL_RANGE;
	uint32_t served = IB_UVERBS_ACCESS_LOCAL_WRITE |
			  (traits.read ? IB_UVERBS_ACCESS_REMOTE_READ : 0) |
			  (traits.write ? IB_UVERBS_ACCESS_REMOTE_WRITE : 0);
	unsigned rights = (access & IB_UVERBS_ACCESS_LOCAL_WRITE ? EFA_MODEL_LOCAL_WRITE : 0) |
			  (access & IB_UVERBS_ACCESS_REMOTE_READ ? EFA_MODEL_REMOTE_READ : 0) |
			  (access & IB_UVERBS_ACCESS_REMOTE_WRITE ? EFA_MODEL_REMOTE_WRITE : 0);

	if (access & ~served)
		return -EOPNOTSUPP;

	struct efa_model_keys keys = efa_model_mr_new(device_pd(region->pd), region->memory.bytes,
						      region->address, region->memory.size, rights);
	region->key = keys.local;
	return 0;
}

static void remove_region(struct uverbs_region *region)
{
	efa_model_mr_free(device_pd(region->pd),
			  (struct efa_model_keys){ region->key, region->key });
}

/* No interconnect's id is valid, which is what a device with only one says. */
static int query_region(struct uverbs_call *call)
{
	uint16_t handle = 1U << UVERBS_ID_NS_SHIFT, valid = 0;

	if (!uverbs_object_find(call->context, UVERBS_OBJECT_MR, uverbs_number(call, handle)))
		return -ENOENT;
	uverbs_output(call, handle + 1, &valid, sizeof(valid));
	return 0;
}

static void release_ah(struct uverbs_object *object)
{
	const struct address_handle *ah = (struct address_handle *)object;

	efa_model_ah_free(ah->pd, ah->number);
}

static int create_ah(struct uverbs_call *call)
{
	const struct ib_uverbs_create_ah *in = call->in;
	struct uverbs_object *pd =
		uverbs_object_find(call->context, UVERBS_OBJECT_PD, in->pd_handle);
	int device = uverbs_device_of_gid(in->attr.grh.dgid);

	/* The kernel drops the address of a handle that is not global. */
	if (!pd || in->attr.port_num != 1 || !in->attr.is_global || in->attr.grh.sgid_index)
		return -EINVAL;

	struct address_handle *ah =
		uverbs_object_new(call->context, UVERBS_OBJECT_AH, sizeof(*ah), release_ah);
	uverbs_object_use(&ah->object, pd);
	ah->pd = device_pd(pd);
	ah->number = efa_model_ah_new(ah->pd, device < 0 ? NOWHERE : (unsigned)device);
	((struct ib_uverbs_create_ah_resp *)call->out)->ah_handle = ah->object.handle;
	((struct number_reply *)call->driver_out)->number = ah->number;
	return 0;
}

static const struct uverbs_handler handlers[] = {
	{ UVERBS_METHOD(UVERBS_OBJECT_DEVICE, UVERBS_METHOD_QUERY_PORT), query_port },
	{ UVERBS_METHOD(UVERBS_OBJECT_MR, 1U << UVERBS_ID_NS_SHIFT), query_region },
	{ UVERBS_WRITE(CREATE_AH), create_ah },
	{ UVERBS_WRITE(CREATE_COMP_CHANNEL), create_channel },
	{ UVERBS_METHOD(UVERBS_OBJECT_CQ, UVERBS_METHOD_CQ_CREATE), create_cq },
	{ UVERBS_METHOD(UVERBS_OBJECT_CQ, UVERBS_METHOD_CQ_DESTROY), destroy_cq },
	{ UVERBS_METHOD(UVERBS_OBJECT_QP, UVERBS_METHOD_QP_CREATE), create_qp },
	{ UVERBS_WRITE(MODIFY_QP), modify_qp },
	{ UVERBS_WRITE(QUERY_QP), query_qp },
	{ 0 },
};

const struct uverbs_nic uverbs_nic = {
	.name = "efa",
	.pci_vendor = 0x1d0f,
	.pci_device = 0xefa1,
	.abi_version = 1,
	.node_type = 7, /* unspecified */
	.open = open_context,
	.query_device = query_device,
	.alloc_pd = alloc_pd,
	.add_region = add_region,
	.remove_region = remove_region,
	.close = close_context,
	.handlers = handlers,
};
