/* What a request does, and each reason for which it fails. */
#include <string.h>

#include "tests/models/efa/objects.h"

#define FOR_EVER 7
#define AGAIN 0xff
#define MOST_RECEIVE_PARTS 3

static char *reach(const struct efa_model_pd *pd, struct buffer buffer, unsigned rights)
{
	const struct region *region = pd->model->regions[buffer.key % EFA_MODEL_MRS];

	if (rights & (EFA_MODEL_REMOTE_READ | EFA_MODEL_REMOTE_WRITE))
		buffer.key ^= REMOTE_KEY_MARK(pd->model);
	if (!region || region->key != buffer.key || region->pd != pd || rights & ~region->rights)
		return NULL;

	uint64_t offset = buffer.address - region->address;
	if (offset > region->size || buffer.size > region->size - offset)
		return NULL;
	return region->memory + offset;
}

/* NOLINTBEGIN(clang-analyzer-core.NonNullParamChecker): RDMA always has its one piece. */
/* An aligned word lands whole. Nothing else is promised, so the end of a long write goes first. */
static void move(char *to, const char *from, size_t size)
{
	if (size == sizeof(uint64_t) && (uintptr_t)to % sizeof(uint64_t) == 0) {
		uint64_t word;

		memcpy(&word, from, sizeof(word));
		__atomic_store_n((uint64_t *)to, word, __ATOMIC_RELEASE);
		return;
	}

	size_t head = size > 256 ? size / 2 - (uintptr_t)(to + size / 2) % 128 : 0;
	memmove(to + head, from + head, size - head);
	memmove(to, from, head);
}
/* NOLINTEND(clang-analyzer-core.NonNullParamChecker) */

struct piece {
	char *bytes;
	size_t size;
};

struct pieces {
	struct piece at[MOST_RECEIVE_PARTS];
	unsigned count;
	uint64_t size;
	bool is_bad;
};

static void add_piece(struct pieces *pieces, char *bytes, size_t size)
{
	pieces->at[pieces->count++] = (struct piece){ bytes, size };
	pieces->size += size;
	pieces->is_bad |= !bytes;
}

static void scatter(struct pieces to, struct pieces from)
{
	for (unsigned t = 0, f = 0; t < to.count && f < from.count;) {
		size_t size = MIN(to.at[t].size, from.at[f].size);

		move(to.at[t].bytes, from.at[f].bytes, size);
		to.at[t] = (struct piece){ to.at[t].bytes + size, to.at[t].size - size };
		from.at[f] = (struct piece){ from.at[f].bytes + size, from.at[f].size - size };
		t += to.at[t].size == 0;
		f += from.at[f].size == 0;
	}
}

/* False if none is posted. */
static bool take_receive(struct efa_model_qp *qp, struct pieces *ret, uint64_t *ret_id)
{
	if (!qp->setup.receive_depth)
		return false;

	uint32_t rung = __atomic_load_n(qp->setup.receive_doorbell, __ATOMIC_ACQUIRE);
	uint16_t posted = (uint16_t)(rung - qp->received), id = 0;
	if (posted > qp->setup.receive_depth)
		efa_breach("the receive ring of queue pair %u is overrun", qp->number);
	if (!posted)
		return false;

	*ret = (struct pieces){ 0 };
	for (bool is_last = false; !is_last;) {
		struct buffer buffer;

		if (ret->count == MIN(posted, MOST_RECEIVE_PARTS))
			efa_breach("a receive of queue pair %u has no last buffer", qp->number);
		is_last = efa_decode_receive(qp, qp->received++, !ret->count, &buffer, &id);
		add_piece(ret, reach(qp->pd, buffer, EFA_MODEL_LOCAL_WRITE), buffer.size);
	}
	*ret_id = id;
	return true;
}

/* A send, or a write with an immediate, whose place is `written`. The target's locks are held. */
static uint8_t deliver(const struct efa_model_qp *qp, struct efa_model_qp *target,
		       const struct request *request, const struct pieces *from, char *written)
{
	uint16_t ah = target->pd->ah_of[qp->pd->device];
	struct completion completion = {
		.size = (uint32_t)request->size,
		.immediate = request->immediate,
		.qp = target->number,
		.sender_ah = ah ? ah : NO_AH,
		.sender_qp = qp->number,
		.operation = request->operation,
		.is_receive = true,
		.has_immediate = request->has_immediate,
		.is_unsolicited = written && target->setup.takes_unsolicited,
	};
	uint8_t status = EFA_MODEL_OK;
	struct pieces to = { 0 };

	if (!completion.is_unsolicited && !take_receive(target, &to, &completion.id))
		return EFA_MODEL_NO_RECEIVE;
	if (written) {
		move(written, from->at[0].bytes, request->size);
	} else if (to.is_bad) {
		completion.status = EFA_MODEL_BAD_LKEY;
		status = EFA_MODEL_BAD_RKEY;
	} else if (to.size < request->size) {
		completion.status = EFA_MODEL_TOO_LONG;
		status = EFA_MODEL_RECEIVE_TOO_SHORT;
	} else {
		scatter(to, *from);
	}
	efa_append(target->setup.receive_cq, &completion);
	return status;
}

static uint8_t arrive(const struct efa_model_qp *qp, struct efa_model_qp *target,
		      const struct request *request, const struct pieces *from, char *written,
		      uint64_t now_ns)
{
	struct efa_model_cq *cq = target->setup.receive_cq;

	if (!cq)
		return EFA_MODEL_NO_RECEIVE;
	pthread_mutex_lock(&target->receive_lock);
	pthread_mutex_lock(&cq->lock);
	uint8_t status =
		efa_has_room(cq, now_ns) ? deliver(qp, target, request, from, written) : AGAIN;
	pthread_mutex_unlock(&cq->lock);
	pthread_mutex_unlock(&target->receive_lock);
	return status;
}

