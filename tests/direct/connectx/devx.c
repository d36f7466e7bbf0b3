/* A queue pair made by DEVX and connected to itself. The command line bends one thing at a time. */
#include <sys/mman.h>

#include "tests/direct/connectx/cases.h"

#define LOG_DEPTH 3
#define DEPTH (1 << LOG_DEPTH)
#define WORDS 68
#define QPC 0xc0
#define PATH 0x180
/* In the umem. */
#define CQ_AT 4096
#define CQ_RECORD_AT 8128
#define QP_RECORD_AT 8136

static struct end end;
static struct mlx5dv_devx_uar *uar;
static struct mlx5dv_devx_umem *umem;
static struct mlx5dv_devx_obj *cq, *qp;
static uint8_t *queues;
static uint32_t cqn, qpn, uar_page, mode, in[WORDS], out[WORDS];
static uint16_t next;

static void set(unsigned at, unsigned bits, uint32_t value)
{
	in[at / 32] |= htobe32(value << (32 - bits - at % 32));
}

static uint32_t get(unsigned at, unsigned bits)
{
	return be32toh(out[at / 32]) << at % 32 >> (32 - bits);
}

static void begin(unsigned opcode)
{
	memset(in, 0, sizeof(in));
	set(0, 16, opcode);
	if (opcode > 0x500)
		set(0x48, 24, qpn);
}

static void modify(void)
{
	CHECK(mlx5dv_devx_obj_modify(qp, in, sizeof(in), out, sizeof(out)) == 0);
}

static void register_queues(void)
{
	struct mlx5dv_devx_umem_in umem_in = { .size = WINDOW,
					       .access = IBV_ACCESS_LOCAL_WRITE,
					       .pgsz_bitmap = 4096,
					       .dmabuf_fd = memfd_create("dma-buf", MFD_CLOEXEC) };

	CHECK(ftruncate(umem_in.dmabuf_fd, 2 * WINDOW) == 0);
	queues = mmap(NULL, WINDOW, PROT_READ | PROT_WRITE, MAP_SHARED, umem_in.dmabuf_fd, WINDOW);
	CHECK(queues != MAP_FAILED);
	umem_in.addr = with("dma-buf") ? (void *)WINDOW : queues;
	umem_in.comp_mask = with("dma-buf") ? MLX5DV_UMEM_MASK_DMABUF : 0;
	umem = mlx5dv_devx_umem_reg_ex(end.context, &umem_in);
	CHECK(umem);
	memset(queues + CQ_AT, 0xff, DEPTH * sizeof(struct mlx5_cqe64));
}

static void create_cq(void)
{
	uint32_t eqn;

	CHECK(mlx5dv_devx_query_eqn(end.context, 0, &eqn) == 0);
	begin(0x400);
	set(0x80 + 0xb, 1, with("collapsed"));
	set(0x80 + 0xe, 1, with("collapsed") || with("oi"));
	set(0x80 + 0x20, 32, umem->umem_id);
	set(0x80 + 0x63, 5, LOG_DEPTH);
	set(0x80 + 0x68, 24, uar->page_id);
	set(0x80 + 0xb8, 8, with("no-eqn") ? 0 : eqn);
	set(0x80 + 0x1e0, 32, CQ_RECORD_AT);
	set(0x2a0, 32, with("outside") ? WINDOW - 64 : CQ_AT);
	set(0x2c0, 32, umem->umem_id);
	cq = mlx5dv_devx_obj_create(end.context, in, sizeof(in), out, sizeof(out));
	CHECK(cq);
	cqn = get(0x48, 24);
}

