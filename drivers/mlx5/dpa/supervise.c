/* Starts a queue's DPA thread, gives it orders, hears its reports, and notices its death. */
#include <sys/mman.h>

#include "common/shm.h"
#include "drivers/mlx5/dpa/dpa.h"

#define SUSPICIOUS_NS (100 * GPUDX_MS) /* of silence; also the most that one look counts */
#define LEAST_PATIENCE_NS (2 * GPUDX_SECOND)
#define SPIN_NS 20000

static_assert(DPA_PEERS == GPUDX_RMA_MAX_PEERS && DPA_WINDOWS == GPUDX_RMA_MAX_HANDLES &&
		      DPA_CHANNELS == ARRAY_SIZE(((struct gpudx_rma_state *)0)->channels),
	      "the thread's tables hold what the daemon's do");

int dpa_failed(const char *call, struct error *error)
{
	return fail(error, EIO, "%s failed", call);
}

static void stop_link(struct mlx5_link *link)
{
	const struct mlx5_peer *p = CONTAINER_OF(link, struct mlx5_peer, link);

	if (link->end)
		return;
	link->end = FAULT_GONE;
	mlx5_qp_stop(&p->sender.qp);
	lanes_stop(&p->lanes);
}

static void hear(struct mlx5_queue *m)
{
	const struct dpa_mailbox *box = m->dpa->mailbox;
	uint64_t end_count = gpudx_sys_load_acquire64(&box->end_count);
	struct proxy *p = &m->q->proxy;

	p->fault.code = __atomic_load_n(&box->fault.code, __ATOMIC_ACQUIRE);
	if (p->fault.code)
		p->fault = box->fault;
	gpudx_dev_store64(&p->operations, gpudx_sys_load64(&box->operations));
	gpudx_dev_store64(&p->bytes, gpudx_sys_load64(&box->bytes));
	gpudx_dev_store64(&p->discarded, gpudx_sys_load64(&box->discarded));
	if (end_count == m->dpa->end_count)
		return;
	m->dpa->end_count = end_count;
	for (uint32_t peer = 0; peer < m->backend.link_count; peer++)
		if (m->links[peer] && gpudx_sys_load64(&box->ended[peer / 64]) >> peer % 64 & 1)
			stop_link(m->links[peer]);
}

/* Tells the thread the time, and returns whether it lives. A pause of ours counts for little. */
static bool check(struct mlx5_queue *m)
{
	struct dpa *d = m->dpa;
	uint64_t now = gpudx_now(), turns;

	if (d->is_lost)
		return false;
	turns = gpudx_sys_load64(&d->mailbox->turns);
	d->silent_ns += MIN(now - d->mailbox->clock_ns, SUSPICIOUS_NS);
	/* Turns are no sign of life while an order waits. */
	if (turns != d->turns && gpudx_sys_load64(&d->mailbox->answered) == d->mailbox->ordered) {
		d->silent_ns = 0;
		d->turns = turns;
	}
	gpudx_sys_store64(&d->mailbox->clock_ns, now);
	d->is_lost = d->silent_ns > MAX(m->q->peer_timeout_ns, LEAST_PATIENCE_NS) ||
		     (d->silent_ns > SUSPICIOUS_NS && gpudx_dpa_runtime.status(d->process));
	/* Should it wake after all, the NIC no longer listens. */
	for (uint32_t peer = 0; d->is_lost && peer < m->backend.link_count; peer++)
		if (m->links[peer])
			stop_link(m->links[peer]);
	return !d->is_lost;
}

uint64_t dpa_order(struct mlx5_queue *m, const struct dpa_order *order, uint64_t otherwise)
{
	struct dpa_mailbox *box = m->dpa->mailbox;
	uint64_t asked_at = gpudx_now();

	if (!check(m))
		return otherwise;
	box->order = *order;
	gpudx_io_fence();
	gpudx_sys_store_release64(&box->ordered, box->ordered + 1);
	while (gpudx_sys_load_acquire64(&box->answered) != box->ordered) {
		if (!check(m))
			return otherwise;
		if (gpudx_now() - asked_at > SPIN_NS)
			usleep(20);
	}
	m->dpa->silent_ns = 0;
	hear(m);
	return box->answer;
}

static bool tell(struct rma_queue *q, enum dpa_verb verb)
{
	struct dpa_order order = { .verb = verb, .value = q->proxy.fault.code };

	return dpa_order(q->state, &order, true);
}

static void pause_thread(struct rma_queue *q)
{
	tell(q, DPA_PAUSE);
}

