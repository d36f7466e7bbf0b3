/*
 * The tenant's context: a queue pair for each channel, which only sends, and whose rings the tenant
 * maps. It can also command this context, so the daemon reads nothing from it.
 */
#include <inttypes.h>
#include <stdio.h>

#include <gpudx/detail/efa.h>
#include <gpudx/rma.h>

#include "drivers/efa/srd.h"

#define MOST_QUEUES 32   /* further channels share them: a device has a few hundred */
#define AREAS_A_QUEUE 4  /* two rings, and their doorbells */
#define IDLE_RECEIVES 64 /* none is ever posted, but a queue pair must have room for some */
#define OWN_AREA 1       /* scratch words, and then completion queues if it is on the GPU */

struct raw_side {
	struct efa_port port;
	struct efa_qp_wish wish;
	uint32_t count;
	struct efa_qp qps[MOST_QUEUES];
	struct ibv_cq *cqs[MOST_QUEUES];

	struct memory *memory;
	struct pinned scratch;
	uint64_t scratch_bytes, cq_bytes; /* of one queue */

	struct raw_queue queues[MOST_QUEUES];
	struct raw_area areas[1 + AREAS_A_QUEUE * MOST_QUEUES];
	uint32_t area_count;
};

const struct efa_port *raw_port(const struct raw_side *raw)
{
	return &raw->port;
}

static uint64_t whole_pages(uint64_t size)
{
	return round_up(size, (uint64_t)getpagesize());
}

/* libefa gives addresses. Only the kernel's list tells which pages of the device they map. */
static int find_mapping(uintptr_t address, uint64_t *ret_offset, uint64_t *ret_size,
			struct error *error)
{
	FILE *list = fopen("/proc/self/maps", "re");
	autofree char *line = NULL;
	size_t room = 0;

	if (!list)
		return fail_errno(error, "cannot read /proc/self/maps");
	while (getline(&line, &room, list) > 0) {
		char *at;
		uint64_t start = strtoull(line, &at, 16), end = strtoull(at + 1, &at, 16);

		if (address < start || address >= end)
			continue;
		*ret_offset = strtoull(at + strlen(" rw-s "), NULL, 16) + (address - start);
		*ret_size = end - address;
		fclose(list);
		return 0;
	}
	fclose(list);
	return fail(error, EFAULT, "libefa names a ring that is not mapped");
}

/* The kernel maps a ring only whole. */
static int add_area(struct raw_side *raw, enum raw_area_kind kind, const void *start, uint64_t size,
		    struct raw_pointer *ret, struct error *error)
{
	uint64_t within = (uintptr_t)start % (uintptr_t)getpagesize(), mapped;
	struct raw_area *area = &raw->areas[raw->area_count];

	*area = (struct raw_area){ kind, .fd = raw->port.verbs.context->cmd_fd,
				   .size = whole_pages(within + size) };
	if (find_mapping((uintptr_t)start - within, &area->offset, &mapped, error) < 0)
		return error_result(error);
	if (kind == RAW_AREA_HOST && mapped > area->size)
		return fail(error, EOPNOTSUPP, "%s splits its completion queues into several rings",
			    efa_port_name(&raw->port));
	*ret = (struct raw_pointer){ ++raw->area_count, within };
	return 0;
}

/* Wide entries come only with wide ids, which the daemon's own queue pair shows. */
static int plan(struct srd_queue *s, struct raw_side *raw, struct error *error)
{
	struct efa_qp_wish *wish = &raw->wish;

	if (!(s->qp.ring.capabilities & EFA_RING_WIDE_IDS))
		s->q->descriptor_version = 1;
	if (s->q->descriptor_version > 1)
		wish->sends = efa_send_depth(&raw->port, GPUDX_EFA_MAX_SPAN, true);
	wish->has_inline_writes = wish->sends > 0;
	if (wish->has_inline_writes)
		wish->inline_bytes = sizeof(uint64_t);
	else
		wish->sends = efa_send_depth(&raw->port, GPUDX_EFA_MAX_SPAN, false);
	wish->receives = efa_receive_depth(&raw->port, IDLE_RECEIVES);
	raw->count = MIN(MIN(s->q->proxy.channel_count, MOST_QUEUES),
			 (uint32_t)MAX(raw->port.verbs.limits.max_qp / 8, 1));

	/* The device has the last word on sizes, so one pair is made only to be asked. */
	struct efa_ring completions = { 0 };
	struct efa_qp qp = { 0 };
	int r;

	wish->cq = ibv_create_cq(raw->port.verbs.context, (int)wish->sends, NULL, NULL, 0);
	if (!wish->cq)
		return fail_errno(error, "%s gives no completion queue", efa_port_name(&raw->port));
	r = efa_qp_open(&raw->port, wish, &qp, error);
	raw->port.library.query_cq(wish->cq, &completions, sizeof(completions));
	raw->cq_bytes = whole_pages((uint64_t)completions.entries * completions.entry_bytes);
	raw->scratch_bytes = sizeof(uint64_t) * GPUDX_EFA_SCRATCH_WORDS * qp.ring.entries;
	efa_qp_close(&qp);
	efa_cq_close(&raw->port, wish->cq);
	return r;
}

