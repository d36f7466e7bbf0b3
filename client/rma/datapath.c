/* The data path of <gpudx/rma.h>: checks a call, and hands it to the CPU or to a stream. */
#include "client/kernels.h"
#include "client/rma/host.h"
#include "common/bell.h"
#include "dataplane/rma/call.h"

static const struct gpudx_how defaults;

void rma_state_reset(const struct gpudx_rma_descriptor *host, struct gpudx_rma_state *state)
{
	state->status = 0;
	for (uint32_t i = 0; i < host->channel_count; i++) {
		const struct gpudx_rma_channel *shared = gpudx_rma_channel_of(host, i);
		struct gpudx_rma_channel_state *c = &state->channels[i];

		c->done = gpudx_sys_load_acquire32(&shared->done);
		c->claim =
			gpudx_claim_state(c->done + (1U << host->slot_bits), 1U << host->slot_bits);
		c->watched = 0;
	}
}

int rma_load_kernels(struct gpudx_queue *q, struct error *error)
{
	static const char *const names[RMA_KERNEL_COUNT] = { "rma_call", "rma_copy", "rma_settle" };
	int r = 0;

	for (int i = 0; r == 0 && i < RMA_KERNEL_COUNT; i++)
		r = kernel_find(&q->gpu.gpu, rma_kernels, names[i], &q->rma->kernels[i], error);
	return r;
}

static int check(const struct gpudx_queue *q, const struct gpudx_how *how)
{
	if (!q->rma)
		return fail(last_error(), EINVAL, "this is a packet queue: see gpudx_rma_open()");
	if (how->channel >= q->rma->host.channel_count)
		return fail(last_error(), EINVAL, "there is no channel %u: the queue has %u",
			    how->channel, q->rma->host.channel_count);
	if (how->flags & ~(uint32_t)(GPUDX_NO_WAIT | GPUDX_DEFER))
		return fail(last_error(), EINVAL, "unknown flags: %#x", how->flags);
	return 0;
}

/* Stores a status as the latest failure. The queue's own come with what the daemon knows. */
static int explain(struct gpudx_queue *q, int status)
{
	if (status == 0)
		return 0;
	if (status == -EAGAIN)
		return fail(last_error(), EAGAIN, "the call would have had to wait");
	if (status != -ETIMEDOUT && gpudx_rma_status(q) == status)
		return status;
	if (status == -EBADF || status == -EINVAL)
		return fail(last_error(), -status,
			    "a signal is an aligned word of an attached region that this queue's "
			    "processor can read");
	return fail_with_status(status);
}

static int launch(struct gpudx_queue *q, const struct gpudx_how *how, struct gpudx_rma_request r)
{
	struct rma_call_args args = { q->rma->gpu, *how, r };
	bool is_mapped = args.q.flags & GPUDX_RMA_MAPS_PEERS;
	uint32_t fault, ended;
	int status = 0;

	gpudx_sys_load2x32(&q->rma->host.header->fault, &fault, &ended);
	if (fault || ended)
		return explain(q, -(int)(ended ? ended : fault));
	if (!gpu_enter(&q->gpu.gpu))
		return fail(last_error(), EIO, "the CUDA driver has shut down");
	/* No region is larger, and the daemon will say so. */
	if (is_mapped && r.size > CALL_SLICE && r.size >> GPUDX_PLACE_OFFSET_BITS == 0) {
		args.request.signal = args.request.addend = 0;
		status = kernel_launch(q->rma->kernels[RMA_KERNEL_COPY],
				       (unsigned)((r.size - 1) / CALL_SLICE + 1), CALL_THREADS,
				       how->cuda_stream, &args, last_error());
		r.size = 0;
		args.request = r;
	}
	if (status == 0 &&
	    (r.size || r.signal || r.op == CALL_WAIT_SIGNAL || r.op >= GPUDX_OP_FLUSH))
		status = kernel_launch(q->rma->kernels[RMA_KERNEL_CALL], 1,
				       is_mapped && r.size > 8 ? CALL_THREADS : 32,
				       how->cuda_stream, &args, last_error());
	gpu_leave();
	/* The kernel cannot wake a parked worker, but it will probably run soon. */
	bell_ring(&q->rma->host.header->daemon_asleep, q->bell);
	return status;
}

static int call(struct gpudx_queue *q, const struct gpudx_how *how, struct gpudx_rma_request r)
{
	int status;

	how = how ? how : &defaults;
	status = check(q, how);
	if (status < 0)
		return status;
	return q->on_gpu ? launch(q, how, r) : explain(q, rma_host_call(q, how, r));
}

int gpudx_put(struct gpudx_queue *q, gpudx_place to, gpudx_place from, uint64_t size,
	      const struct gpudx_how *how)
{
	return call(q, how, gpudx_rma_transfer(GPUDX_OP_PUT, from, to, size));
}

int gpudx_put_value(struct gpudx_queue *q, gpudx_place to, uint64_t value, unsigned size,
		    const struct gpudx_how *how)
{
	if (size < 1 || size > 8)
		return fail(last_error(), EINVAL, "a value has 1 to 8 bytes, not %u", size);
	return call(q, how, gpudx_rma_transfer(GPUDX_OP_PUT_VALUE, value, to, size));
}

int gpudx_put_signal(struct gpudx_queue *q, gpudx_place to, gpudx_place from, uint64_t size,
		     gpudx_place signal, uint64_t addend, const struct gpudx_how *how)
{
	struct gpudx_rma_request r = gpudx_rma_transfer(GPUDX_OP_PUT, from, to, size);

	r.signal = gpudx_rma_fitted(signal);
	r.addend = addend;
	return call(q, how, r);
}

int gpudx_get(struct gpudx_queue *q, gpudx_place to, gpudx_place from, uint64_t size,
	      const struct gpudx_how *how)
{
	return call(q, how, gpudx_rma_transfer(GPUDX_OP_GET, to, from, size));
}

int gpudx_add(struct gpudx_queue *q, gpudx_place word, uint64_t addend, const struct gpudx_how *how)
{
	return gpudx_put_signal(q, 0, 0, 0, word, addend, how);
}

int gpudx_rma_flush(struct gpudx_queue *q, const struct gpudx_how *how)
{
	return call(q, how, (struct gpudx_rma_request){ .op = GPUDX_OP_FLUSH });
}

int gpudx_wait_signal(struct gpudx_queue *q, gpudx_place word, uint64_t value,
		      const struct gpudx_how *how)
{
	return call(q, how,
		    (struct gpudx_rma_request){
			    .op = CALL_WAIT_SIGNAL, .local = value, .remote = word });
}

int gpudx_notify(struct gpudx_queue *q, uint64_t id, const struct gpudx_how *how)
{
	return call(q, how, (struct gpudx_rma_request){ .op = GPUDX_OP_NOTIFY, .local = id });
}

int gpudx_next_completion(struct gpudx_queue *q, struct gpudx_completion *ret,
			  const struct gpudx_how *how)
{
	int status;

	how = how ? how : &defaults;
	status = check(q, how);
	return status < 0 ? status : explain(q, rma_host_take(q, how, ret));
}
