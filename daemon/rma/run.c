/* Opening, polling and closing an RMA queue. */
#include <assert.h>
#include <stdio.h>
#include <sys/mman.h>

#include "common/shm.h"
#include "daemon/rma/faults.h"
#include "daemon/rma/rma.h"
#include "drivers/rma/stager.h"

#define MOST_SLOTS_A_POLL 4096
#define HELD_BACK_HANDLES 256 /* with 127 generations, a place comes back after 32000 drops */

static_assert(offsetof(struct gpudx_rma_header, status) ==
			      offsetof(struct gpudx_ring_header, status) &&
		      offsetof(struct gpudx_rma_header, daemon_asleep) ==
			      offsetof(struct gpudx_ring_header, daemon_asleep),
	      "workers and restarts treat both alike");
static_assert(DISCARDED < ARRAY_SIZE(((struct counters *)0)->drops), "room for the faults");

uint64_t rma_shared_bytes(const struct rma *rma)
{
	const struct proxy *p = &rma->core.proxy;

	return sizeof(struct gpudx_rma_header) +
	       p->channel_count * proxy_channel_bytes(p->slot_bits, p->has_payloads);
}

static int make_tables(struct rma *rma, struct error *error)
{
	struct rma_queue *core = &rma->core;
	struct rma_tables *t = mmap(NULL, sizeof(*t), PROT_READ | PROT_WRITE,
				    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (t == MAP_FAILED)
		return fail(error, ENOMEM, "the daemon is out of memory");
	madvise(t, sizeof(*t), MADV_NOHUGEPAGE);
	rma->tables = t;
	rma->handles = (struct indices){ .next = t->next_handle,
					 .most = GPUDX_RMA_MAX_HANDLES,
					 .held_back = HELD_BACK_HANDLES };
	rma->peers = (struct indices){ .next = t->next_peer, .most = GPUDX_RMA_MAX_PEERS };
	core->proxy.windows = core->windows = t->windows;
	core->grants = t->grants;
	core->peers = t->peers;
	core->proxy.channels = calloc(core->proxy.channel_count, sizeof(*core->proxy.channels));
	return core->proxy.channels ? 0 : fail(error, ENOMEM, "the daemon is out of memory");
}

int rma_reach_gpu_state(struct rma *rma, struct error *error)
{
	if (!rma->gpu_state.size && gpu_map(&rma->gpu_uuid, rma->gpu_state_fd, rma->gpu_state_bytes,
					    &rma->gpu_state, error) < 0)
		return error_result(error);
	return rma->stream ? 0 : gpu_stream_create(&rma->gpu_state, &rma->stream, error);
}

void rma_note_path(struct rma *rma)
{
	const char *reasons[] = { rma->queue->device->device.handed_over, rma->raw.why.message,
				  rma->core.why };
	struct channel *channel = &rma->queue->task.channel;
	size_t length = 0;

	channel->direct = rma->core.is_direct || rma->core.maps_peers;
	snprintf(channel->why, sizeof(channel->why), "%s", rma->core.why);
	rma->doorbell = rma->raw.is_unused ? DOORBELL_CPU : rma->core.doorbell;
	rma->why[0] = '\0';
	for (size_t i = 0; i < ARRAY_SIZE(reasons) && length < sizeof(rma->why); i++)
		length += (size_t)snprintf(rma->why + length, sizeof(rma->why) - length, "%s%s",
					   length && *reasons[i] ? "; " : "", reasons[i]);
}

/* Copies what the control thread reports to where it may read it. */
static void publish(struct rma *rma)
{
	struct ring *ring = queue_ring(rma->queue);
	const struct proxy *p = &rma->core.proxy;

	ring->head = p->operations;
	gpudx_dev_store64(&ring->counters.packets, p->operations);
	gpudx_dev_store64(&ring->counters.bytes, p->bytes);
	if (!p->fault.code)
		return;
	gpudx_dev_store64(&ring->counters.drops[DISCARDED], p->discarded);
	if (rma->fault.code)
		return;
	counter_add(&ring->counters.drops[fault_cause(p->fault.code)], 1);
	rma->fault.peer = p->fault.peer;
	rma->fault.place = p->fault.place;
	rma->fault.size = p->fault.size;
	rma->fault_host = p->fault.peer < rma->core.peer_count
				  ? rma->core.peers[p->fault.peer].theirs.host
				  : (struct gpudx_address){ 0 };
	__atomic_store_n(&rma->fault.code, p->fault.code, __ATOMIC_RELEASE);
}

/* Only a rate keeps the worker busy, since it then meters out the slots. */
static int supervise(struct rma *rma)
{
	const struct task *task = &rma->queue->task;
	uint64_t before = queue_ring(rma->queue)->head;
	int r = rma->core.offload->supervise(&rma->core,
					     task->send_rate ? task->channel.budget : UINT32_MAX);

	/* The device needs no waking, so the tenant need not ring. */
	gpudx_dev_store32(&rma->core.proxy.header->daemon_asleep, 0);
	publish(rma);
	if (r < 0)
		return r;
	return task->send_rate && rma->core.proxy.operations != before ? POLL_BUSY : POLL_IDLE;
}

static int run_proxy(struct rma *rma, const struct channel *channel)
{
	bool has_rung = raw_is_on(rma) && raw_poll(rma);
	int r = proxy_poll(&rma->core.proxy, MIN(channel->budget, MOST_SLOTS_A_POLL));

	publish(rma);
	return r < 0 ? -EPROTO : r || has_rung ? POLL_BUSY : POLL_IDLE;
}

static int rma_poll(struct channel *channel)
{
	struct rma *rma = channel->state;

	return rma->core.offload ? supervise(rma) : run_proxy(rma, channel);
}

int rma_open(struct rma *rma, struct error *error)
{
	struct queue *q = rma->queue;
	struct channel *channel = &q->task.channel;
	struct gpudx_rma_header *header = q->memory;
	struct rma_queue *core = &rma->core;
	int r = make_tables(rma, error);

	core->id = q->id;
	core->must_be_direct = q->require_direct;
	core->proxy.header = header;
	channel->ring.shared.header = q->memory;
	channel->ring.bell = q->bell;
	if (!r && q->task.silent) {
		rma->gpu_state_fd = gpu_allocate(&rma->gpu_uuid, &rma->gpu_state_bytes, error);
		r = MIN(rma->gpu_state_fd, 0);
	}
	if (!r && raw_is_on(rma))
		r = raw_open(rma, error);
	if (!r)
		r = stager_create(q->task.silent ? &header->mailbox : NULL, &core->stager, error);
	if (!r)
		r = rma->driver->open(&q->device->device, core, error);
	if (r)
		return r;

	rma->is_open = true;
	channel->state = rma;
	channel->poll = rma_poll;
	channel->fd = core->fd;
	rma_note_path(rma);
	core->proxy.has_payloads = q->task.silent && !channel->direct;
	channel->ring.geometry.data_bytes = rma_shared_bytes(rma);
	r = shm_populate(header, rma_shared_bytes(rma), error);
	if (r)
		return r;
	proxy_start(&core->proxy, header + 1);
	return core->offload ? core->offload->start(core, rma_shared_bytes(rma), error) : 0;
}

void rma_pause(struct rma *rma)
{
	worker_detach(rma->queue->worker->worker, &rma->queue->task);
	if (!rma->core.offload)
		return;
	rma->core.offload->pause(&rma->core);
	publish(rma);
}

void rma_resume(struct rma *rma)
{
	if (rma->core.offload && !rma->queue->task.ended)
		rma->core.offload->resume(&rma->core);
	publish(rma);
	worker_attach(rma->queue->worker->worker, &rma->queue->task);
}

int rma_settle(struct rma *rma, struct error *error)
{
	struct proxy *p = &rma->core.proxy;

	if (rma->core.offload ? rma->core.offload->is_settled(&rma->core) : proxy_is_settled(p))
		return 0;
	p->backend->ring(p->backend, true);
	return fail(error, EAGAIN, "operations are still under way");
}

/* Or the tenant would wait in vain for a peer that died while another fault stood. */
static void tell_next_loss(struct rma_queue *q)
{
	for (uint32_t peer = 0; peer < q->peer_count; peer++) {
		if (!q->peers[peer].untold)
			continue;
		proxy_fault(&q->proxy, q->peers[peer].untold, peer);
		q->peers[peer].untold = 0;
		return;
	}
}

int rma_recover(struct rma *rma, uint32_t *ret_peer, struct error *error)
{
	struct proxy *p = &rma->core.proxy;
	int r = rma_settle(rma, error);

	publish(rma);
	*ret_peer = p->fault.code ? p->fault.peer : RMA_NO_PEER;
	if (r < 0)
		return r;
	if (!(rma->core.offload ? rma->core.offload->recover(&rma->core) : proxy_recover(p)))
		return fail(error, EAGAIN, "completions are waiting to be taken");
	__atomic_store_n(&rma->fault.code, 0, __ATOMIC_RELAXED);
	gpudx_sys_store64(&p->header->raw_failure, 0);
	tell_next_loss(&rma->core);
	return 0;
}

static void close_device(struct rma *rma, bool is_polite)
{
	if (rma->core.offload)
		rma->core.offload->pause(&rma->core);
	rma_disconnect_all(rma, is_polite);
	for (uint32_t i = 0; i < rma->handles.fresh; i++)
		if (rma->core.windows[i].uses)
			rma_drop(&rma->tables->handles[i]);
	if (!rma->is_open)
		return;
	raw_revoke_common(rma);
	stager_drain(rma->core.stager);
	stager_unpin(rma->core.stager);
	rma->driver->close(&rma->core);
	rma->queue->task.channel.fd = -1;
	rma->is_open = false;
}

void rma_cut_off(struct rma *rma)
{
	rma_pause(rma);
	if (raw_is_on(rma))
		close_device(rma, false);
	else
		rma_disconnect_all(rma, false);
	rma_resume(rma);
}

void rma_leave(struct rma *rma)
{
	if (!raw_is_on(rma))
		return;
	ring_end(queue_ring(rma->queue), ENETRESET);
	close_device(rma, false);
}

void rma_close(struct rma *rma, bool is_polite)
{
	close_device(rma, is_polite);
	stager_destroy(rma->core.stager);
	if (rma->stream)
		gpu_stream_destroy(&rma->gpu_state, rma->stream);
	if (rma->gpu_state.size)
		gpu_unmap(&rma->gpu_state);
	close_fd(&rma->gpu_state_fd);
	free(rma->core.proxy.channels);
	if (rma->tables)
		munmap(rma->tables, sizeof(*rma->tables));
}