static uint64_t all_scratch_bytes(const struct raw_side *raw)
{
	return whole_pages(raw->count * raw->scratch_bytes);
}

static void drop_memory(struct srd_queue *s, struct raw_side *raw)
{
	verbs_unpin(&raw->scratch);
	if (raw->memory)
		s->q->allocator->free(s->q, raw->memory);
	raw->memory = NULL;
}

/* A GPU that must flush the NIC's writes would not do for completions. */
static int take_memory(struct srd_queue *s, struct raw_side *raw, bool on_gpu, struct error *error)
{
	uint64_t size = all_scratch_bytes(raw) + (on_gpu ? raw->count * raw->cq_bytes : 0);
	int r = s->q->allocator->allocate(s->q, size, on_gpu, &raw->memory, error);

	if (r == 0)
		r = verbs_pin(&raw->port.verbs, raw->memory, size, &raw->scratch, error);
	if (r == 0 && raw->scratch.needs_flush)
		r = fail(error, EOPNOTSUPP, "the GPU does not order the NIC's writes");
	if (r < 0) {
		drop_memory(s, raw);
		return r;
	}
	raw->areas[0] = (struct raw_area){ on_gpu ? RAW_AREA_GPU : RAW_AREA_HOST, raw->memory, -1,
					   0, raw->memory->size };
	raw->area_count = OWN_AREA;
	return 0;
}

/* In the GPU's memory if the device can write it there, so that polling crosses no bus. */
static int create_cq(struct raw_side *raw, uint32_t index, struct efa_ring *ret,
		     struct error *error)
{
	struct raw_queue *queue = &raw->queues[index];
	struct ibv_context *context = raw->port.verbs.context;
	struct ibv_cq_init_attr_ex shape = { .cqe = raw->wish.sends };
	struct efa_cq_shape own = { .flags = EFA_CQ_IN_DMA_BUF,
				    .size = raw->cq_bytes,
				    .offset = all_scratch_bytes(raw) + index * raw->cq_bytes,
				    .dma_buf = raw->scratch.dma_buf };
	struct ibv_cq_ex *on_gpu = NULL;
	struct ibv_cq *cq;

	if (raw->scratch.is_dma_buf && raw->port.info.capabilities & EFA_TAKES_DMA_BUF_CQ)
		on_gpu = efadv_create_cq(context, &shape, (struct efadv_cq_init_attr *)&own,
					 sizeof(own));
	cq = raw->cqs[index] = on_gpu ? ibv_cq_ex_to_cq(on_gpu)
				      : ibv_create_cq(context, (int)raw->wish.sends, NULL, NULL, 0);
	if (!cq || (errno = raw->port.library.query_cq(cq, ret, sizeof(*ret))))
		return fail_errno(error, "%s gives no completion queue", efa_port_name(&raw->port));
	if (on_gpu)
		queue->completions = (struct raw_pointer){ OWN_AREA, own.offset };
	else if (add_area(raw, RAW_AREA_HOST, ret->buffer,
			  (uint64_t)ret->entries * ret->entry_bytes, &queue->completions,
			  error) < 0)
		return error_result(error);
	return ret->doorbell ? add_area(raw, RAW_AREA_REGISTERS, ret->doorbell, sizeof(uint32_t),
					&queue->record, error)
			     : 0;
}

static bool is_ring(const struct efa_ring *ring)
{
	return ring->entries && powerof2(ring->entries) && ring->entry_bytes % 16 == 0;
}

static int create_queue(const struct srd_queue *s, struct raw_side *raw, uint32_t index,
			struct error *error)
{
	const struct efa_ring *sends = &raw->qps[index].ring;
	struct raw_queue *queue = &raw->queues[index];
	bool is_first_version = s->q->descriptor_version == 1;
	struct efa_ring completions = { 0 };

	if (create_cq(raw, index, &completions, error) < 0)
		return error_result(error);
	raw->wish.cq = raw->cqs[index];
	if (efa_qp_open(&raw->port, &raw->wish, &raw->qps[index], error) < 0)
		return error_result(error);
	if (!is_ring(sends) || !is_ring(&completions) || sends->max_batch == 0 ||
	    sends->entry_bytes != (raw->wish.has_inline_writes ? 128 : 64))
		return fail(error, EOPNOTSUPP,
			    "kernels cannot post to %s's ring of %u entries of %u bytes",
			    efa_port_name(&raw->port), sends->entries, sends->entry_bytes);

