/* The engine alone: many queue pairs add to one word, on as many threads as it is given. */
#include <sched.h>

#include "tests/direct/connectx/cases.h"

#define PAIRS 128
#define LOG_DEPTH 9
#define DEPTH (1 << LOG_DEPTH)
#define PD 5
#define ADDRESS UINT64_C(0xabc000000000)

struct pair {
	struct {
		struct mlx5_wqe_ctrl_seg control;
		struct mlx5_wqe_raddr_seg remote;
		struct mlx5_wqe_atomic_seg atomic;
		struct mlx5_wqe_data_seg data;
	} ring[DEPTH];
	uint64_t page[512];
	struct mlx5_cqe64 entry;
	uint32_t uar, cq, qp;
};

static void post_lap(struct pair *pair, size_t index, uint32_t key, unsigned lap)
{
	for (unsigned i = 0; i < DEPTH; i++) {
		mlx5dv_set_ctrl_seg(&pair->ring[i].control, (uint16_t)(lap * DEPTH + i),
				    MLX5_OPCODE_ATOMIC_FA, 0, pair->qp,
				    i == DEPTH - 1 ? MLX5_WQE_CTRL_CQ_UPDATE : 0, 4, 0, 0);
		pair->ring[i].remote =
			(struct mlx5_wqe_raddr_seg){ htobe64(ADDRESS), htobe32(key), 0 };
		pair->ring[i].atomic.swap_add = htobe64(3);
		mlx5dv_set_data_seg(&pair->ring[i].data, 8, key, ADDRESS + 64 * (index + 1));
	}
	__atomic_store_n(&pair->page[CONNECTX_REGISTER_WITHOUT_RECORD / 8],
			 htobe64((uint64_t)(uint16_t)((lap + 1) * DEPTH) << 40 | pair->qp << 8),
			 __ATOMIC_RELEASE);
}

static void await_lap(const struct pair *pair, unsigned lap)
{
	while (be16toh(__atomic_load_n(&pair->entry.wqe_counter, __ATOMIC_ACQUIRE)) !=
	       (uint16_t)((lap + 1) * DEPTH - 1))
		sched_yield();
}

void engine_crowd(void)
{
	unsigned laps = with("long") ? 1526 : 8; /* 10^8 adds, or half a million */
	struct pair *pairs = pages(PAIRS * sizeof(*pairs));
	uint64_t *words = pages(2 * WINDOW);
	uint32_t key = connectx_key_new(PD, words, ADDRESS, 2 * WINDOW, CONNECTX_ANY_ACCESS);

	for (struct pair *p = pairs; p < pairs + PAIRS; p++) {
		p->uar = connectx_uar_new(p->page);
		p->cq = connectx_cq_new(&(struct connectx_cq_config){
			.entries = &p->entry, .is_collapsed = true, .ignores_overrun = true });
		p->qp = connectx_qp_new(
			&(struct connectx_qp_config){ .ring = p->ring,
						      .log_size = LOG_DEPTH,
						      .doorbell = CONNECTX_NO_RECORD,
						      .pd = PD,
						      .cq = p->cq,
						      .uar = p->uar });
	}
	for (size_t i = 0; i < PAIRS; i += 2)
		connectx_connect(pairs[i].qp, pairs[i + 1].qp);
	for (unsigned lap = 0; lap < laps; lap++) {
		for (size_t i = 0; i < PAIRS; i++)
			post_lap(&pairs[i], i, key, lap);
		for (size_t i = 0; i < PAIRS; i++)
			await_lap(&pairs[i], lap);
	}
	CHECK(words[0] == UINT64_C(3) * PAIRS * DEPTH * laps);
	for (const struct pair *p = pairs; p < pairs + PAIRS; p++) {
		CHECK(connectx_executed(p->qp) == (uint64_t)DEPTH * laps);
		connectx_free(p->qp);
		connectx_free(p->cq);
		connectx_free(p->uar);
	}
	connectx_free(key);
}