static void create_qp(void)
{
	struct mlx5dv_pd pd;

	CHECK(mlx5dv_init_obj(&(struct mlx5dv_obj){ .pd = { end.pd, &pd } }, MLX5DV_OBJ_PD) == 0);
	uar_page = mode == 2 && !with("outer-uar") ? connectx_uar_new(NULL) : uar->page_id;
	if (with("foreign-uar"))
		uar_page = mlx5dv_devx_alloc_uar(end_open(0).context, 0)->page_id;
	begin(0x500);
	set(QPC + 0x13, 2, 3);
	set(QPC + 0x28, 24, pd.pdn + with("no-pd"));
	set(QPC + 0x51, 4, LOG_DEPTH);
	set(QPC + 0x5b, 1, with("rlky"));
	set(QPC + 0x68, 24, uar_page);
	set(QPC + 0x80, 2, mode);
	set(QPC + 0x3e8, 24, cqn);
	set(QPC + 0x565, 3, 3);
	if (mode == 0 || with("needless-record")) {
		set(QPC + 0x520, 32, QP_RECORD_AT);
		set(QPC + 0x720, 32, umem->umem_id);
	}
	set(0x840, 32, umem->umem_id);
	qp = mlx5dv_devx_obj_create(end.context, in, sizeof(in), out, sizeof(out));
	CHECK(qp);
	qpn = get(0x48, 24);
}

static void connect_qp(void)
{
	struct ibv_ah *handle = ibv_create_ah(end.pd, &end.address);
	struct mlx5dv_ah ah;

	CHECK(handle);
	CHECK(mlx5dv_init_obj(&(struct mlx5dv_obj){ .ah = { handle, &ah } }, MLX5DV_OBJ_AH) == 0);
	begin(0x502);
	set(PATH + 0x128, 8, 1);
	set(QPC + 0x48c, 4, 1);
	set(QPC + 0x490, 3, 7);
	if (!with("skip-init"))
		modify();

	begin(0x503);
	set(QPC + 0x40, 3, IBV_MTU_1024);
	set(QPC + 0x43, 5, with("short-messages") ? 2 : 30);
	set(QPC + 0xa8, 24, qpn);
	set(PATH + 0x30, 16, end.address.dlid);
	set(PATH + 0x48, 8, end.address.grh.sgid_index);
	set(PATH + 0x58, 8, ah.av->hop_limit);
	set(PATH + 0x110, 16, with("no-port") ? 0 : be16toh(ah.av->rlid));
	memcpy((char *)in + (PATH + 0x80) / 8, ah.av->rgid, sizeof(ah.av->rgid));
	if (!with("no-mac"))
		memcpy((char *)in + (PATH + 0x130) / 8, ah.av->rmac, sizeof(ah.av->rmac));
	modify();
	CHECK(ibv_destroy_ah(handle) == 0);

	begin(0x504);
	set(PATH + 0x40, 5, 1);
	if (!with("unready"))
		modify();
}

/* The requests take turns: a NOP, a DUMP, and a write of the first word over the second. */
static uint8_t write_request(bool is_signalled)
{
	static const uint8_t opcodes[] = { MLX5_OPCODE_NOP, 0x23, MLX5_OPCODE_RDMA_WRITE };
	struct mlx5_wqe_ctrl_seg *control = (void *)(queues + (size_t)(next % DEPTH) * 64);
	struct mlx5_wqe_raddr_seg *remote = (void *)(control + 1);
	unsigned turn = next % 3;

	mlx5dv_set_ctrl_seg(control, next + with("index"), with("opcode") ? 0x77 : opcodes[turn],
			    with("opmod"), qpn + with("number"),
			    is_signalled ? MLX5_WQE_CTRL_CQ_UPDATE : 0,
			    with("empty") ? 0 : turn + 1, 0, 0);
	*remote = (struct mlx5_wqe_raddr_seg){ htobe64((uintptr_t)end.bytes + 8),
					       htobe32(end.mr->rkey), with("reserved") };
	if (turn)
		mlx5dv_set_data_seg((void *)(control + turn), 8, end.mr->lkey,
				    (uintptr_t)end.bytes);
	next++;
	return opcodes[turn];
}

static void write_record(void)
{
	uint32_t value = with("backwards") ? UINT16_MAX : next + (with("wide") << 16);

	*(volatile uint32_t *)(queues + QP_RECORD_AT + 4) = htobe32(value);
}

