/* What the kernel's driver does for both verbs and DEVX: contexts, keys, UARs and umems. */
#include <linux/capability.h>
#include <sys/syscall.h>

#include "tests/models/mlx5/device.h"

static enum uverbs_link link_layer(void)
{
	return uverbs_has("infiniband") ? UVERBS_LINK_INFINIBAND : UVERBS_LINK_ROCE;
}

bool is_roce(void)
{
	return link_layer() == UVERBS_LINK_ROCE;
}

int device_of_lid(unsigned lid)
{
	for (unsigned device = 0; device < UVERBS_DEVICES; device++)
		if (uverbs_lid(device) == lid)
			return (int)device;
	return -1;
}

int device_of_route(unsigned device, unsigned gid_index, const uint8_t gid[16])
{
	struct ib_uverbs_gid_entry source;

	/* Both must be IPv4, or both link-local. */
	if (!uverbs_gid(device, gid_index, &source) || memcmp(source.gid, gid, 8) != 0)
		return -1;
	return uverbs_device_of_gid(gid);
}

bool has_devx(const struct uverbs_context *context)
{
	return context->nic;
}

/* The kernel gives a DEVX context the privileges of the thread that opens it. */
static void note_opener(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct held[2];

	if (syscall(SYS_capget, &header, held) == 0)
		note_event("context capabilities=%u", held[0].effective | held[1].effective);
}

static int open_context(struct uverbs_call *call)
{
	const struct mlx5_ib_alloc_ucontext_req_v2 *in = call->driver_in;

	if (in->flags & MLX5_IB_ALLOC_UCTX_DEVX) {
		if (uverbs_has("no-devx"))
			return -EOPNOTSUPP;
		call->context->nic = call->context;
		note_opener();
	}
	/* With no registers here, libmlx5 allocates each UAR by itself. */
	*(struct mlx5_ib_alloc_ucontext_resp *)call->driver_out =
		(struct mlx5_ib_alloc_ucontext_resp){
			.qp_tab_size = 1 << 24,
			.bf_reg_size = BLUEFLAME_BYTES,
			.cache_line_size = 64,
			.max_sq_desc_sz = MOST_WQE_BYTES,
			.max_rq_desc_sz = 512,
			.max_send_wqebb = 1U << log_most_ring(CONNECTX_RECORD),
			.max_recv_wr = 1 << MOST_LOG_RING,
			.num_ports = 1,
			.response_length = sizeof(struct mlx5_ib_alloc_ucontext_resp),
			.cqe_version = 1,
			.cmds_supp_uhw = MLX5_USER_CMDS_SUPP_UHW_QUERY_DEVICE |
					 MLX5_USER_CMDS_SUPP_UHW_CREATE_AH,
			.log_uar_size = 12,
			.num_uars_per_page = 1,
		};
	return 0;
}

static int query_device(struct uverbs_call *call, struct ib_uverbs_query_device_resp *attributes)
{
	(void)call;
	attributes->vendor_id = 0x02c9; /* the maker's IEEE number, not PCI's */
	attributes->max_qp_wr = 1U << log_most_ring(CONNECTX_RECORD);
	attributes->max_qp_rd_atom = attributes->max_qp_init_rd_atom = 1 << LOG_MOST_READS;
	attributes->atomic_cap = uverbs_has("no-atomics") ? IBV_ATOMIC_NONE : IBV_ATOMIC_HCA;
	return 0;
}

static int alloc_pd(struct uverbs_call *call, struct uverbs_object *pd)
{
	((struct mlx5_ib_alloc_pd_resp *)call->driver_out)->pdn = PD_NUMBERS | pd->handle;
	return 0;
}

static int add_region(struct uverbs_region *region)
{
	region->key = connectx_key_new(PD_NUMBERS | region->pd->handle, region->memory.bytes,
				       region->address, region->memory.size, region->access);
	return 0;
}

static void remove_region(struct uverbs_region *region)
{
	connectx_free(region->key);
}

static void release(struct uverbs_object *object)
{
	const struct held *held = (struct held *)object;

	connectx_free(held->number);
	if (object->kind == MLX5_IB_OBJECT_UAR)
		uverbs_pages_free(held->memory.bytes, UVERBS_PAGE);
	else if (object->kind == MLX5_IB_OBJECT_DEVX_UMEM)
		uverbs_unpin(&held->memory);
}

void *held_new(struct uverbs_context *context, uint16_t kind, size_t size, uint32_t number)
{
	struct held *held = uverbs_object_new(context, kind, size, release);

	held->number = number;
	object_own(number, context);
	return held;
}