	queue->scratch = (struct raw_pointer){ OWN_AREA, index * raw->scratch_bytes };
	queue->geometry = (struct gpudx_raw_geometry){
		.scratch_address = raw->scratch.local.address + queue->scratch.offset,
		.scratch_key = raw->scratch.local.mr->lkey,
		.number = raw->qps[index].verbs->qp_num,
		.flags = GPUDX_RAW_IS_REMOTE,
		.max_size = raw->port.info.max_rdma_size,
		.max_batch = sends->max_batch,
		.entry_bytes = (uint16_t)sends->entry_bytes,
		.completion_bytes = (uint16_t)completions.entry_bytes,
		.max_inline = (uint16_t)raw->wish.inline_bytes,
		.entry_bits = (uint8_t)__builtin_ctz(sends->entries),
		.completion_bits = (uint8_t)__builtin_ctz(completions.entries),
	};
	if (!is_first_version && sends->capabilities & EFA_RING_WIDE_IDS)
		queue->geometry.flags |= GPUDX_RAW_HAS_WIDE_IDS;
	if (add_area(raw, RAW_AREA_REGISTERS, sends->buffer,
		     (uint64_t)sends->entries * sends->entry_bytes, &queue->ring, error) < 0)
		return error_result(error);
	return add_area(raw, RAW_AREA_REGISTERS, sends->doorbell, sizeof(uint32_t),
			&queue->doorbell, error);
}

int raw_side_open(struct srd_queue *s, const struct device *device, struct error *error)
{
	struct raw_side *raw = s->raw = calloc(1, sizeof(*raw));
	int r;

	if (!raw)
		return fail(error, ENOMEM, "the daemon is out of memory");
	r = efa_port_open(device, efa_port_name(&s->port), &raw->port, error);
	if (r == 0)
		r = plan(s, raw, error);
	if (r == 0 && take_memory(s, raw, true, error) < 0)
		r = take_memory(s, raw, false, error);
	for (uint32_t i = 0; r == 0 && i < raw->count; i++)
		r = create_queue(s, raw, i, error);
	if (r < 0)
		raw_side_close(s);
	return r;
}

/* The tenant's descriptor keeps the context, so each object is destroyed on its own. */
void raw_side_close(struct srd_queue *s)
{
	struct raw_side *raw = s->raw;

	if (!raw)
		return;
	for (uint32_t i = 0; i < raw->count; i++) {
		efa_qp_close(&raw->qps[i]);
		efa_cq_close(&raw->port, raw->cqs[i]);
	}
	drop_memory(s, raw);
	efa_port_close(&raw->port);
	free(raw);
	s->raw = NULL;
}

static void describe(struct rma_queue *q, uint32_t peer, struct raw_set *ret)
{
	const struct raw_side *raw = ((const struct srd_queue *)q->state)->raw;

	(void)peer;
	*ret = (struct raw_set){ raw->areas, raw->queues, raw->area_count, raw->count };
}

static bool window(struct rma_queue *q, const struct rma_window *w, struct gpudx_raw_window *ret)
{
	const struct reach *reach = reach_of(w);

	if (w->uses & USE_LOCAL) {
		if (!reach->registration.mr)
			return false;
		ret->address = reach->registration.address;
		ret->key = reach->registration.mr->lkey;
		ret->uses = USE_LOCAL;
		return true;
	}
	ret->address = w->address;
	ret->key = reach->key;
	ret->route = link_of(q->state, w->peer)->route;
	ret->uses = w->uses & (USE_GET | USE_PUT);
	return reach->is_direct;
}

/* Peers at one queue have one route. Of those, one that has ended is the likeliest. */
static const struct link *link_by_tag(const struct srd_queue *s, uint32_t tag)
{
	const struct link *found = NULL;

	for (uint32_t peer = 0; peer < s->q->peer_count; peer++) {
		const struct link *link = link_of(s, peer);

		if (link && gpudx_efa_tag(link->route) == tag && (!found || link->end))
			found = link;
	}
	return found;
}

static void failed(struct rma_queue *q, uint32_t peer, uint32_t error)
{
	enum rma_fault fault = fault_of_status(error & 0xff);
	struct srd_queue *s = q->state;
	const struct link *link;

	(void)peer;
	s->backend.progress(&s->backend); /* for a goodbye */
	link = link_by_tag(s, error >> 8);
	if (!link) {
		proxy_fault(&q->proxy, fault == FAULT_DEVICE ? fault : FAULT_GONE, RMA_NO_PEER);
		return;
	}
	proxy_fault(&q->proxy, link->end ? link->end : fault, link->peer);
	if (fault == FAULT_UNREACHABLE)
		relay_lost(s->relay, link->peer);
}

const struct raw_driver srd_raw_driver = {
	.nic = RAW_EFA,
	.describe = describe,
	.window = window,
	.failed = failed,
};
