/* When requests are fetched, executed and reported. */
#include <inttypes.h>
#include <sys/prctl.h>
#include <time.h>

#include "tests/models/efa/objects.h"

/* One request in this many waits, long enough for a busy ring to go round. */
#define STRAGGLERS 61
#define STRAGGLE_NS 200000
#define RETRY_NS 50000
#define SPIN_NS 20000
#define LONGEST_NAP_NS 2000000

static uint64_t now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

static uint32_t random_below(struct efa_model_qp *qp, uint32_t limit)
{
	qp->random = qp->random * 6364136223846793005 + 1442695040888963407;
	return (uint32_t)((qp->random >> 32) * limit >> 32);
}

static uint32_t newly_rung(const struct efa_model_qp *qp)
{
	uint32_t doorbell = __atomic_load_n(qp->setup.doorbell, __ATOMIC_ACQUIRE);
	uint16_t count = (uint16_t)(doorbell - qp->fetched);

	/* It takes the running count, or its low half. */
	if (count > qp->setup.depth - qp->held ||
	    (doorbell > UINT16_MAX && doorbell != (uint32_t)(qp->fetched + count)))
		efa_breach("the send ring of queue pair %u is overrun, or its doorbell went back: "
			   "it says %u after %" PRIu64 ", with %u of %u entries under way",
			   qp->number, doorbell, qp->fetched, qp->held, qp->setup.depth);
	return count;
}

/*
 * Rings that come between two looks seem to be one, so a large step proves nothing. An entry that
 * is there too far ahead of the doorbell does, if the doorbell is read afterwards.
 */
static void check_batch(const struct efa_model_qp *qp)
{
	if (qp->max_batch < qp->setup.depth && efa_is_written(qp, qp->fetched + qp->max_batch) &&
	    !newly_rung(qp))
		efa_breach(
			"queue pair %u has more than max_batch, %u, entries written and not rung",
			qp->number, qp->max_batch);
}

uint32_t efa_fetch(struct efa_model_qp *qp, uint64_t now_ns)
{
	struct efa_model_cq *cq = qp->setup.cq;
	uint32_t count = newly_rung(qp);

	if (count && qp->mode.state != EFA_MODEL_RTS && qp->mode.state != EFA_MODEL_ERROR)
		efa_breach("queue pair %u was rung before it was ready to send", qp->number);
	if (count && atomic_fetch_add(&cq->under_way, count) + count > cq->setup.depth &&
	    !cq->setup.doorbell)
		efa_breach("a completion queue of %u entries is overrun by the requests under way",
			   cq->setup.depth);
	for (uint32_t i = 0; i < count; i++) {
		struct request *request = qp->requests[qp->held++];

		efa_decode(qp, qp->fetched++, request);
		qp->messages += request->operation == SEND;
		qp->inlined += request->is_inline;
		qp->with_wide_ids += request->id > UINT16_MAX;
		if (qp->pd->model->traits.reorder && random_below(qp, STRAGGLERS) == 0)
			request->not_before_ns = now_ns + random_below(qp, STRAGGLE_NS);
	}
	check_batch(qp);
	return count;
}

static void swap(struct efa_model_qp *qp, uint32_t a, uint32_t b)
{
	struct request *request = qp->requests[a];

	qp->requests[a] = qp->requests[b];
	qp->requests[b] = request;
}

static uint32_t execute_some(struct efa_model_qp *qp, struct efa_model_counts *counts,
			     uint64_t now_ns)
{
	bool reorders = qp->pd->model->traits.reorder;
	const char *cut_file = qp->pd->model->traits.cut_file;
	uint32_t before = qp->executed;

	qp->is_cut = cut_file && qp->executed < qp->held && access(cut_file, F_OK) == 0;
	for (uint32_t i = qp->executed; i < qp->held; i++) {
		if (reorders)
			swap(qp, i, i + random_below(qp, qp->held - i));

		struct request *request = qp->requests[i];
		bool is_due = request->not_before_ns <= now_ns;
		if (reorders && (!is_due || random_below(qp, 4) == 0))
			continue;
		if (!is_due)
			break;
		if (!efa_execute(qp, request, now_ns)) {
			request->not_before_ns = now_ns + RETRY_NS;
			if (!reorders)
				break;
			continue;
		}
		counts->overtaken += request->index < qp->latest;
		qp->overtaken += request->index < qp->latest;
		qp->latest = MAX(qp->latest, request->index);
		swap(qp, i, qp->executed++);
	}
	return qp->executed - before;
}