static void ring(void)
{
	const struct mlx5dv_devx_uar *page =
		with("other-page") ? mlx5dv_devx_alloc_uar(end.context, MLX5DV_UAR_ALLOC_TYPE_NC)
				   : uar;
	bool is_low = (mode == 1) != with("other-register");

	if (mode == 2 || with("from-inside"))
		connectx_ring(uar_page, qpn, next);
	else
		*(volatile uint64_t *)((char *)page->base_addr + (is_low ? 0x600 : 0x800)) =
			htobe64((uint64_t)next << 40 | (qpn + with("other-qp") * 100) << 8);
}

/* Posts three requests, of which the last asks for a completion. False if that is an error. */
static bool run_round(unsigned round)
{
	size_t slot = with("collapsed") ? 0 : round % DEPTH;
	struct mlx5_cqe64 *entry = (struct mlx5_cqe64 *)(queues + CQ_AT) + slot;
	uint64_t *words = (uint64_t *)end.bytes;
	uint8_t opcode = 0;

	words[0] = round + 1;
	for (unsigned i = 0; i < 3; i++)
		opcode = write_request(i == 2 && !with("silent"));
	if (with("late-record")) {
		ring();
		do
			CHECK(connectx_step() == 0);
		while (with("never") && usleep(10000) == 0);
		write_record();
	} else {
		write_record();
		CHECK(connectx_step() == 0);
		ring();
	}
	CHECK(connectx_step() == 3);
	if (with("silent"))
		return true;
	if (mlx5dv_get_cqe_opcode(entry) == MLX5_CQE_REQ_ERR) {
		printf("syndrome %#x at %u\n", ((struct mlx5_err_cqe *)entry)->syndrome,
		       be16toh(entry->wqe_counter));
		return false;
	}
	CHECK(mlx5dv_get_cqe_opcode(entry) == MLX5_CQE_REQ && words[1] == round + 1);
	CHECK(mlx5dv_get_cqe_owner(entry) == round / DEPTH % 2);
	CHECK(be16toh(entry->wqe_counter) == next - 1);
	CHECK(be32toh(entry->sop_drop_qpn) == ((uint32_t)opcode << 24 | qpn));
	if (!with("collapsed") && !with("oi") && !with("hoard"))
		*(volatile uint32_t *)(queues + CQ_RECORD_AT) = htobe32(round + 1);
	return true;
}

static void print_capabilities(void)
{
	begin(0x100);
	set(0x30, 16, 0x41);
	if (mlx5dv_devx_general_cmd(end.context, in, 16, out, sizeof(out)) == 0)
		printf("int %u ext %u\n", get(0x80 + 0x2e0, 1), get(0x80 + 0x2e1, 1));
}

void devx_traffic(void)
{
	bool is_well = true;

	connectx_pause(true);
	mode = with("mode-2") ? 2 : with("mode-1");
	end = end_open(1);
	uar = mlx5dv_devx_alloc_uar(end.context, MLX5DV_UAR_ALLOC_TYPE_BF);
	CHECK(uar);
	if (with("capabilities"))
		print_capabilities();
	register_queues();
	create_cq();
	create_qp();
	connect_qp();
	if (with("revoked")) {
		begin(0x507);
		modify();
	}
	for (unsigned round = 0; is_well && round < 3 * DEPTH; round++)
		is_well = run_round(round);

	begin(0x50b);
	CHECK(mlx5dv_devx_obj_query(qp, in, 16, out, sizeof(out)) == 0);
	CHECK(get(QPC, 4) == (is_well ? 3 : 6) && get(QPC + 0x5a0, 16) == next);
	if (with("early-umem"))
		mlx5dv_devx_umem_dereg(umem);
	CHECK(mlx5dv_devx_obj_destroy(qp) == 0 && mlx5dv_devx_obj_destroy(cq) == 0);
	next++;
	ring();
	CHECK(connectx_step() == 0);
	CHECK(mlx5dv_devx_umem_dereg(umem) == 0);
	mlx5dv_devx_free_uar(uar);
	end_close(&end);
}
