/*
 * A kernel may be in the middle of a call when its peer is disconnected. So a set is first retired,
 * and keeps its mappings and its place in the state until all kernels of that time have ended.
 */
#include "client/rma/raw.h"

#include <string.h>

#include "client/kernels.h"
#include "client/rma/raw_set.h"
#include "dataplane/rma/call.h"

#define BELL_BYTES (GPUDX_RAW_QUEUES * sizeof(uint64_t))

struct raw {
	struct cuda_stream *stream;
	struct list retired;
	void *pinned_bells;
	uint64_t bells; /* for kernels */
	uint32_t set_count;
	struct set *sets[GPUDX_RAW_SETS];
	bool is_taken[GPUDX_RAW_QUEUES];
};

static uint64_t state_of(const struct gpudx_queue *q)
{
	return (uintptr_t)(q->rma->gpu.state + 1);
}

static int enter(const struct gpudx_queue *q, struct error *error)
{
	return CUDA_CALL(error, cuCtxPushCurrent, q->gpu.gpu.context);
}

static void release(struct gpudx_queue *q, struct set *set)
{
	memset(q->rma->raw->is_taken + set->first, false, set->count);
	set_free(&q->gpu.gpu, set);
}

static void release_retired(struct gpudx_queue *q)
{
	list_for_each(struct set, set, &q->rma->raw->retired, link) {
		if (!set->last_use || cuda.cuEventQuery(set->last_use) != 0)
			continue;
		list_remove(&set->link);
		release(q, set);
	}
}

static int find_room(const struct raw *raw, size_t count, struct error *error)
{
	for (int i = 0, run = 0; count && i < GPUDX_RAW_QUEUES; i++) {
		run = raw->is_taken[i] ? 0 : run + 1;
		if ((size_t)run == count)
			return i + 1 - run;
	}
	if (!count)
		return fail(error, ENOSPC, "the driver made no queues for kernels");
	return fail(error, ENOSPC, "a queue's kernels have at most %d of a NIC's queues",
		    GPUDX_RAW_QUEUES);
}

static int pin_bells(struct gpudx_queue *q, struct error *error)
{
	void *host = (char *)q->rma->host.header + q->opened->opened_queue->rma->bells;
	struct raw *raw = q->rma->raw;

	if (!raw->pinned_bells && CUDA_CALL(error, cuMemHostRegister, host, BELL_BYTES,
					    CUDA_REGISTER_PORTABLE_MAPPED) < 0)
		return error_result(error);
	raw->pinned_bells = host;
	return CUDA_CALL(error, cuMemHostGetDevicePointer, &raw->bells, host, 0);
}

static int upload(struct gpudx_queue *q, const struct set *set, const Gpudx__V1__RawSet *facts,
		  struct error *error)
{
	size_t size = set->count * sizeof(struct gpudx_raw_queue);
	autofree struct gpudx_raw_queue *queues =
		aligned_alloc(_Alignof(struct gpudx_raw_queue), size);
	uint64_t to = state_of(q) + offsetof(struct gpudx_raw_state, queues[set->first]);
	struct raw *raw = q->rma->raw;

	if (!queues)
		return fail_errno(error, "cannot describe the NIC's rings");
	memset(queues, 0, size);
	if ((set->why_relayed.code && pin_bells(q, error) < 0) ||
	    set_describe(set, facts, raw->bells, queues, error) < 0 ||
	    CUDA_CALL(error, cuMemcpyHtoDAsync, to, queues, size, raw->stream) < 0)
		return error_result(error);
	return CUDA_CALL(error, cuStreamSynchronize, raw->stream);
}

/* NULL, with a reason, if kernels cannot have the set. */
static struct set *prepare(struct gpudx_queue *q, uint32_t peer, const Gpudx__V1__RawSet *facts,
			   struct error *why)
{
	struct set *set = NULL;
	int first;

	if (enter(q, why) < 0)
		return NULL;
	release_retired(q);
	first = find_room(q->rma->raw, facts->n_queues, why);
	if (first >= 0 && set_map(q, peer, facts, &set, why) == 0) {
		set->first = (uint32_t)first;
		memset(q->rma->raw->is_taken + first, true, set->count);
		if (upload(q, set, facts, why) < 0) {
			release(q, set);
			set = NULL;
		}
	}
	gpu_leave();
	return set;
}