/* The status that a test has asked this RDMA request to have. */
static uint8_t demanded_status(struct efa_model *model)
{
	const struct efa_model_traits *traits = &model->traits;

	for (unsigned left = atomic_load(&model->to_fail); left;)
		if (atomic_compare_exchange_weak(&model->to_fail, &left, left - 1))
			return model->fail_status;
	if (!traits->fail_at && !traits->fail_every)
		return EFA_MODEL_OK;

	uint64_t n = atomic_fetch_add(&model->rdma_requests, 1) + 1;
	bool fails = n == traits->fail_at || (traits->fail_every && n % traits->fail_every == 0);
	return fails ? (uint8_t)traits->fail_status : EFA_MODEL_OK;
}

static uint8_t find_local(const struct efa_model_qp *qp, struct request *request,
			  struct pieces *local)
{
	const struct efa_model_traits *traits = &qp->pd->model->traits;
	unsigned rights = request->operation == READ ? EFA_MODEL_LOCAL_WRITE : 0;

	if (request->operation > WRITE || (request->operation == READ && !traits->read) ||
	    (request->operation == WRITE && !traits->write))
		return EFA_MODEL_UNSUPPORTED;
	if (request->size > (request->operation == SEND ? traits->mtu : traits->max_rdma))
		return EFA_MODEL_TOO_LONG;
	if (request->is_inline)
		add_piece(local, (char *)request->data, request->size);
	for (unsigned i = 0; i < request->part_count; i++)
		add_piece(local, reach(qp->pd, request->parts[i], rights), request->parts[i].size);
	return local->is_bad ? EFA_MODEL_BAD_LKEY : EFA_MODEL_OK;
}

static uint8_t find_target(struct efa_model_qp *qp, const struct request *request,
			   struct efa_model_qp **ret)
{
	const struct efa_model *model = qp->pd->model;
	unsigned ah = request->ah - FIRST_AH, number = request->target - FIRST_QP;

	if (ah >= EFA_MODEL_AHS || model->handles[ah].pd != qp->pd)
		return EFA_MODEL_BAD_AH;

	unsigned device = model->handles[ah].device;
	if (qp->is_cut || (model->cut >> device | model->cut >> qp->pd->device) & 1)
		return qp->answered >> device & 1 ? EFA_MODEL_STOPPED_ANSWERING
						  : EFA_MODEL_NEVER_ANSWERED;
	qp->answered |= UINT64_C(1) << device;

	struct efa_model_qp *target = number < EFA_MODEL_QPS ? model->qps[number] : NULL;
	if (!target || target->pd->device != device || target->mode.key != request->queue_key ||
	    (target->mode.state != EFA_MODEL_RTR && target->mode.state != EFA_MODEL_RTS))
		return EFA_MODEL_BAD_QP;
	*ret = target;
	return EFA_MODEL_OK;
}

static uint8_t attempt(struct efa_model_qp *qp, struct request *request, uint64_t now_ns)
{
	struct efa_model_qp *target = NULL;
	struct pieces local = { 0 };
	uint8_t status;

	if (qp->mode.state == EFA_MODEL_ERROR)
		return EFA_MODEL_FLUSHED;
	if ((status = find_local(qp, request, &local)) ||
	    (status = find_target(qp, request, &target)))
		return status;
	if (request->operation == SEND)
		return arrive(qp, target, request, &local, NULL, now_ns);

	if ((status = demanded_status(qp->pd->model)))
		return status;
	if (!target->pd->ah_of[qp->pd->device])
		return EFA_MODEL_UNKNOWN_SENDER;

	bool is_read = request->operation == READ;
	char *remote = reach(target->pd, request->remote,
			     is_read ? EFA_MODEL_REMOTE_READ : EFA_MODEL_REMOTE_WRITE);
	if (!remote)
		return EFA_MODEL_BAD_RKEY;
	if (request->has_immediate)
		return arrive(qp, target, request, &local, remote, now_ns);
	if (is_read)
		move(local.at[0].bytes, remote, request->size);
	else
		move(remote, local.at[0].bytes, request->size);
	return EFA_MODEL_OK;
}

bool efa_execute(struct efa_model_qp *qp, struct request *request, uint64_t now_ns)
{
	uint8_t status = attempt(qp, request, now_ns), retries = qp->mode.rnr_retries;

	if (status == EFA_MODEL_NO_RECEIVE && (retries == FOR_EVER || request->retries++ < retries))
		return false;
	request->status = status;
	return status != AGAIN;
}

void efa_flush_receives(struct efa_model_qp *qp, uint64_t now_ns)
{
	struct completion flushed = { .qp = qp->number,
				      .status = EFA_MODEL_FLUSHED,
				      .is_receive = true };
	struct efa_model_cq *cq = qp->setup.receive_cq;
	struct pieces unused;

	if (!cq)
		return;
	pthread_mutex_lock(&qp->receive_lock);
	pthread_mutex_lock(&cq->lock);
	while (take_receive(qp, &unused, &flushed.id)) {
		if (!efa_has_room(cq, now_ns)) {
			qp->received -= unused.count;
			break;
		}
		efa_append(cq, &flushed);
	}
	pthread_mutex_unlock(&cq->lock);
	pthread_mutex_unlock(&qp->receive_lock);
}
