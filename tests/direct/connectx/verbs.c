/* libmlx5 writes the requests, and reads the completions. */
#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>

#include "tests/direct/connectx/cases.h"
#include "tests/models/uverbs/uverbs.h"

#define DEPTH 16

struct side {
	struct end end;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
};

static struct side side_open(unsigned device)
{
	struct side side = { .end = end_open(device) };

	side.cq = ibv_create_cq(side.end.context, with("small-cq") ? 1 : DEPTH, NULL, NULL, 0);
	CHECK(side.cq);
	side.qp = ibv_create_qp(side.end.pd,
				&(struct ibv_qp_init_attr){ .send_cq = side.cq,
							    .recv_cq = side.cq,
							    .cap = { DEPTH, 1, 2, 1, 200 },
							    .qp_type = IBV_QPT_RC });
	CHECK(side.qp);
	return side;
}

static void side_close(const struct side *side)
{
	CHECK(!side->qp || ibv_destroy_qp(side->qp) == 0);
	CHECK(ibv_destroy_cq(side->cq) == 0);
	end_close(&side->end);
}

static void connect_to(const struct side *side, const struct side *peer, bool is_responder)
{
	struct ibv_qp_attr a = {
		.qp_state = IBV_QPS_INIT,
		.port_num = 1,
		.qp_access_flags = with("closed-qp") ? 0 : CONNECTX_ANY_ACCESS,
		.path_mtu = is_responder && with("other-mtu") ? IBV_MTU_256 : IBV_MTU_1024,
		.dest_qp_num = peer->qp->qp_num + (is_responder && with("other-peer")),
		.ah_attr = peer->end.address,
		.rq_psn = 0xffff00 + with("other-psn"),
		.sq_psn = 0xffff00,
		.timeout = 8,
		.retry_cnt = 7,
	};

	a.ah_attr.dlid += with("other-lid");
	CHECK(ibv_modify_qp(side->qp, &a,
			    IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS) ==
	      0);
	if (is_responder && with("unready-peer"))
		return;
	a.qp_state = IBV_QPS_RTR;
	CHECK(ibv_modify_qp(side->qp, &a, IBV_QP_STATE | IBV_QP_AV) == EINVAL);
	CHECK(ibv_modify_qp(side->qp, &a,
			    IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				    IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
				    IBV_QP_MIN_RNR_TIMER) == 0);
	a.qp_state = IBV_QPS_RTS;
	CHECK(ibv_modify_qp(side->qp, &a,
			    IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				    IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC) == 0);
}

static void post(const struct side *side, struct ibv_send_wr request)
{
	struct ibv_send_wr *bad;

	CHECK(ibv_post_send(side->qp, &request, &bad) == 0);
}

static struct ibv_wc reap(const struct side *side)
{
	struct ibv_wc completion;
	int count;

	while ((count = ibv_poll_cq(side->cq, 1, &completion)) == 0)
		sched_yield();
	CHECK(count == 1 && completion.qp_num == side->qp->qp_num);
	return completion;
}

static struct ibv_send_wr request_of(enum ibv_wr_opcode opcode, struct ibv_sge *part,
				     uint64_t address, uint32_t key)
{
	struct ibv_send_wr request = {
		.opcode = opcode, .sg_list = part, .num_sge = 1, .send_flags = IBV_SEND_SIGNALED
	};

	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
		request.wr.atomic.remote_addr = address;
		request.wr.atomic.rkey = key;
	} else {
		request.wr.rdma.remote_addr = address;
		request.wr.rdma.rkey = key;
	}
	return request;
}

