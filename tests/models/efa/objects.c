/* Making and ending the engine's objects. */
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "tests/models/efa/objects.h"

void efa_breach(const char *format, ...)
{
	char sentence[256];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(sentence, sizeof(sentence), format, arguments);
	va_end(arguments);
	fprintf(stderr, "efa model: %s\n", sentence);
	abort();
}

static void *zeroed(size_t size)
{
	void *memory = aligned_alloc(128, round_up(size + 1, 128));

	if (!memory)
		efa_breach("out of memory");
	return memset(memory, 0, size);
}

static struct efa_model *lock(struct efa_model *model)
{
	pthread_rwlock_wrlock(&model->lock);
	return model;
}

static void unlock(struct efa_model *const *model)
{
	pthread_rwlock_unlock(&(*model)->lock);
}

/* Keeps the workers out to the end of the block. */
#define LOCKED(model)                                                                              \
	__attribute__((cleanup(unlock), unused)) struct efa_model *locked = lock(model)

static unsigned worker_count(const struct efa_model *model)
{
	return MAX(model->traits.threads, 1);
}

struct efa_model *efa_model_new(const struct efa_model_traits *traits)
{
	struct efa_model *model = zeroed(sizeof(*model));
	pthread_rwlockattr_t kind;
	sigset_t all, old;

	if (traits->threads > MOST_THREADS || !traits->sub_cqs || traits->sub_cqs > MOST_SUB_CQS ||
	    traits->max_inline > 32 || traits->max_inline_wide > MOST_INLINE)
		efa_breach("threads, sub_cqs or an inline size is out of range");
	model->traits = *traits;
	pthread_rwlockattr_init(&kind);
	pthread_rwlockattr_setkind_np(&kind, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP);
	pthread_rwlock_init(&model->lock, &kind);
	list_init(&model->pds);
	list_init(&model->cqs);

	/* The program's signals are not for these threads. */
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &old);
	for (unsigned i = 0; i < worker_count(model); i++) {
		struct worker *worker = &model->workers[i];

		worker->model = model;
		list_init(&worker->qps);
		if (traits->threads && pthread_create(&worker->thread, NULL, efa_work, worker))
			efa_breach("cannot start a thread");
	}
	pthread_sigmask(SIG_SETMASK, &old, NULL);
	return model;
}

void efa_model_free(struct efa_model *model)
{
	atomic_store(&model->is_ending, true);
	for (unsigned i = 0; i < model->traits.threads; i++)
		pthread_join(model->workers[i].thread, NULL);
	for (unsigned i = 0; i < EFA_MODEL_QPS; i++)
		if (model->qps[i])
			efa_model_qp_free(model->qps[i]);
	for (unsigned i = 0; i < EFA_MODEL_MRS; i++)
		free(model->regions[i]);
	list_for_each(struct efa_model_cq, cq, &model->cqs, link)
		free(cq);
	list_for_each(struct efa_model_pd, pd, &model->pds, link)
		free(pd);
	free(model);
}

void efa_model_fail(struct efa_model *model, uint32_t count, uint8_t status)
{
	LOCKED(model);

	model->fail_status = status;
	atomic_store(&model->to_fail, count);
}

void efa_model_pause(struct efa_model *model, bool is_paused)
{
	LOCKED(model);

	model->is_paused = is_paused;
}

static void check_device(unsigned device)
{
	if (device >= EFA_MODEL_DEVICES)
		efa_breach("there is no device %u", device);
}

void efa_model_cut(struct efa_model *model, unsigned device, bool is_cut)
{
	LOCKED(model);

	check_device(device);
	model->cut = (model->cut & ~(UINT64_C(1) << device)) | (uint64_t)is_cut << device;
}

struct efa_model_counts efa_model_counts(struct efa_model *model)
{
	struct efa_model_counts sum = { 0 };
	LOCKED(model);

	for (unsigned i = 0; i < worker_count(model); i++) {
		const struct efa_model_counts *counts = &model->workers[i].counts;

		sum.fetched += counts->fetched;
		sum.completed += counts->completed;
		sum.failed += counts->failed;
		sum.bytes += counts->bytes;
		sum.overtaken += counts->overtaken;
	}
	return sum;
}

