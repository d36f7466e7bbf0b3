#include <assert.h>

#include "daemon/rma/rma.h"

#define STATE(member) (sizeof(struct gpudx_rma_state) + offsetof(struct gpudx_raw_state, member))

static_assert(GPUDX_RAW_SETS == GPUDX_RMA_MAX_PEERS, "a set for each peer");
static_assert(offsetof(struct gpudx_raw_window, last) == 0, "it is stored last");

int raw_open(struct rma *rma, struct error *error)
{
	struct error unused;

	if (rma_reach_gpu_state(rma, error) < 0)
		return error_result(error);
	if (memory_check_peer_writes(&rma->gpu_state, &unused) != 1)
		return gpu_clear(&rma->gpu_state, error);
	rma->core.doorbell = DOORBELL_CPU;
	error_set(&rma->raw.why, EOPNOTSUPP,
		  "this GPU's kernels see a NIC's writes only after the CPU has flushed them");
	return 0;
}

bool raw_has_common_set(const struct rma *rma)
{
	return rma->driver->raw->nic == RAW_EFA;
}

/* EFA's ring is the device's memory as its doorbell is, so a worker's ringing would not help. */
bool raw_may_relay(const struct rma *rma)
{
	return !raw_has_common_set(rma) && rma->driver->raw->ring;
}

uint32_t raw_flags(const struct rma *rma)
{
	if (!raw_is_on(rma))
		return 0;
	if (!raw_has_common_set(rma))
		return GPUDX_RMA_HAS_MLX5;
	return GPUDX_RMA_HAS_EFA |
	       (rma->core.descriptor_version > 1 ? GPUDX_RMA_NEEDS_VERSION_2 : 0);
}

static uint32_t set_index(const struct rma *rma, uint32_t peer)
{
	return raw_has_common_set(rma) ? 0 : peer;
}

static uint64_t *bells_of(const struct rma *rma)
{
	return (uint64_t *)((char *)rma->queue->memory + rma->raw.bells_offset);
}

static bool store(const struct rma *rma, uint64_t offset, uint64_t value)
{
	struct error error;

	if (gpu_store(&rma->gpu_state, rma->stream, offset, value, &error) == 0)
		return true;
	log_limited(LOG_WARNING, NULL, "cannot change a queue's raw state: %s", error.message);
	return false;
}

struct raw_set raw_set_of(struct rma *rma, uint32_t peer)
{
	struct raw_set set = { 0 };

	rma->driver->raw->describe(&rma->core, raw_has_common_set(rma) ? RMA_NO_PEER : peer, &set);
	return set;
}

int raw_use_set(struct rma *rma, uint32_t peer, uint32_t first, const char *why_relayed,
		struct error *error)
{
	uint32_t index = set_index(rma, peer), count = raw_set_of(rma, peer).queue_count;
	struct raw_use *use = &rma->tables->sets[index];

	if (use->count)
		return fail(error, EALREADY, "the set is in use already");
	if (!count || first > GPUDX_RAW_QUEUES - count)
		return fail(error, EINVAL, "%u raw queues do not fit at %u", count, first);
	if (why_relayed && !raw_may_relay(rma))
		return fail(error, EOPNOTSUPP, "no worker can ring this device's doorbells");
	rma->raw.set_count = MAX(rma->raw.set_count, index + 1);
	if (!store(rma, STATE(set_count), rma->raw.set_count) ||
	    !store(rma, STATE(sets[index]), GPUDX_RAW_SET(first, count)))
		return fail(error, EIO, "the daemon cannot write to the GPU");

	*use = (struct raw_use){ .first = first, .count = count };
	list_init(&use->link);
	rma->raw.is_unused = false;
	if (!why_relayed)
		return 0;
	for (uint32_t i = first; i < first + count; i++)
		gpudx_sys_store64(&bells_of(rma)[i], rma->tables->rung[i] = 0);
	list_append(&rma->raw.relayed, &use->link);
	error_set(&rma->raw.why, EOPNOTSUPP, "a worker rings for the kernels: %.160s", why_relayed);
	return 0;
}

