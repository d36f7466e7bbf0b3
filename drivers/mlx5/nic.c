#include "drivers/mlx5/nic.h"

#include <linux/capability.h>
#include <sys/syscall.h>

#include "dataplane/rma/mlx5.h"
#include "drivers/mlx5/prm.h"

#define UAR_NOT_COMBINED (1U << 31) /* MLX5DV_UAR_ALLOC_TYPE_NC_DEDICATED, from rdma-core 45 */
#define RING_PAGE 4096 /* with larger ones, a ring could not start at every multiple of this */
#define FIRST_REGISTER 0x800
#define REGISTER_WITHOUT_RECORD 0x600
#define MOST_PAGES 256 /* a device has a few thousand, for all its users */
#define LEAST_ROCE_SOURCE_PORT 0xc000

/*
 * The kernel gives a DEVX context what its opener's capabilities allow, such as sending raw frames
 * or reaching the device's own memory. Capabilities belong to a thread, so others keep theirs.
 */
static struct ibv_context *open_without_privilege(struct ibv_device *device)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct held[2], lowered[2];
	struct mlx5dv_context_attr wishes = { .flags = MLX5DV_CONTEXT_FLAGS_DEVX };
	struct ibv_context *context;
	bool has_any;
	int code;

	if (syscall(SYS_capget, &header, held) < 0)
		return NULL;
	has_any = held[0].effective || held[1].effective;
	memcpy(lowered, held, sizeof(held));
	lowered[0].effective = lowered[1].effective = 0;
	if (has_any && syscall(SYS_capset, &header, lowered) < 0)
		return NULL;
	context = mlx5dv_open_device(device, &wishes);
	code = errno;
	/* They are still permitted, so this cannot fail. */
	if (has_any)
		syscall(SYS_capset, &header, held);
	errno = code;
	return context;
}

static const struct verbs_family connectx = {
	.name = "ConnectX",
	.how = " with DEVX",
	.includes = mlx5dv_is_supported,
	.open = open_without_privilege,
};

int mlx5_refused(const struct mlx5_nic *nic, const char *what, int code, const uint8_t *answer,
		 struct error *error)
{
	if (prm_get(answer, OUT_STATUS))
		return fail(error, EIO, "%s refuses to %s: status %#x, syndrome %#x",
			    verbs_port_name(&nic->port), what, prm_get(answer, OUT_STATUS),
			    prm_get(answer, OUT_SYNDROME));
	errno = code;
	return fail_errno(error, "%s cannot %s", verbs_port_name(&nic->port), what);
}

static int query(const struct mlx5_nic *nic, enum prm_caps which, uint8_t *out, struct error *error)
{
	uint8_t in[PRM_SHORT_BYTES] = { 0 };
	int code;

	memset(out, 0, PRM_CAPS_BYTES);
	prm_set(in, IN_OPCODE, PRM_QUERY_HCA_CAP);
	prm_set(in, IN_OP_MOD, which);
	code = mlx5dv_devx_general_cmd(nic->port.context, in, sizeof(in), out, PRM_CAPS_BYTES);
	return code ? mlx5_refused(nic, "tell its capabilities", code, out, error) : 0;
}

static int lacks(const struct mlx5_nic *nic, const char *what, struct error *error)
{
	return fail(error, EOPNOTSUPP, "%s lacks %s; use driver = verbs",
		    verbs_port_name(&nic->port), what);
}