static void resume_thread(struct rma_queue *q)
{
	tell(q, DPA_RESUME);
}

static bool is_settled(struct rma_queue *q)
{
	return tell(q, DPA_SETTLE);
}

static bool recover(struct rma_queue *q)
{
	return tell(q, DPA_RECOVER);
}

static int supervise(struct rma_queue *q, uint32_t budget)
{
	struct mlx5_queue *m = q->state;
	struct dpa_mailbox *box = m->dpa->mailbox;

	hear(m);
	if (!check(m))
		return -EIO;
	gpudx_sys_store64(&box->allowance,
			  budget == UINT32_MAX ? UINT64_MAX : q->proxy.operations + budget);
	return gpudx_sys_load64(&box->is_garbled) ? -EPROTO : 0;
}

static int show(struct mlx5_queue *m, void *start, uint64_t size, struct registration *r,
		struct dpa_view *ret, struct error *error)
{
	if (verbs_register(&m->nic.port, start, round_up(size, NIC_PAGE), IBV_ACCESS_LOCAL_WRITE, r,
			   error) < 0)
		return error_result(error);
	*ret = (struct dpa_view){ r->address, r->mr->lkey };
	return 0;
}

static int start(struct rma_queue *q, uint64_t shared_bytes, struct error *error)
{
	autoclose int fd = shm_create("gpudx-dpa", sizeof(struct dpa_mailbox), error);
	struct mlx5_queue *m = q->state;
	struct dpa *d = m->dpa;
	struct dpa_setup setup = { .window = d->names.window,
				   .channel_count = q->proxy.channel_count,
				   .slot_bits = q->proxy.slot_bits,
				   .has_payloads = q->proxy.has_payloads,
				   .timeout_ns = q->peer_timeout_ns };
	const char *call;
	void *box;

	if (fd < 0 || shm_map(fd, sizeof(*d->mailbox), &box, error) < 0)
		return error_result(error);
	d->mailbox = box;
	if (show(m, box, sizeof(*d->mailbox), &d->mailbox_registration, &setup.mailbox, error) <
		    0 ||
	    show(m, q->proxy.header, shared_bytes, &d->header_registration, &setup.header, error) <
		    0)
		return error_result(error);
	call = gpudx_dpa_runtime.start(d->process, d->thread, &setup, sizeof(setup));
	d->is_lost = call != NULL;
	if (call)
		return dpa_failed(call, error);
	/* It takes no slot before the worker's first look gives it an allowance. */
	resume_thread(q);
	return d->is_lost ? fail(error, EIO, "the DPA thread does not answer") : 0;
}

static const struct rma_offload offload = {
	.start = start,
	.pause = pause_thread,
	.resume = resume_thread,
	.supervise = supervise,
	.is_settled = is_settled,
	.recover = recover,
};

int dpa_open(struct mlx5_queue *m, struct error *why)
{
	const char *call;

	if (!&gpudx_dpa_runtime)
		return fail(why, EOPNOTSUPP, "this gpudxd was built without DOCA");
	if (!m->nic.caps.has_mode[MLX5_NO_DBR_INT])
		return fail(why, EOPNOTSUPP, "%s has no queue pairs that a DPA can ring",
			    verbs_port_name(&m->nic.port));
	m->dpa = calloc(1, sizeof(*m->dpa));
	if (!m->dpa)
		return fail(why, ENOMEM, "the daemon is out of memory");
	call = gpudx_dpa_runtime.create(m->nic.port.pd, &m->dpa->process, &m->dpa->names);
	if (!call)
		call = gpudx_dpa_runtime.allocate(m->dpa->process, sizeof(struct dpa_thread),
						  &m->dpa->thread);
	if (call) {
		dpa_close(m);
		return fail(why, EIO, "%s gives no DPA process (%s failed)",
			    verbs_port_name(&m->nic.port), call);
	}
	m->dpa->is_lost = true; /* until it has started */
	m->q->offload = &offload;
	return 0;
}

/* The thread goes before the memory that it sees. */
void dpa_close(struct mlx5_queue *m)
{
	struct dpa *d = m->dpa;

	if (!d)
		return;
	gpudx_dpa_runtime.destroy(d->process);
	verbs_deregister(&d->header_registration);
	verbs_deregister(&d->mailbox_registration);
	if (d->mailbox)
		munmap(d->mailbox, sizeof(*d->mailbox));
	free(d);
	m->dpa = NULL;
	m->q->offload = NULL;
}