/* Takes the first `count` out, and keeps the others in their order. */
static void retire(struct efa_model_qp *qp, uint32_t count)
{
	for (uint32_t i = count; count && i < qp->held; i++)
		swap(qp, i - count, i);
	qp->executed -= count;
	qp->held -= count;
}

static uint32_t report_some(struct efa_model_qp *qp, struct efa_model_counts *counts,
			    uint64_t now_ns)
{
	bool reorders = qp->pd->model->traits.reorder;
	struct efa_model_cq *cq = qp->setup.cq;
	uint32_t count = 0, wanted = qp->executed;

	if (!wanted)
		return 0;
	if (reorders)
		wanted -= random_below(qp, wanted / 2 + 2) % (wanted + 1);
	pthread_mutex_lock(&cq->lock);
	for (; count < wanted && efa_has_room(cq, now_ns); count++) {
		if (reorders)
			swap(qp, count, count + random_below(qp, qp->executed - count));

		const struct request *request = qp->requests[count];
		/* Before the entry shows, since its reader may post again at once. */
		atomic_fetch_sub(&cq->under_way, 1);
		efa_append(cq, &(struct completion){ .id = request->id,
						     .qp = qp->number,
						     .status = request->status,
						     .operation = request->operation });
		counts->failed += request->status != EFA_MODEL_OK;
		counts->bytes += request->status == EFA_MODEL_OK ? request->size : 0;
	}
	pthread_mutex_unlock(&cq->lock);
	counts->completed += count;
	retire(qp, count);
	return count;
}

struct pass {
	bool has_moved, has_more;
};

static struct pass run_pass(struct worker *worker, uint64_t now_ns)
{
	struct efa_model *model = worker->model;
	struct pass pass = { false, false };

	pthread_rwlock_rdlock(&model->lock);
	list_for_each(struct efa_model_qp, qp, &worker->qps, link) {
		if (model->is_paused)
			break;

		uint32_t fetched = efa_fetch(qp, now_ns);

		worker->counts.fetched += fetched;
		pass.has_moved |= fetched > 0;
		pass.has_moved |= execute_some(qp, &worker->counts, now_ns) > 0;
		pass.has_moved |= report_some(qp, &worker->counts, now_ns) > 0;
		pass.has_more |= qp->held > 0;
		if (qp->mode.state == EFA_MODEL_ERROR)
			efa_flush_receives(qp, now_ns);
	}
	if (worker == model->workers) {
		list_for_each(struct efa_model_cq, cq, &model->cqs, link)
			pass.has_moved |= efa_notify(cq);
	}
	pthread_rwlock_unlock(&model->lock);
	return pass;
}

bool efa_model_step(struct efa_model *model)
{
	if (model->traits.threads)
		efa_breach("a model with threads takes its own steps");

	/* Its clock is the count of steps, so that a seed gives the same run every time. */
	model->stepped_ns += RETRY_NS;
	struct pass pass = run_pass(model->workers, model->stepped_ns);
	return pass.has_moved || pass.has_more;
}

/* It naps for a quarter of the time that it has been idle, so a pause costs in proportion. */
void *efa_work(void *worker)
{
	const struct efa_model *model = ((struct worker *)worker)->model;
	uint64_t busy_ns = now();

	prctl(PR_SET_NAME, "efa-model");
	prctl(PR_SET_TIMERSLACK, 1000UL);
	while (!atomic_load(&model->is_ending)) {
		uint64_t now_ns = now();

		if (run_pass(worker, now_ns).has_moved) {
			busy_ns = now();
		} else if (now_ns - busy_ns > SPIN_NS) {
			uint64_t nap_ns = MIN((now_ns - busy_ns) / 4 + SPIN_NS, LONGEST_NAP_NS);

			nanosleep(&(struct timespec){ .tv_nsec = (long)nap_ns }, NULL);
		}
	}
	return NULL;
}