static int add_set(struct gpudx_queue *q, uint32_t peer)
{
	autoreply Gpudx__V1__Reply *described = NULL, *reply = NULL;
	struct raw *raw = q->rma->raw;
	struct error why = { 0 };
	struct set *set;
	int r = rma_ask(q, RMA_CALL(GET_SET, .peer = peer), &described, NULL);

	if (r)
		return r;
	if (!described->rma_result->set || peer >= GPUDX_RAW_SETS)
		return fail(last_error(), EPROTO, "the daemon sent no raw queues");
	set = raw->sets[peer] = prepare(q, peer, described->rma_result->set, &why);
	if (set)
		raw->set_count = MAX(raw->set_count, peer + 1);
	r = rma_ask(q,
		    set ? RMA_CALL(USE_SET, .peer = peer, .first = set->first,
				   .relayed = set->why_relayed.code != 0,
				   .why = set->why_relayed.message)
			: RMA_CALL(SKIP_SET, .peer = peer, .why = why.message),
		    &reply, NULL);
	if (r == 0)
		rma_note_path(q, reply->rma_result);
	return r;
}

int raw_open(struct gpudx_queue *q)
{
	struct raw *raw;
	int r;

	if (!(q->rma->gpu.flags & GPUDX_RMA_HAS_RAW))
		return 0;
	raw = q->rma->raw = calloc(1, sizeof(*raw));
	if (!raw)
		return fail_errno(last_error(), "cannot open a queue");
	list_init(&raw->retired);
	if (enter(q, last_error()) < 0)
		return error_result(last_error());
	r = CUDA_CALL(last_error(), cuStreamCreate, &raw->stream, CUDA_STREAM_NON_BLOCKING);
	gpu_leave();
	if (r < 0 || !(q->rma->gpu.flags & GPUDX_RMA_HAS_EFA))
		return r;
	r = add_set(q, 0);
	if (!raw->sets[0])
		q->rma->gpu.flags &= ~(uint32_t)GPUDX_RMA_HAS_EFA;
	return r;
}

int raw_connect(struct gpudx_queue *q, uint32_t peer)
{
	return q->rma->gpu.flags & GPUDX_RMA_HAS_MLX5 ? add_set(q, peer) : 0;
}

void raw_disconnect(struct gpudx_queue *q, uint32_t peer)
{
	struct raw *raw = q->rma->raw;
	struct set *set;

	if (!(q->rma->gpu.flags & GPUDX_RMA_HAS_MLX5) || peer >= raw->set_count || !raw->sets[peer])
		return;
	set = raw->sets[peer];
	raw->sets[peer] = NULL;
	list_append(&raw->retired, &set->link);
	if (!cuda.cuCtxRecordEvent || !gpu_enter(&q->gpu.gpu))
		return;
	if (cuda.cuEventCreate(&set->last_use, CUDA_EVENT_NO_TIMING) != 0) {
		set->last_use = NULL;
	} else if (cuda.cuCtxRecordEvent(q->gpu.gpu.context, set->last_use) != 0) {
		cuda.cuEventDestroy(set->last_use);
		set->last_use = NULL;
	}
	release_retired(q);
	gpu_leave();
}

void raw_close(struct gpudx_queue *q)
{
	autofree struct raw *raw = q->rma->raw;
	bool has_entered = raw && gpu_enter(&q->gpu.gpu);

	if (!raw)
		return;
	for (uint32_t i = 0; i < raw->set_count; i++)
		set_free(&q->gpu.gpu, raw->sets[i]);
	list_for_each(struct set, set, &raw->retired, link)
		set_free(&q->gpu.gpu, set);
	if (raw->pinned_bells)
		cuda.cuMemHostUnregister(raw->pinned_bells);
	if (raw->stream)
		cuda.cuStreamDestroy(raw->stream);
	if (has_entered)
		gpu_leave();
	q->rma->raw = NULL;
}

int raw_settle(struct gpudx_queue *q, uint64_t timeout_ns, struct error *error)
{
	struct rma_settle_args args = { q->rma->gpu, timeout_ns };
	uint32_t unsettled = 0;
	struct cuda_stream *stream;
	int r;

	if (!(args.q.flags & GPUDX_RMA_HAS_RAW))
		return 0;
	if (enter(q, error) < 0)
		return error_result(error);
	stream = q->rma->raw->stream;
	r = kernel_launch(q->rma->kernels[RMA_KERNEL_SETTLE], 1, 32, stream, &args, error);
	if (r == 0)
		r = CUDA_CALL(error, cuMemcpyDtoHAsync, &unsettled,
			      state_of(q) + offsetof(struct gpudx_raw_state, unsettled),
			      sizeof(unsettled), stream);
	if (r == 0)
		r = CUDA_CALL(error, cuStreamSynchronize, stream);
	gpu_leave();
	return r == 0 && unsettled ? fail(error, EAGAIN, "operations are still under way") : r;
}