struct efa_model_pd *efa_model_pd_new(struct efa_model *model, unsigned device)
{
	struct efa_model_pd *pd = zeroed(sizeof(*pd));
	LOCKED(model);

	check_device(device);
	pd->model = model;
	pd->device = device;
	list_append(&model->pds, &pd->link);
	return pd;
}

void efa_model_pd_free(struct efa_model_pd *pd)
{
	LOCKED(pd->model);

	if (pd->users)
		efa_breach("a domain was freed with %u objects in it", pd->users);
	list_remove(&pd->link);
	free(pd);
}

/* As on the device, a domain's handles for one address share a number. */
uint16_t efa_model_ah_new(struct efa_model_pd *pd, unsigned device)
{
	struct efa_model *model = pd->model;
	LOCKED(model);

	check_device(device);
	for (unsigned tries = 0; !pd->ah_of[device]; tries++) {
		unsigned index = model->next_ah++ % EFA_MODEL_AHS;

		if (tries == EFA_MODEL_AHS)
			efa_breach("more than %u address handles are open", EFA_MODEL_AHS);
		if (model->handles[index].pd)
			continue;
		model->handles[index] = (struct handle){ pd, device, 0 };
		pd->ah_of[device] = (uint16_t)(FIRST_AH + index);
	}
	model->handles[pd->ah_of[device] - FIRST_AH].users++;
	pd->users++;
	return pd->ah_of[device];
}

void efa_model_ah_free(struct efa_model_pd *pd, uint16_t number)
{
	struct handle *handle = &pd->model->handles[number % EFA_MODEL_AHS];
	LOCKED(pd->model);

	if (handle->pd != pd)
		efa_breach("address handle %u is not this domain's", number);
	pd->users--;
	if (--handle->users == 0) {
		pd->ah_of[handle->device] = 0;
		handle->pd = NULL;
	}
}

struct efa_model_keys efa_model_mr_new(struct efa_model_pd *pd, void *memory, uint64_t address,
				       uint64_t size, unsigned rights)
{
	struct region *region = zeroed(sizeof(*region));
	struct efa_model *model = pd->model;
	LOCKED(model);

	for (unsigned tries = 0; model->regions[++model->next_key % EFA_MODEL_MRS]; tries++)
		if (tries == EFA_MODEL_MRS)
			efa_breach("more than %u regions are open", EFA_MODEL_MRS);

	uint32_t key = 0x800000 | (model->next_key & 0x7fffff);
	*region = (struct region){ pd, memory, address, size, key, rights };
	model->regions[key % EFA_MODEL_MRS] = region;
	pd->users++;
	return (struct efa_model_keys){ key, key ^ REMOTE_KEY_MARK(model) };
}

void efa_model_mr_free(struct efa_model_pd *pd, struct efa_model_keys keys)
{
	struct region **region = &pd->model->regions[keys.local % EFA_MODEL_MRS];
	LOCKED(pd->model);

	if (!*region || (*region)->pd != pd)
		efa_breach("key %#x is not this domain's", keys.local);
	free(*region);
	*region = NULL;
	pd->users--;
}

struct efa_model_cq *efa_model_cq_new(struct efa_model *model,
				      const struct efa_model_cq_setup *setup)
{
	struct efa_model_cq *cq = zeroed(sizeof(*cq));
	LOCKED(model);

	if (!setup->depth || !powerof2(setup->depth) ||
	    (setup->entry_bytes != 16 && setup->entry_bytes != 32))
		efa_breach("a completion queue cannot have %u entries of %u B", setup->depth,
			   setup->entry_bytes);
	cq->model = model;
	cq->setup = *setup;
	pthread_mutex_init(&cq->lock, NULL);
	list_append(&model->cqs, &cq->link);
	return cq;
}

void efa_model_cq_free(struct efa_model_cq *cq)
{
	LOCKED(cq->model);

	if (cq->users)
		efa_breach("a completion queue was freed before its queue pairs");
	list_remove(&cq->link);
	free(cq);
}