static int alloc_uar(struct uverbs_call *call)
{
	uint32_t size = UVERBS_PAGE;
	uint64_t offset;
	struct held *uar;
	void *page;

	if (uverbs_has("no-write-combining") &&
	    uverbs_number(call, MLX5_IB_ATTR_UAR_OBJ_ALLOC_TYPE) == MLX5_IB_UAPI_UAR_ALLOC_TYPE_BF)
		return -EOPNOTSUPP;
	page = uverbs_pages_new(call->context, size, &offset);
	uar = held_new(call->context, MLX5_IB_OBJECT_UAR, sizeof(*uar), connectx_uar_new(page));
	uar->object.may_be_left = true;
	uar->memory.bytes = page;
	uverbs_output_handle(call, MLX5_IB_ATTR_UAR_OBJ_ALLOC_HANDLE, &uar->object);
	uverbs_output(call, MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_OFFSET, &offset, sizeof(offset));
	uverbs_output(call, MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_LENGTH, &size, sizeof(size));
	uverbs_output(call, MLX5_IB_ATTR_UAR_OBJ_ALLOC_PAGE_ID, &uar->number, sizeof(uar->number));
	return 0;
}

static int register_umem(struct uverbs_call *call)
{
	const struct ib_uverbs_attr *fd = uverbs_attr(call, MLX5_IB_ATTR_DEVX_UMEM_REG_DMABUF_FD);
	uint64_t start = uverbs_number(call, MLX5_IB_ATTR_DEVX_UMEM_REG_ADDR);
	struct uverbs_memory memory;
	struct held *umem;
	int r;

	if (!has_devx(call->context) ||
	    (uverbs_attr(call, MLX5_IB_ATTR_DEVX_UMEM_REG_PGSZ_BITMAP) &&
	     uverbs_number(call, MLX5_IB_ATTR_DEVX_UMEM_REG_PGSZ_BITMAP) < UVERBS_PAGE))
		return -EINVAL;
	if (fd && uverbs_has("no-dma-buf-umem"))
		return -EPROTONOSUPPORT;
	r = uverbs_pin(call->context, fd ? (int)fd->data_s64 : -1, start,
		       uverbs_number(call, MLX5_IB_ATTR_DEVX_UMEM_REG_LEN), &memory);
	if (r < 0)
		return r;
	umem = held_new(call->context, MLX5_IB_OBJECT_DEVX_UMEM, sizeof(*umem),
			connectx_umem_new(memory.bytes, memory.size));
	umem->memory = memory;
	uverbs_output_handle(call, MLX5_IB_ATTR_DEVX_UMEM_REG_HANDLE, &umem->object);
	uverbs_output(call, MLX5_IB_ATTR_DEVX_UMEM_REG_OUT_ID, &umem->number, sizeof(umem->number));
	return 0;
}

static int query_eqn(struct uverbs_call *call)
{
	uint64_t vector = uverbs_number(call, MLX5_IB_ATTR_DEVX_QUERY_EQN_USER_VEC);
	uint32_t eqn = FIRST_EQN + (uint32_t)vector;

	if (vector >= VECTORS)
		return -ENOENT;
	uverbs_output(call, MLX5_IB_ATTR_DEVX_QUERY_EQN_DEV_EQN, &eqn, sizeof(eqn));
	return 0;
}

#define METHOD(object, method) UVERBS_METHOD(MLX5_IB_OBJECT_##object, MLX5_IB_METHOD_##method)

static const struct uverbs_handler handlers[] = {
	{ UVERBS_METHOD(UVERBS_OBJECT_CQ, UVERBS_METHOD_CQ_CREATE), verbs_create_cq },
	{ UVERBS_METHOD(UVERBS_OBJECT_QP, UVERBS_METHOD_QP_CREATE), verbs_create_qp },
	{ UVERBS_WRITE(MODIFY_QP), verbs_modify_qp },
	{ UVERBS_WRITE_EX(MODIFY_QP), verbs_modify_qp },
	{ UVERBS_WRITE(QUERY_QP), verbs_query_qp },
	{ UVERBS_WRITE(CREATE_AH), verbs_create_ah },
	{ METHOD(UAR, UAR_OBJ_ALLOC), alloc_uar },
	{ METHOD(UAR, UAR_OBJ_DESTROY), uverbs_destroy },
	{ METHOD(DEVX_UMEM, DEVX_UMEM_REG), register_umem },
	{ METHOD(DEVX_UMEM, DEVX_UMEM_DEREG), uverbs_destroy },
	{ METHOD(DEVX, DEVX_QUERY_EQN), query_eqn },
	{ METHOD(DEVX, DEVX_OTHER), devx_general },
	{ METHOD(DEVX_OBJ, DEVX_OBJ_CREATE), devx_create },
	{ METHOD(DEVX_OBJ, DEVX_OBJ_MODIFY), devx_modify },
	{ METHOD(DEVX_OBJ, DEVX_OBJ_QUERY), devx_query },
	{ METHOD(DEVX_OBJ, DEVX_OBJ_DESTROY), uverbs_destroy },
	{ 0 },
};

const struct uverbs_nic uverbs_nic = {
	.name = "mlx5",
	.pci_vendor = 0x15b3,
	.pci_device = 0x1023,
	.abi_version = MLX5_IB_UVERBS_ABI_VERSION,
	.node_type = IBV_NODE_CA,
	.link = link_layer,
	.open = open_context,
	.query_device = query_device,
	.alloc_pd = alloc_pd,
	.add_region = add_region,
	.remove_region = remove_region,
	.handlers = handlers,
};
