#include "tests/direct/efa_model/rig.h"

#include <dlfcn.h>
#include <string.h>
#include <sys/mman.h>

#define EXTERNAL_BYTES (64 * KiB)

static void *newer(const char *name)
{
	return dlvsym(RTLD_DEFAULT, name, "EFA_1.4");
}

bool is_new_libefa(void)
{
	return newer("efadv_query_qp_wqs") != NULL;
}

struct ring_attributes end_send_ring(const struct end *end)
{
	int (*query)(struct ibv_qp *, void *, void *, uint32_t);
	struct ring_attributes sends = { 0 }, receives = { 0 };

	*(void **)&query = newer("efadv_query_qp_wqs");
	assert_int_equal(query(end->qp, &sends, &receives, sizeof(sends)), 0);
	return sends;
}

struct ring_attributes end_completion_ring(const struct end *end)
{
	int (*query)(struct ibv_cq *, void *, uint32_t);
	struct ring_attributes ring = { 0 };

	*(void **)&query = newer("efadv_query_cq");
	assert_int_equal(query(end->cq, &ring, offsetof(struct ring_attributes, max_batch)), 0);
	return ring;
}

/* A memfd stands for the dma-buf. */
static struct ibv_cq *make_external_cq(struct end *end, uint32_t depth)
{
	struct ibv_cq_init_attr_ex common = { .cqe = depth };
	autoclose int fd = memfd_create("cq", MFD_CLOEXEC);
	struct {
		uint64_t mask, completion_flags, flags;
		uint8_t *bytes;
		uint64_t size, offset;
		int32_t fd, reserved;
	} own = { .flags = 1, .size = EXTERNAL_BYTES, .offset = 8192, .fd = fd };

	assert_int_equal(ftruncate(fd, (off_t)(own.offset + own.size)), 0);
	own.bytes = end->external = mmap(NULL, own.size, PROT_READ, MAP_SHARED, fd, 8192);
	return ibv_cq_ex_to_cq(efadv_create_cq(end->context, &common, (void *)&own, sizeof(own)));
}

static void make_qp(struct end *end, struct end_options options)
{
	struct ibv_qp_init_attr_ex common = {
		.send_cq = end->cq,
		.recv_cq = end->receive_cq,
		.cap = { options.depth, options.depth, 2, 1, options.max_inline },
		.qp_type = IBV_QPT_DRIVER,
		.sq_sig_all = 1,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = end->pd,
		.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM |
				  IBV_QP_EX_WITH_RDMA_READ,
	};
	struct {
		uint64_t mask;
		uint32_t type;
		uint16_t flags, reserved;
	} own = { .flags = options.flags };
	const int masks[] = { IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY, 0, IBV_QP_SQ_PSN };

	if (is_new_libefa())
		common.send_ops_flags |=
			IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
	end->qp = efadv_create_qp_ex(end->context, &common, (void *)&own, sizeof(own));
	assert_non_null(end->qp);
	end->post = ibv_qp_to_qp_ex(end->qp);
	for (unsigned i = 0; i < ARRAY_SIZE(masks); i++) {
		struct ibv_qp_attr next = { .qp_state = IBV_QPS_INIT + i,
					    .qkey = end->key,
					    .port_num = 1 };

		assert_int_equal(ibv_modify_qp(end->qp, &next, IBV_QP_STATE | masks[i]), 0);
	}
}

static void end_open(struct end *end, struct ibv_device *device, struct end_options options)
{
	end->context = ibv_open_device(device);
	assert_non_null(end->context);
	end->pd = ibv_alloc_pd(end->context);
	assert_non_null(end->pd);
	if (options.has_channel)
		end->channel = ibv_create_comp_channel(end->context);
	end->cq = options.has_external_cq
			  ? make_external_cq(end, options.depth)
			  : ibv_create_cq(end->context, (int)options.depth, NULL, NULL, 0);
	end->receive_cq = ibv_create_cq(end->context, (int)options.depth, end, end->channel, 0);
	assert_non_null(end->cq);
	assert_non_null(end->receive_cq);
	end->bytes = calloc(1, RIG_BYTES);
	end->mr = ibv_reg_mr(end->pd, end->bytes, RIG_BYTES,
			     IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ |
				     IBV_ACCESS_REMOTE_WRITE);
	assert_non_null(end->mr);
	make_qp(end, options);
}

struct ibv_ah *end_address(const struct end *end, const union ibv_gid *gid)
{
	struct ibv_ah_attr where = { .grh.dgid = *gid, .is_global = 1, .port_num = 1 };
	struct ibv_ah *ah = ibv_create_ah(end->pd, &where);

	assert_non_null(ah);
	return ah;
}

static void introduce(struct end *end, const struct end *other)
{
	union ibv_gid gid;

	assert_int_equal(ibv_query_gid(other->context, 1, 0, &gid), 0);
	end->ah = end_address(end, &gid);
}

void rig_open(struct rig *rig, const char *traits, struct end_options options)
{
	struct ibv_device **devices;
	char words[256];
	int count;

	snprintf(words, sizeof(words), "threads=0 %s", traits);
	setenv("GPUDX_EFA_MODEL", words, 1);
	devices = ibv_get_device_list(&count);
	assert_non_null(devices);
	assert_int_equal(count, 2);
	options.depth = options.depth ? options.depth : 64;
	*rig = (struct rig){ .near.key = 0x61626364, .far.key = 0x71727374 };
	end_open(&rig->near, devices[0], options);
	end_open(&rig->far, devices[1], options);
	ibv_free_device_list(devices);
	introduce(&rig->near, &rig->far);
	introduce(&rig->far, &rig->near);
}

static void end_close(struct end *end)
{
	if (end->qp)
		assert_int_equal(ibv_destroy_qp(end->qp), 0);
	if (end->ah)
		assert_int_equal(ibv_destroy_ah(end->ah), 0);
	assert_int_equal(ibv_dereg_mr(end->mr), 0);
	assert_int_equal(ibv_destroy_cq(end->cq), 0);
	assert_int_equal(ibv_destroy_cq(end->receive_cq), 0);
	if (end->channel)
		assert_int_equal(ibv_destroy_comp_channel(end->channel), 0);
	assert_int_equal(ibv_dealloc_pd(end->pd), 0);
	assert_int_equal(ibv_close_device(end->context), 0);
	if (end->external)
		munmap(end->external, EXTERNAL_BYTES);
	free(end->bytes);
}

void rig_close(struct rig *rig)
{
	end_close(&rig->near);
	end_close(&rig->far);
}

void end_receive(const struct end *end, uint64_t id, size_t offset, uint32_t size)
{
	struct ibv_sge buffer = { (uintptr_t)end->bytes + offset, size, end->mr->lkey };
	struct ibv_recv_wr request = { .wr_id = id, .sg_list = &buffer, .num_sge = 1 }, *bad;

	assert_int_equal(ibv_post_recv(end->qp, &request, &bad), 0);
}

void settle(void)
{
	for (unsigned i = 0; i < 1000 && efa_model_step(efa_model_of_devices());)
		i++;
}

struct ibv_wc next_completion(struct ibv_cq *cq)
{
	struct ibv_wc completion;

	assert_int_equal(ibv_poll_cq(cq, 1, &completion), 1);
	return completion;
}