static int read_caps(struct mlx5_nic *nic, struct error *error)
{
	struct mlx5_caps *caps = &nic->caps;
	uint8_t out[PRM_CAPS_BYTES];

	if (query(nic, PRM_GENERAL_CAPS, out, error) < 0)
		return error_result(error);
	/* The kernel reports atomics only if the device keeps words in the host's byte order. */
	if (!prm_get(out, CAP_ATOMIC) || nic->port.limits.atomic_cap == IBV_ATOMIC_NONE)
		return lacks(nic, "atomic operations", error);
	if (!prm_get(out, CAP_CQ_OI))
		return lacks(nic, "completion queues that ignore overruns", error);
	*caps = (struct mlx5_caps){
		.has_mode[MLX5_DBR_VALID] = true,
		.entry_bits = (uint8_t)prm_get(out, CAP_LOG_MAX_QP_SZ),
		.completion_bits = (uint8_t)prm_get(out, CAP_LOG_MAX_CQ_SZ),
		.message_bits = (uint8_t)MIN(prm_get(out, CAP_LOG_MAX_MSG), 30),
		.sent_read_bits = (uint8_t)MIN(prm_get(out, CAP_LOG_MAX_RA_REQ_QP), 7),
		.served_read_bits = (uint8_t)MIN(prm_get(out, CAP_LOG_MAX_RA_RES_QP), 7),
		.has_clock_formats = prm_get(out, CAP_SQ_TS_FORMAT),
	};
	if (MIN(caps->entry_bits, caps->completion_bits) < GPUDX_MLX5_MIN_ENTRY_BITS ||
	    caps->message_bits < MLX5_LEAST_MESSAGE_BITS)
		return lacks(nic, "queues of 128 entries, or messages of 16 MiB", error);
	if (prm_get(out, CAP_HCA_CAP_2)) {
		if (query(nic, PRM_GENERAL_CAPS_2, out, error) < 0)
			return error_result(error);
		caps->has_mode[MLX5_NO_DBR_EXT] = prm_get(out, CAP2_SEND_DBR_MODE_NO_DBR_EXT);
		caps->has_mode[MLX5_NO_DBR_INT] = prm_get(out, CAP2_SEND_DBR_MODE_NO_DBR_INT);
	}
	if (!verbs_port_is_roce(&nic->port))
		return 0;
	if (query(nic, PRM_ROCE_CAPS, out, error) < 0)
		return error_result(error);
	caps->has_clock_formats = prm_get(out, ROCE_CAP_QP_TS_FORMAT);
	caps->least_udp_port = (uint16_t)MAX(prm_get(out, ROCE_CAP_R_ROCE_MIN_SRC_UDP_PORT),
					     LEAST_ROCE_SOURCE_PORT);
	return 0;
}

/* rdma-core hands out a page's registers one by one. We keep them all, and use the first. */
static struct mlx5_page *new_page(struct mlx5_nic *nic, uint32_t type)
{
	for (;;) {
		struct mlx5_page *page = calloc(1, sizeof(*page));

		if (!page)
			return NULL;
		page->uar = mlx5dv_devx_alloc_uar(nic->port.context, type);
		if (!page->uar) {
			free(page);
			return NULL;
		}
		page->next = nic->pages;
		nic->pages = page;
		if (page->uar->reg_addr == (char *)page->uar->base_addr + FIRST_REGISTER) {
			nic->page_count++;
			return page;
		}
	}
}

/* Linux refuses the second type where writes are not combined, as in many virtual machines. */
static struct mlx5_page *new_own_page(struct mlx5_nic *nic)
{
	struct mlx5_page *page = new_page(nic, UAR_NOT_COMBINED);

	return page ? page : new_page(nic, MLX5DV_UAR_ALLOC_TYPE_BF);
}

struct mlx5_page *mlx5_page_take(struct mlx5_nic *nic)
{
	struct mlx5_page *page = nic->free_pages;

	if (page)
		nic->free_pages = page->next_free;
	else if (nic->page_count < MOST_PAGES)
		page = new_own_page(nic);
	return page ? page : nic->common_page;
}

void mlx5_page_give_back(struct mlx5_nic *nic, struct mlx5_page *page)
{
	if (!page || page == nic->common_page)
		return;
	page->next_free = nic->free_pages;
	nic->free_pages = page;
}