void raw_skip_set(struct rma *rma, const char *why)
{
	rma->raw.is_unused = rma->raw.set_count == 0;
	error_set(&rma->raw.why, EOPNOTSUPP, "the proxy posts%s: %.160s",
		  rma->raw.is_unused ? "" : " to some peers", why);
}

void raw_window_on(struct rma *rma, const struct rma_window *w)
{
	uint32_t index = GPUDX_PLACE_INDEX(w->place);
	union {
		struct gpudx_raw_window window;
		uint64_t words[sizeof(struct gpudx_raw_window) / sizeof(uint64_t)];
	} entry = { 0 };
	struct gpudx_raw_window *raw = &entry.window;
	bool is_stored = true;

	if (!raw_is_on(rma) || !rma->driver->raw->window(&rma->core, w, raw))
		return;
	raw->last = w->place + w->size - 1;
	if (w->uses == USE_LOCAL) {
		raw->uses = GPUDX_RAW_LOCAL |
			    (rma->core.grants[index].memory->host ? GPUDX_RAW_IN_HOST : 0);
	} else {
		const struct raw_use *use = &rma->tables->sets[set_index(rma, w->peer)];

		if (!use->count)
			return;
		raw->uses &= (uint16_t)w->uses;
		raw->peer = (uint16_t)w->peer;
		if (!raw_has_common_set(rma))
			raw->route = GPUDX_RAW_SET(use->first, use->count);
	}
	for (size_t i = ARRAY_SIZE(entry.words); is_stored && i--;)
		is_stored =
			store(rma, STATE(windows[index]) + i * sizeof(uint64_t), entry.words[i]);
	rma_handle(rma, w)->is_raw = true;
}

void raw_window_off(struct handle *h)
{
	if (h->is_raw)
		store(h->rma, STATE(windows[GPUDX_PLACE_INDEX(handle_window(h)->place)].last), 0);
	h->is_raw = false;
}

static void revoke_set(struct rma *rma, uint32_t index)
{
	struct raw_use *use = &rma->tables->sets[index];

	if (!use->count)
		return;
	store(rma, STATE(sets[index]), 0);
	list_remove(&use->link);
	use->count = 0;
	while (rma->raw.set_count && !rma->tables->sets[rma->raw.set_count - 1].count)
		rma->raw.set_count--;
	store(rma, STATE(set_count), rma->raw.set_count);
}

void raw_revoke_peer(struct rma *rma, uint32_t peer)
{
	if (!raw_is_on(rma))
		return;
	list_for_each(struct handle, h, &rma->tables->peer_handles[peer], peer_link)
		raw_window_off(h);
	if (!raw_has_common_set(rma))
		revoke_set(rma, peer);
}

void raw_revoke_common(struct rma *rma)
{
	if (raw_is_on(rma))
		revoke_set(rma, 0);
}

static bool take_failure(struct rma *rma)
{
	struct rma_queue *q = &rma->core;
	uint64_t failure = gpudx_sys_load64(&q->proxy.header->raw_failure);
	uint32_t index = (uint32_t)(failure >> 32) - 1;
	uint32_t peer = raw_has_common_set(rma) ? RMA_NO_PEER : index;

	if (!failure || q->proxy.fault.code)
		return false;
	if (index < rma->raw.set_count && rma->tables->sets[index].count) {
		rma->driver->raw->failed(q, peer, (uint32_t)failure);
		/* Kernels wait for a verdict. */
		proxy_fault(&q->proxy, FAULT_DEVICE, peer);
	} else {
		proxy_fault(&q->proxy, FAULT_GONE, RMA_NO_PEER);
	}
	return true;
}

bool raw_poll(struct rma *rma)
{
	bool has_worked = take_failure(rma);

	list_for_each(struct raw_use, use, &rma->raw.relayed, link) {
		const uint64_t *bells = bells_of(rma) + use->first;
		uint64_t *rung = rma->tables->rung + use->first;

		for (uint32_t i = 0; i < use->count; i++) {
			uint64_t value = gpudx_sys_load_acquire64(&bells[i]);

			if (value == rung[i])
				continue;
			rung[i] = value;
			rma->driver->raw->ring(&rma->core, (uint32_t)(use - rma->tables->sets), i,
					       value);
			has_worked = true;
		}
	}
	return has_worked;
}