/* Posts a seeded request, and does the same to the copies. Returns what it must complete as. */
static enum ibv_wc_opcode post_random(const struct side *near, const struct side *far, unsigned id,
				      uint8_t copies[2][WINDOW], unsigned *seed)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE,
						      IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD,
						      IBV_WR_ATOMIC_CMP_AND_SWP };
	static const enum ibv_wc_opcode endings[] = { IBV_WC_RDMA_WRITE, IBV_WC_RDMA_WRITE,
						      IBV_WC_RDMA_READ, IBV_WC_FETCH_ADD,
						      IBV_WC_COMP_SWAP };
	unsigned kind = (unsigned)rand_r(seed) % 5;
	uint32_t size = kind > 2 ? 8 : (uint32_t)rand_r(seed) % (kind ? WINDOW / 2 : 201);
	size_t here = (size_t)rand_r(seed) % (WINDOW / 2) & (kind > 2 ? ~7U : ~0U);
	size_t there = (size_t)rand_r(seed) % (WINDOW / 2) & (kind > 2 ? ~7U : ~0U);
	uint32_t first = kind > 2 ? size : size / 3;
	struct ibv_sge parts[2] = {
		{ (uintptr_t)near->end.bytes + here, first, near->end.mr->lkey },
		{ (uintptr_t)near->end.bytes + here + first, size - first, near->end.mr->lkey },
	};
	struct ibv_send_wr request = request_of(
		opcodes[kind], parts, (uintptr_t)far->end.bytes + there, far->end.mr->rkey);
	uint64_t word, operand = (uint64_t)rand_r(seed) * UINT64_C(0x9e3779b97f4a7c15);

	request.wr_id = id;
	request.num_sge = kind > 2 ? 1 : 2;
	request.send_flags |= kind == 0 ? IBV_SEND_INLINE : 0;
	if (kind < 2)
		memcpy(copies[1] + there, copies[0] + here, size);
	else
		memcpy(copies[0] + here, copies[1] + there, size);
	if (kind > 2) {
		memcpy(&word, copies[1] + there, sizeof(word));
		request.wr.atomic.compare_add = kind == 3 ? operand : word + id % 2;
		request.wr.atomic.swap = operand;
		word = kind == 3 ? word + operand : id % 2 ? word : operand;
		memcpy(copies[1] + there, &word, sizeof(word));
	}
	post(near, request);
	return endings[kind];
}

void verbs_traffic(void)
{
	struct side near = side_open(0), far = side_open(1);
	static uint8_t copies[2][WINDOW];
	unsigned seed = 1;

	connect_to(&near, &far, false);
	connect_to(&far, &near, true);
	/* Enough blocks for the index to wrap. Most are run here, which spares a wait for each. */
	for (unsigned id = 0; id < 60000; id++) {
		enum ibv_wc_opcode opcode;
		struct ibv_wc completion;

		for (size_t i = 0; id % 256 == 0 && i < WINDOW; i++) {
			near.end.bytes[i] = copies[0][i] = (uint8_t)rand_r(&seed);
			far.end.bytes[i] = copies[1][i] = (uint8_t)rand_r(&seed);
		}
		if (id == 20)
			connectx_pause(true);
		opcode = post_random(&near, &far, id, copies, &seed);
		CHECK(id < 20 || connectx_step() == 1);
		completion = reap(&near);
		CHECK(completion.status == IBV_WC_SUCCESS && completion.wr_id == id &&
		      completion.opcode == opcode);
		CHECK(memcmp(near.end.bytes, copies[0], WINDOW) == 0);
		CHECK(memcmp(far.end.bytes, copies[1], WINDOW) == 0);
	}
	side_close(&near);
	side_close(&far);
}

/* Another region over the same bytes, if the command line asks for one. */
static struct ibv_mr *weaker_region(const struct end *end, const char *no_rights, const char *no_pd)
{
	struct ibv_pd *pd = with(no_pd) ? ibv_alloc_pd(end->context) : end->pd;

	return ibv_reg_mr(pd, end->bytes, WINDOW, with(no_rights) ? 0 : CONNECTX_ANY_ACCESS);
}

static void misuse(struct side *far)
{
	if (with("cut"))
		connectx_cut_link(true);
	if (with("gone")) {
		CHECK(ibv_destroy_qp(far->qp) == 0);
		far->qp = NULL;
	}
	if (with("early-cq"))
		ibv_destroy_cq(far->cq);
	if (with("early-pd"))
		ibv_dealloc_pd(far->end.pd);
	if (with("early-close"))
		ibv_close_device(far->end.context);
	if (with("early-unmap") && munmap(far->end.bytes, WINDOW) == 0)
		ibv_dereg_mr(far->end.mr);
}