static void check_setup(const struct efa_model_qp_setup *setup)
{
	if (!setup->depth || !powerof2(setup->depth) || !powerof2(setup->receive_depth) ||
	    MAX(setup->depth, setup->receive_depth) > 32768 ||
	    (setup->entry_bytes != 64 && setup->entry_bytes != 128))
		efa_breach("a queue pair cannot have %u entries of %u B and %u receives",
			   setup->depth, setup->entry_bytes, setup->receive_depth);
	if (setup->has_wide_ids && !setup->cq->setup.has_wide_ids)
		efa_breach("a queue pair with 64-bit ids needs a completion queue with them");
}

struct efa_model_qp *efa_model_qp_new(struct efa_model_pd *pd,
				      const struct efa_model_qp_setup *setup)
{
	struct efa_model_qp *qp = zeroed(sizeof(*qp));
	struct efa_model *model = pd->model;
	LOCKED(model);

	check_setup(setup);
	for (unsigned tries = 0; model->qps[++model->next_qp % EFA_MODEL_QPS]; tries++)
		if (tries == EFA_MODEL_QPS)
			efa_breach("more than %u queue pairs are open", EFA_MODEL_QPS);

	unsigned index = model->next_qp % EFA_MODEL_QPS;
	qp->pd = pd;
	qp->setup = *setup;
	qp->number = (uint16_t)(FIRST_QP + index);
	qp->max_batch = efa_model_max_batch(&model->traits, setup->depth, setup->entry_bytes);
	qp->random = (uint64_t)model->traits.seed << 32 | index;
	qp->storage = zeroed(setup->depth * sizeof(struct request));
	qp->requests = zeroed(setup->depth * sizeof(struct request *));
	for (uint32_t i = 0; i < setup->depth; i++)
		qp->requests[i] = &qp->storage[i];
	pthread_mutex_init(&qp->receive_lock, NULL);

	pd->users++;
	setup->cq->users++;
	if (setup->receive_cq)
		setup->receive_cq->users++;
	model->qps[index] = qp;
	list_append(&model->workers[index % worker_count(model)].qps, &qp->link);
	return qp;
}

uint16_t efa_model_qp_number(const struct efa_model_qp *qp)
{
	return qp->number;
}

static void drop_requests(struct efa_model_qp *qp)
{
	atomic_fetch_sub(&qp->setup.cq->under_way, qp->held);
	qp->held = qp->executed = 0;
}

void efa_model_qp_set(struct efa_model_qp *qp, struct efa_model_qp_mode mode)
{
	LOCKED(qp->pd->model);

	/* What was rung in the old state is judged by it. */
	qp->pd->model->workers[0].counts.fetched += efa_fetch(qp, 0);
	if (mode.state == EFA_MODEL_RESET && qp->mode.state != EFA_MODEL_RESET) {
		drop_requests(qp);
		qp->fetched = qp->latest = qp->received = 0;
		memset(qp->setup.ring, 0, (size_t)qp->setup.depth * qp->setup.entry_bytes);
		*qp->setup.doorbell = 0;
		if (qp->setup.receive_doorbell)
			*qp->setup.receive_doorbell = 0;
	}
	qp->mode = mode;
}

static void log_counts(const struct efa_model_qp *qp)
{
	const char *name = qp->pd->model->traits.log_file;
	FILE *log = name ? fopen(name, "ae") : NULL;

	if (!log)
		return;
	fprintf(log,
		"messages=%ju rdma=%ju inline=%ju wide_ids=%ju wide_entries=%ju overtaken=%ju\n",
		qp->messages, qp->fetched - qp->messages, qp->inlined, qp->with_wide_ids,
		qp->setup.entry_bytes > 64 ? qp->fetched : 0, qp->overtaken);
	fclose(log);
}

void efa_model_qp_free(struct efa_model_qp *qp)
{
	LOCKED(qp->pd->model);

	log_counts(qp);
	drop_requests(qp);
	qp->pd->model->qps[qp->number - FIRST_QP] = NULL;
	qp->pd->users--;
	qp->setup.cq->users--;
	if (qp->setup.receive_cq)
		qp->setup.receive_cq->users--;
	list_remove(&qp->link);
	free(qp->requests);
	free(qp->storage);
	free(qp);
}
