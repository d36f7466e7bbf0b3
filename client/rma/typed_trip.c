/* Carries out a typed transfer's errands and loads, on the CPU or in a stream. */
#include <inttypes.h>

#include "client/kernels.h"
#include "client/rma/host.h"
#include "client/rma/typed.h"
#include "client/types/type.h"
#include "common/bell.h"

#define SHORTEST_SPAN 512
#define LONGEST_SPAN 4096
#define BUSY_WARPS 4096 /* enough to fill a GPU */

struct site {
	const struct gpudx_rma_descriptor *q;
	struct gpudx_how how;
	struct gpudx_queue *queue;
};

static int site_call(const struct site *site, struct gpudx_rma_request r)
{
	return rma_host_call(site->queue, &site->how, r);
}

static struct gpudx_span site_mark(const struct site *site, uint32_t channel)
{
	return rma_host_mark(site->queue,
			     &(struct gpudx_how){ channel, .timeout_ns = site->how.timeout_ns });
}

static int site_await(const struct site *site, uint32_t channel, uint32_t seq)
{
	return rma_host_await(site->queue,
			      &(struct gpudx_how){ channel, .timeout_ns = site->how.timeout_ns },
			      seq);
}

#include "dataplane/rma/errand.h"

int trip_start(struct trip *t, struct gpudx_courier *c, const struct gpudx_how *how)
{
	struct gpudx_queue *q = c->q;
	int r;

	how = how ? how : &(struct gpudx_how){ 0 };
	t->errands.how = t->carry.how = *how;
	if (how->flags)
		return fail(last_error(), EINVAL, "typed transfers take no flags");
	if (how->channel >= q->rma->host.channel_count)
		return fail(last_error(), EINVAL, "there is no channel %u: the queue has %u",
			    how->channel, q->rma->host.channel_count);
	if ((r = gpudx_rma_status(q)) < 0)
		return r;
	if (q->on_gpu && !gpu_enter(&q->gpu.gpu))
		return fail(last_error(), EIO, "the CUDA driver has shut down");

	/* Field by field, so as not to clear kilobytes. */
	t->courier = c;
	t->status = 0;
	t->is_explained = true;
	t->errands.q = t->carry.q = q->rma->gpu;
	t->errands.count = t->load_count = 0;
	t->errands.is_quiet = false;
	t->carry.scratch = c->depot.place + offsetof(struct slot_head, label);
	return 0;
}

static int check_for_kernels(const struct gpudx_queue *q, const struct parcel *p)
{
	struct pointer_facts facts;

	if (!type_commitment(p->view->type, q->gpu.gpu.context))
		return fail(last_error(), EINVAL,
			    "the type is not committed for the queue's GPU: call "
			    "gpudx_type_commit() with GPUDX_MEMORY_GPU");
	if (gpu_describe_pointer(p->layout.first, &facts, last_error()) < 0)
		return error_result(last_error());
	return facts.for_kernels ? 0
				 : fail(last_error(), EINVAL,
					"a GPU queue moves only GPU memory and pinned memory");
}

int trip_check(struct trip *t, const struct gpudx_view *view, struct parcel *ret)
{
	ret->view = view;
	ret->next = NULL;
	t->status = gpudx_view_get_layout(view, GPUDX_LAYOUT_VERSION, &ret->layout);
	if (t->status == 0 && ret->layout.size >> GPUDX_PLACE_OFFSET_BITS)
		t->status = fail(last_error(), E2BIG, "a view may pack to less than 1 TiB");
	if (t->status == 0 && ret->layout.size && t->courier->q->on_gpu)
		t->status = check_for_kernels(t->courier->q, ret);
	return t->status;
}

/* For a failure that has its message. Half a transfer must not pass for a whole one. */
static void give_up(struct trip *t, int status)
{
	if (status < 0 && !t->errands.is_quiet)
		typed_fault(&t->courier->q->rma->host, status);
	t->status = status;
}

static void launch_errands(struct trip *t)
{
	if (t->errands.count && t->status == 0)
		give_up(t, kernel_launch(t->courier->errands_kernel, 1, ERRANDS_A_LAUNCH,
					 t->errands.how.cuda_stream, &t->errands, last_error()));
	t->errands.count = 0;
}