/* Prints how a request ends, and then the one after it. */
void verbs_fault(void)
{
	struct side near = side_open(0), far = side_open(1);
	struct ibv_mr *local = weaker_region(&near.end, "local-rights", "local-pd");
	struct ibv_mr *remote = weaker_region(&far.end, "remote-rights", "remote-pd");
	uint32_t size = with("add") ? 8 : 512;
	struct ibv_sge part = { (uintptr_t)near.end.bytes + WINDOW - size + with("local-bounds"),
				size, local->lkey + with("local-key") };
	struct ibv_send_wr request = request_of(with("add")    ? IBV_WR_ATOMIC_FETCH_AND_ADD
						: with("read") ? IBV_WR_RDMA_READ
							       : IBV_WR_RDMA_WRITE,
						&part,
						(uintptr_t)far.end.bytes + WINDOW - size +
							with("remote-bounds") - with("misaligned"),
						remote->rkey + with("remote-key"));
	struct ibv_wc first, second;

	connect_to(&near, &far, false);
	connect_to(&far, &near, true);
	misuse(&far);
	memset(near.end.bytes, 1, WINDOW);
	post(&near, request);
	post(&near, request);
	if (with("small-cq")) {
		post(&near, request);
		connectx_step();
	}
	first = reap(&near);
	second = reap(&near);
	printf("%s; %s\n", ibv_wc_status_str(first.status), ibv_wc_status_str(second.status));
	CHECK(first.status == IBV_WC_SUCCESS ||
	      (!memchr(far.end.bytes, 1, WINDOW) && !memchr(near.end.bytes, 0, WINDOW)));
}

static void check_port(struct ibv_context *context, bool is_up)
{
	struct ibv_async_event event;
	struct ibv_port_attr port;

	uverbs_set_port(0, is_up);
	CHECK(ibv_get_async_event(context, &event) == 0 && event.element.port_num == 1);
	CHECK(event.event_type == (is_up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR));
	ibv_ack_async_event(&event);
	CHECK(ibv_query_port(context, 1, &port) == 0);
	CHECK(port.state == (is_up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN));
}

/* The kernel's side: addresses, dma-bufs, memory that no NIC reaches, and pages for a tenant. */
void verbs_host(void)
{
	struct side near = side_open(0);
	struct ibv_context *context = near.end.context;
	struct mlx5dv_devx_uar *uar = mlx5dv_devx_alloc_uar(context, MLX5DV_UAR_ALLOC_TYPE_BF);
	int fd = memfd_create("dma-buf", MFD_CLOEXEC), copy = dup(context->cmd_fd);
	struct ibv_sge part = { (uintptr_t)near.end.bytes, 5, near.end.mr->lkey };
	struct ibv_gid_entry gids[8];
	uint8_t *page = pages(4096);
	struct ibv_mr *mr;
	char text[5];

	CHECK(ibv_query_gid_table(context, gids, ARRAY_SIZE(gids), 0) == 4);
	CHECK(gids[3].gid_type == IBV_GID_TYPE_ROCE_V2 &&
	      memcmp(gids[3].gid.raw + 10, "\xff\xff\xc0\x00\x02\x01", 6) == 0);
	CHECK(ibv_query_gid_ex(context, 1, 4, gids, 0) == ENODATA);

	check_port(context, false);
	check_port(context, true);

	CHECK(mprotect(page, 4096, PROT_NONE) == 0);
	CHECK(!ibv_reg_mr(near.end.pd, page, 4096, 0) && errno == EFAULT);
	CHECK(!ibv_reg_mr(near.end.pd, near.end.bytes, 8, IBV_ACCESS_REMOTE_WRITE) &&
	      errno == EINVAL);

	CHECK(ftruncate(fd, 2 * WINDOW) == 0);
	CHECK(!ibv_reg_dmabuf_mr(near.end.pd, WINDOW, WINDOW + 1, 0, fd, 0) && errno == EINVAL);
	page = mmap(NULL, WINDOW, PROT_NONE, MAP_SHARED, fd, WINDOW);
	if (with("peermem"))
		mr = ibv_reg_mr_iova2(near.end.pd, page + 16, 100, 0x70010, CONNECTX_ANY_ACCESS);
	else
		mr = ibv_reg_dmabuf_mr(near.end.pd, WINDOW + 16, 100, 0x70010, fd,
				       CONNECTX_ANY_ACCESS);
	CHECK(mr);
	connect_to(&near, &near, false);
	memcpy(near.end.bytes, "hello", sizeof(text));
	post(&near, request_of(IBV_WR_RDMA_WRITE, &part, 0x70013, mr->rkey));
	CHECK(reap(&near).status == IBV_WC_SUCCESS);
	CHECK(pread(fd, text, sizeof(text), WINDOW + 19) == 5 && memcmp(text, "hello", 5) == 0);

	CHECK(uar);
	page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, copy, uar->mmap_off);
	CHECK(page != MAP_FAILED);
	page[0x20] = 7;
	CHECK(((volatile uint8_t *)uar->base_addr)[0x20] == 7);

	mlx5dv_devx_free_uar(uar);
	CHECK(ibv_dereg_mr(mr) == 0);
	side_close(&near);
}
