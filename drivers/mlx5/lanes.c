/*
 * Raw queues. A connection needs a queue pair at each end, and addresses are swapped only once, so
 * a queue whose kernels do not post still offers lanes: they serve the peer's.
 */
#include "drivers/mlx5/queue.h"

#define GPU_PAGE (2 * MiB) /* a peer's lanes take one */
#define RECORD_BYTES 64

/* Their memory has a page of records, and then each lane's send and completion rings. */
static uint64_t ring_offset(uint32_t index, uint8_t entry_bits)
{
	return NIC_PAGE + ((uint64_t)index * GPUDX_MLX5_ENTRY_BYTES << entry_bits);
}

static uint8_t choose_entry_bits(const struct mlx5_caps *caps, uint32_t count)
{
	uint8_t bits = MIN(LANE_ENTRY_BITS, MIN(caps->entry_bits, caps->completion_bits));

	while (ring_offset(2 * count, bits) > GPU_PAGE)
		bits--;
	return bits;
}

static int take_memory(struct mlx5_queue *m, struct lanes *lanes, uint64_t size, bool on_gpu,
		       struct error *error)
{
	struct memory *memory;

	if (m->q->allocator->allocate(m->q, size, on_gpu, &memory, error) < 0)
		return error_result(error);
	if ((on_gpu && check_gpu_memory(memory, error) < 0) ||
	    mlx5_umem_register(&m->nic, memory, &lanes->umem, error) < 0) {
		m->q->allocator->free(m->q, memory);
		return error_result(error);
	}
	lanes->memory = memory;
	lanes->areas[0] = (struct raw_area){ .kind = on_gpu ? RAW_AREA_GPU : RAW_AREA_HOST,
					     .memory = memory,
					     .fd = -1,
					     .size = memory->size };
	return 0;
}

/* Once the GPU's memory has been refused, it is not tried again. */
static int find_memory(struct mlx5_queue *m, struct lanes *lanes, uint64_t size,
		       struct error *error)
{
	struct error why;

	if (!m->has_host_lanes) {
		if (take_memory(m, lanes, size, true, &why) == 0)
			return 0;
		m->has_host_lanes = true;
		queue_explain(m->q, "raw queues are in host memory", why.message);
	}
	return take_memory(m, lanes, size, false, error);
}

/* A kernel rings sooner without a record. A device limits such queues, so its refusal decides. */
static int create_sender(struct mlx5_nic *nic, const struct mlx5_cq_options *cq,
			 struct mlx5_qp_options *qp, struct sender *s, struct error *error)
{
	qp->send_dbr_mode = MLX5_NO_DBR_EXT;
	if (nic->caps.has_mode[MLX5_NO_DBR_EXT] && sender_create(nic, cq, qp, s, error) == 0)
		return 0;
	qp->send_dbr_mode = MLX5_DBR_VALID;
	return sender_create(nic, cq, qp, s, error);
}

static int create_posting(struct mlx5_queue *m, struct lanes *lanes, uint32_t i, uint8_t bits,
			  struct error *error)
{
	uint32_t umem = lanes->umem->umem_id;
	struct mlx5_qp_options qp = { .ring = { umem, ring_offset(2 * i, bits) },
				      .record = { umem, UINT64_C(2) * i * RECORD_BYTES },
				      .entry_bits = bits };
	struct mlx5_cq_options cq = { .entries = { umem, ring_offset(2 * i + 1, bits) },
				      .record = { umem, qp.record.offset + RECORD_BYTES },
				      .entry_bits = bits };
	struct sender *s = &lanes->senders[i];
	const struct mlx5dv_devx_uar *uar;

	if (create_sender(&m->nic, &cq, &qp, s, error) < 0)
		return error_result(error);
	uar = s->page->uar;
	lanes->registers[i] = mlx5_page_register(s->page, qp.send_dbr_mode);
	lanes->areas[1 + i] = (struct raw_area){ .kind = RAW_AREA_REGISTERS,
						 .fd = m->nic.port.context->cmd_fd,
						 .offset = (uint64_t)uar->mmap_off,
						 .size = (uint64_t)getpagesize() };
	lanes->queues[i] = (struct raw_queue){
		.geometry = queue_geometry(m, s->qp.number, bits),
		.ring = { 1, qp.ring.offset },
		.completions = { 1, cq.entries.offset },
		.record = { qp.send_dbr_mode == MLX5_DBR_VALID, qp.record.offset },
		.doorbell = { 2 + i,
			      (uint64_t)((char *)lanes->registers[i] - (char *)uar->base_addr) },
	};
	if (lanes->memory->host)
		lanes->queues[i].geometry.flags = GPUDX_RAW_IS_REMOTE;
	return 0;
}