static void launch_loads(struct trip *t)
{
	struct carry_args *args = &t->carry;
	uint64_t bytes = 0;
	uint32_t blocks = 0;

	for (unsigned i = 0; i < t->load_count; i++)
		bytes += args->loads[i].size;
	for (args->span = LONGEST_SPAN;
	     args->span > SHORTEST_SPAN && bytes / args->span < BUSY_WARPS;)
		args->span /= 2;
	for (unsigned i = 0; i < t->load_count; i++) {
		blocks += (uint32_t)((args->loads[i].size - 1) / args->span / (CARRY_THREADS / 32) +
				     1);
		args->ends[i] = blocks;
	}
	if (blocks && t->status == 0)
		give_up(t, kernel_launch(t->courier->carry_kernel, blocks, CARRY_THREADS,
					 args->how.cuda_stream, args, last_error()));
	t->load_count = 0;
}

static void explain_mismatch(const struct site *site, const struct errand *e)
{
	const struct label *sent = (void *)typed_reach(site->q, e->label_place, sizeof(*sent));

	if (sent->total != e->label.total)
		error_set(last_error(), EBADE,
			  "a peer sent %" PRIu64 " bytes, but the receives for it hold %" PRIu64,
			  sent->total, e->label.total);
	else
		error_set(last_error(), EBADE,
			  "a peer sent the %" PRIu64 " bytes that were expected, but in other "
			  "messages, with another window, or out of step after a fault",
			  e->label.total);
}

static void run_errand(struct trip *t, const struct errand *e)
{
	struct gpudx_queue *q = t->courier->q;
	const struct site site = { &q->rma->host, t->errands.how, q };

	give_up(t, errand_run(&site, e));
	if (t->status == -EBADE && e->kind == ERRAND_ARRIVAL)
		explain_mismatch(&site, e);
	else
		t->is_explained = t->status == 0;
}

void trip_errand(struct trip *t, const struct errand *e)
{
	struct errands_args *batch = &t->errands;

	if (t->status)
		return;
	if (!t->courier->q->on_gpu) {
		run_errand(t, e);
		return;
	}
	launch_loads(t);
	if (batch->count == ERRANDS_A_LAUNCH ||
	    (batch->count && batch->errands[batch->count - 1].kind >= ERRAND_ROOM &&
	     batch->errands[batch->count - 1].kind != e->kind))
		launch_errands(t);
	batch->errands[batch->count++] = *e;
}

static void run_load(struct trip *t, bool is_pack, const struct parcel *p, uint64_t offset,
		     uint64_t size, gpudx_place packed)
{
	char *at = typed_reach(&t->courier->q->rma->host, packed, size);
	void *stream = t->errands.how.cuda_stream;

	if (at) {
		give_up(t, is_pack ? gpudx_pack(p->view, offset, at, size, stream)
				   : gpudx_unpack(p->view, offset, at, size, stream));
		return;
	}
	/* The mapping was revoked a moment ago. The daemon knows why. */
	trip_errand(t, &(struct errand){ ERRAND_POST, .request = gpudx_rma_transfer(
							      GPUDX_OP_GET, t->carry.scratch,
							      packed + size - 1, 1) });
	trip_errand(t, &(struct errand){ ERRAND_POST, .request.op = GPUDX_OP_FLUSH });
	give_up(t, -EBADF);
	t->is_explained = false;
}

void trip_load(struct trip *t, bool is_pack, const struct parcel *p, uint64_t offset, uint64_t size,
	       gpudx_place packed)
{
	if (t->status || size == 0)
		return;
	if (!t->courier->q->on_gpu) {
		run_load(t, is_pack, p, offset, size, packed);
		return;
	}
	launch_errands(t);
	if (t->load_count == LOADS_A_LAUNCH || (t->load_count && t->carry.is_pack != is_pack))
		launch_loads(t);
	t->carry.is_pack = is_pack;
	t->carry.loads[t->load_count++] = (struct load){ p->layout, offset, size, packed };
}

int trip_end(struct trip *t)
{
	struct gpudx_queue *q = t->courier->q;
	int cause;

	if (q->on_gpu) {
		launch_errands(t);
		launch_loads(t);
		gpu_leave();
		/* The kernels cannot wake a parked worker, but they will probably run soon. */
		bell_ring(&q->rma->host.header->daemon_asleep, q->bell);
	}
	if (t->is_explained)
		return t->status;
	cause = gpudx_rma_status(q);
	return cause ? cause : fail_with_status(t->status);
}