void *mlx5_page_register(const struct mlx5_page *page, enum mlx5_dbr_mode mode)
{
	return (char *)page->uar->base_addr +
	       (mode == MLX5_NO_DBR_EXT ? REGISTER_WITHOUT_RECORD : FIRST_REGISTER);
}

int mlx5_nic_open(const struct device *device, struct mlx5_nic *nic, struct error *error)
{
	struct mlx5dv_pd pd = { 0 };
	struct mlx5dv_obj object = { .pd.out = &pd };

	if (verbs_port_open_among(&connectx, device, &nic->port, error) < 0 ||
	    read_caps(nic, error) < 0)
		return error_result(error);
	nic->port.limits.max_mw = 0; /* we bind no windows, so no key needs that right */
	object.pd.in = nic->port.pd;
	errno = mlx5dv_init_obj(&object, MLX5DV_OBJ_PD);
	if (errno == 0)
		errno = mlx5dv_devx_query_eqn(nic->port.context, 0, &nic->event_queue);
	if (errno)
		return fail_errno(error, "%s does not name its objects",
				  verbs_port_name(&nic->port));
	nic->pd_number = pd.pdn;
	/* From Linux 5.7 on, every context comes with one. */
	nic->common_page = new_page(nic, MLX5DV_UAR_ALLOC_TYPE_NC);
	if (!nic->common_page)
		nic->common_page = new_own_page(nic);
	if (!nic->common_page)
		return fail_errno(error, "%s gives no doorbell page", verbs_port_name(&nic->port));
	return 0;
}

void mlx5_nic_close(struct mlx5_nic *nic)
{
	while (nic->pages) {
		struct mlx5_page *page = nic->pages;

		nic->pages = page->next;
		mlx5dv_devx_free_uar(page->uar);
		free(page);
	}
	verbs_port_close(&nic->port);
}

static struct mlx5dv_devx_umem *register_dma_buf(const struct mlx5_nic *nic,
						 const struct memory *memory, struct error *why)
{
	autoclose int fd = memory_dma_buf(memory, memory->size, why);
	struct mlx5dv_devx_umem_in in = {
		.size = memory->size,
		.access = IBV_ACCESS_LOCAL_WRITE,
		.pgsz_bitmap = RING_PAGE,
		.comp_mask = MLX5DV_UMEM_MASK_DMABUF,
		.dmabuf_fd = fd,
	};
	struct mlx5dv_devx_umem *umem;

	if (fd < 0)
		return NULL;
	umem = mlx5dv_devx_umem_reg_ex(nic->port.context, &in);
	if (!umem)
		error_set_errno(why, "%s takes no dma-buf", verbs_port_name(&nic->port));
	return umem;
}

/* An old kernel lets nobody choose the size of pages. */
static struct mlx5dv_devx_umem *register_address(const struct mlx5_nic *nic,
						 const struct memory *memory)
{
	struct mlx5dv_devx_umem_in in = {
		.addr = memory->host ? memory->host : (char *)memory->gpu,
		.size = memory->size,
		.access = IBV_ACCESS_LOCAL_WRITE,
		.pgsz_bitmap = RING_PAGE,
	};
	struct mlx5dv_devx_umem *umem = mlx5dv_devx_umem_reg_ex(nic->port.context, &in);

	return umem ? umem : mlx5dv_devx_umem_reg(nic->port.context, in.addr, in.size, in.access);
}

int mlx5_umem_register(const struct mlx5_nic *nic, const struct memory *memory,
		       struct mlx5dv_devx_umem **ret, struct error *error)
{
	struct mlx5dv_devx_umem *umem = memory->host ? NULL : register_dma_buf(nic, memory, error);

	if (!umem)
		umem = register_address(nic, memory);
	if (!umem && memory->host)
		return fail_errno(error, "%s cannot pin %ju bytes for its rings",
				  verbs_port_name(&nic->port), (uintmax_t)memory->size);
	if (!umem)
		return error_result(error);
	*ret = umem;
	return 0;
}