/* It is never rung, so it can borrow the link's rings. */
static int create_serving(struct mlx5_queue *m, struct mlx5_peer *p, uint32_t i,
			  struct error *error)
{
	struct mlx5_qp_options qp = {
		.ring = { p->umem->umem_id, offsetof(struct link_memory, ring) },
		.record = { p->umem->umem_id,
			    (uint64_t)((char *)p->memory->idle_records[i] - (char *)p->memory) },
		.entry_bits = GPUDX_MLX5_MIN_ENTRY_BITS,
		.cq = p->sender.cq.number,
	};

	return mlx5_qp_create(&m->nic, &qp, &p->lanes.senders[i].qp, error);
}

int lanes_create(struct mlx5_queue *m, struct mlx5_peer *p, struct error *error)
{
	uint32_t count = MIN(m->q->proxy.channel_count, MOST_LANES);
	uint8_t bits = choose_entry_bits(&m->nic.caps, count);
	bool posts = m->q->doorbell == DOORBELL_GPU;
	struct lanes *lanes = &p->lanes;

	if (posts && find_memory(m, lanes, ring_offset(2 * count, bits), error) < 0)
		return error_result(error);
	for (; lanes->count < count; lanes->count++)
		if ((posts ? create_posting(m, lanes, lanes->count, bits, error)
			   : create_serving(m, p, lanes->count, error)) < 0)
			return error_result(error);
	return 0;
}

void lanes_keep(struct mlx5_queue *m, struct lanes *lanes, uint32_t count)
{
	while (lanes->count > count)
		sender_destroy(&m->nic, &lanes->senders[--lanes->count]);
}

int lanes_connect(struct mlx5_queue *m, struct lanes *lanes, const struct mlx5_route *route,
		  const struct mlx5_contact *theirs, struct error *error)
{
	lanes_keep(m, lanes, lanes->memory || theirs->posts_to_lanes ? theirs->lane_count : 0);
	for (uint32_t i = 0; i < lanes->count; i++)
		if (mlx5_qp_connect(&m->nic, &lanes->senders[i].qp, route, theirs->lanes[i],
				    error) < 0)
			return error_result(error);
	return 0;
}

enum mlx5_health lanes_health(const struct lanes *lanes)
{
	enum mlx5_health worst = MLX5_IDLE;

	for (uint32_t i = 0; i < lanes->count; i++) {
		enum mlx5_health health = mlx5_qp_health(&lanes->senders[i].qp);

		/* Nothing of ours is posted to one that only serves. */
		if (health > worst && (lanes->memory || health == MLX5_BROKEN))
			worst = health;
	}
	return worst;
}

void lanes_stop(const struct lanes *lanes)
{
	for (uint32_t i = 0; i < lanes->count; i++)
		mlx5_qp_stop(&lanes->senders[i].qp);
}

void lanes_free_memory(struct mlx5_queue *m, struct lanes *lanes)
{
	if (!lanes->memory)
		return;
	mlx5dv_devx_umem_dereg(lanes->umem);
	m->q->allocator->free(m->q, lanes->memory);
}

static void describe(struct rma_queue *q, uint32_t peer, struct raw_set *ret)
{
	const struct lanes *lanes = &peer_of(q, peer)->lanes;

	*ret = (struct raw_set){ lanes->areas, lanes->queues, 1 + lanes->count, lanes->count };
}

static bool window(struct rma_queue *q, const struct rma_window *w, struct gpudx_raw_window *ret)
{
	(void)q;
	ret->address = w->address;
	ret->key = (uint32_t)w->key;
	ret->route = 0;
	ret->uses = (uint16_t)w->uses;
	return true;
}

/* Only the index is the kernel's, so it rings no other queue pair. */
static void ring(struct rma_queue *q, uint32_t peer, uint32_t index, uint64_t value)
{
	const struct lanes *lanes = &peer_of(q, peer)->lanes;

	gpudx_io_fence();
	gpudx_io_store64(lanes->registers[index],
			 gpudx_mlx5_doorbell(lanes->senders[index].qp.number,
					     gpudx_mlx5_doorbell_index(value)));
	gpudx_io_fence();
}

/* A lane in error stays so, and takes the peer's other connections with it. */
static void failed(struct rma_queue *q, uint32_t peer, uint32_t error)
{
	struct mlx5_link *link = &peer_of(q, peer)->link;
	enum rma_fault why = mlx5_link_fault(link, error);
	struct mlx5_queue *m = q->state;

	proxy_fault(&q->proxy, why, peer);
	mlx5_link_end(&m->backend, link, why);
}

const struct raw_driver lanes_driver = {
	.nic = RAW_MLX5,
	.describe = describe,
	.window = window,
	.ring = ring,
	.failed = failed,
};
