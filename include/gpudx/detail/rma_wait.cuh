/* How a kernel's threads wait for a signal. Use it through <gpudx/rma.cuh>. */
#ifndef GPUDX_RMA_WAIT_CUH
#define GPUDX_RMA_WAIT_CUH

#include <gpudx/detail/rma_raw.cuh>

namespace gpudx::detail
{

constexpr uint64_t next_ticket = 1ULL << 32;

/* Polls of a signal between looks at the header, which cost a trip over PCIe. */
constexpr unsigned polls_a_look = 64;
constexpr unsigned polls_a_patrol = 4 * polls_a_look;

/* Returns whether all of the mail for this ticket has come. */
__device__ __forceinline__ bool read_mail(const gpudx_rma_mailbox *box, uint32_t ticket,
					  uint64_t (&fields)[GPUDX_MAIL_FIELDS])
{
	ulonglong2 pairs[GPUDX_MAIL_FIELDS];
	bool is_whole = true;

#pragma unroll
	for (int i = 0; i < GPUDX_MAIL_FIELDS; i++)
		pairs[i] = load_pair(box->fields[i]);
#pragma unroll
	for (int i = 0; i < GPUDX_MAIL_FIELDS; i++) {
		is_whole &= pairs[i].x >> 32 == ticket && pairs[i].y >> 32 == ticket;
		fields[i] = pairs[i].y << 32 | (uint32_t)pairs[i].x;
	}
	return is_whole;
}

__device__ __forceinline__ uint64_t addend_of(const uint64_t (&fields)[GPUDX_MAIL_FIELDS])
{
	return fields[GPUDX_MAIL_ADDEND] << 16 >> 16;
}

/* The signal that a thread waits for. */
struct awaited {
	gpudx_place place;
	gpudx_rma_mapping mapping;
	const uint64_t *word;
	uint64_t value;
};

/* Mail is mostly for the signal's own region, which needs no looking up. */
__device__ __forceinline__ char *reach_near(const gpudx_rma_descriptor &q, const awaited &near,
					    gpudx_place place, uint32_t size)
{
	char *at = gpudx_mapping_reach(near.mapping, place, size, 0, 0);

	return at || size == 0 ? at : gpudx_rma_reach(&q, place, size, 0);
}

/* False if this kernel cannot reach the places, which leaves the put to the daemon. */
__device__ __forceinline__ bool deliver(const gpudx_rma_descriptor &q, const awaited &near,
					const uint64_t (&fields)[GPUDX_MAIL_FIELDS])
{
	const gpudx_rma_mailbox *box = &q.header->mailbox;
	uint32_t size = (uint32_t)(fields[GPUDX_MAIL_ADDEND] >> 48);
	char *to = reach_near(q, near, fields[GPUDX_MAIL_TO], size);
	char *signal = reach_near(q, near, fields[GPUDX_MAIL_SIGNAL], 8);

	if (!signal || (size && !to))
		return false;
	if (size <= 8) {
		store_bytes(to, fields[GPUDX_MAIL_VALUE], size);
	} else {
		uint64_t words[GPUDX_SLOT_PAYLOAD / 8];

		/* All in flight at once, and past the L1 cache, which may hold the last payload. */
#pragma unroll 4
		for (uint32_t at = 0; at < size; at += 16) {
			ulonglong2 pair =
				load_pair(reinterpret_cast<const uint64_t *>(box->payload + at));

			words[at / 8] = pair.x;
			words[at / 8 + 1] = pair.y;
		}
#pragma unroll 1
		for (uint32_t at = 0; at < size; at += 8)
			store_bytes(to + at, words[at / 8], min(size - at, 8U));
	}
	fence_gpu();
	atomicAdd(reinterpret_cast<unsigned long long *>(signal), addend_of(fields));
	return true;
}

__device__ __forceinline__ int reason_to_stop(const gpudx_rma_descriptor &q, unsigned polls,
					      uint64_t &start, uint64_t timeout_ns)
{
	uint32_t fault, ended;

	gpudx_sys_load_acquire2x32(&q.header->fault, &fault, &ended);
	if (int status = gpudx_rma_heed(&q, fault, ended))
		return status;
	if (gpudx_expired(&start, timeout_ns))
		return -ETIMEDOUT;
	return has_raw(q) && polls % polls_a_patrol == 0 ? try_again : 0;
}

/* The one waiter that reads the header, and takes mail, for them all. `offer` is open. */
__device__ __forceinline__ int watch_signal(const gpudx_rma_descriptor &q, uint64_t offer,
					    const awaited &signal, uint64_t &start,
					    uint64_t timeout_ns)
{
	gpudx_rma_mailbox *box = &q.header->mailbox;
	bool has_mailbox = q.flags & GPUDX_RMA_HAS_MAILBOX;
	int status = 0;

	if (has_mailbox)
		gpudx_sys_store64(&box->offer, offer);
	for (unsigned polls = 1;; polls++) {
		uint64_t fields[GPUDX_MAIL_FIELDS];
		/* Read beside the mail and brought up to date by hand, to save two waits. */
		uint64_t seen = has_mailbox ? gpudx_sys_load64(signal.word)
					    : gpudx_sys_load_acquire64(signal.word);
		bool has_mail = has_mailbox && read_mail(box, (uint32_t)(offer >> 32), fields);
		bool is_taken = has_mail && deliver(q, signal, fields);

		if (is_taken)
			offer = offer >> 32 << 32 | offer >> 32;
		if (is_taken && fields[GPUDX_MAIL_SIGNAL] == signal.place)
			seen += addend_of(fields);
		/* A delivery has fenced already. */
		if (gpudx_has_reached(seen, signal.value)) {
			if (has_mailbox && !is_taken)
				gpudx_sys_load_acquire64(signal.word);
			status = 0;
			break;
		}
		if (status)
			break;
		if (has_mail) {
			offer += 2 * next_ticket;
			gpudx_sys_store64(&box->offer, offer);
		}
		if (polls % polls_a_look == 0 || timeout_ns == 0)
			status = reason_to_stop(q, polls, start, timeout_ns);
		gpudx_sys_pause();
	}
	offer += next_ticket;
	if (has_mailbox)
		gpudx_sys_store64(&box->offer, offer);
	gpudx_dev_store64(&q.state->offer, offer);
	return status;
}

__device__ __forceinline__ int await_signal(const gpudx_rma_descriptor &q, gpudx_place place,
					    uint64_t value, uint64_t timeout_ns)
{
	gpudx_rma_mapping mapping = gpudx_rma_mapping_of(&q, place);
	const auto *word = reinterpret_cast<const uint64_t *>(
		gpudx_mapping_reach(mapping, place, 8, GPUDX_MAPPING_IMPORT, 0));
	uint64_t start = 0;

	if (!word || place % 8)
		return word ? -EINVAL : -EBADF;
	for (;;) {
		uint32_t status = gpudx_dev_load32(&q.state->status);
		uint64_t offer = gpudx_dev_load64(&q.state->offer);

		if (gpudx_has_reached(gpudx_sys_load_acquire64(word), value))
			return 0;
		if (status)
			return -(int)status;
		if (!(offer & next_ticket) &&
		    gpudx_dev_cas64(&q.state->offer, offer, offer + next_ticket)) {
			int r = watch_signal(q, offer + next_ticket,
					     { place, mapping, word, value }, start, timeout_ns);

			if (has_raw(q) && (r == try_again || r == -ETIMEDOUT))
				if (int failure = raw_patrol(site_of(q, {})))
					return failure;
			if (r != try_again)
				return r;
		}
		if (gpudx_expired(&start, timeout_ns))
			return -ETIMEDOUT;
		gpudx_pause();
	}
}

} // namespace gpudx::detail

#endif
