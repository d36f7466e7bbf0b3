/*
 * Running an errand. The includer first defines, for its processor, a `struct site` with the
 *members `q` and `how`, and:
 *
 *	int site_call(site, request)                any call of call.h
 *	struct gpudx_span site_mark(site, channel)  posts a flush, and does not wait for it
 *	int site_await(site, channel, seq)          waits for that
 */
#pragma once

#include "dataplane/rma/typed.h"

#ifdef __cplusplus
#define ERRAND_STEP static __device__
#else
#define ERRAND_STEP static
#endif

/* Added to `freed` by a receiver that refuses: more than can have been sent. */
#define REFUSAL (UINT64_C(1) << 40)

/* A mark is 0, or this | channel:31 | the number of a flush's slot:32. */
#define MARKED (UINT64_C(1) << 63)

ERRAND_STEP int errand_wait(const struct site *site, gpudx_place word, uint64_t value)
{
	struct gpudx_rma_request r = { CALL_WAIT_SIGNAL, value, word, 0, 0, 0 };

	return site_call(site, r);
}

ERRAND_STEP int errand_send(const struct site *site, const struct errand *e,
			    struct slot_head *inbox)
{
	struct label *label = (struct label *)typed_reach(site->q, e->label_place, sizeof(*label));

	/* If the peer's inbox is no longer mapped, the daemon will refuse the signal. */
	if (label) {
		label->stamp = e->label.stamp + inbox->sent;
		label->total = e->label.total;
	}
	inbox->sent++;
	return site_call(site, e->request);
}

ERRAND_STEP int errand_room(const struct site *site, const struct errand *e,
			    const struct slot_head *inbox)
{
	int status = errand_wait(site, e->word + offsetof(struct slot_head, freed),
				 inbox->sent - e->slack);

	if (status == 0 &&
	    gpudx_has_reached(gpudx_sys_load_acquire64(&inbox->freed), inbox->sent + 1))
		return -EBADE;
	return status;
}

ERRAND_STEP int errand_arrival(const struct site *site, const struct errand *e,
			       struct slot_head *inbox)
{
	const struct label *label =
		(const struct label *)typed_reach(site->q, e->label_place, sizeof(*label));
	struct gpudx_rma_request refuse = e->request, flush = { GPUDX_OP_FLUSH, 0, 0, 0, 0, 0 };
	int status =
		errand_wait(site, e->word + offsetof(struct slot_head, arrived), inbox->taken + 1);

	if (status || gpudx_sys_load_acquire64(&label->stamp) == e->label.stamp + inbox->taken++)
		return status;
	/* Now, since the fault will discard whatever has not left. */
	refuse.addend = REFUSAL;
	if (site_call(site, refuse) == 0)
		site_call(site, flush);
	return -EBADE;
}

ERRAND_STEP int errand_marked(const struct site *site, const struct errand *e, uint64_t *mark)
{
	int status = site_call(site, e->request);
	struct gpudx_span span = gpudx_span_of(status, 0, 0);

	if (status == 0)
		span = site_mark(site, site->how.channel);
	if (span.count < 0)
		return span.count;
	*mark = MARKED | (uint64_t)site->how.channel << 32 | span.first;
	return 0;
}

ERRAND_STEP int errand_settle(const struct site *site, uint64_t *mark)
{
	uint32_t channel = (uint32_t)((*mark & ~MARKED) >> 32), seq = (uint32_t)*mark;
	struct gpudx_span span;

	if (!*mark)
		return 0;
	*mark = 0;
	if ((int32_t)(gpudx_dev_load32(&site->q->state->channels[channel].done) - seq) > 0)
		return 0;
	/*
	 * After 2^31 slots an old mark looks new. A flush after it shows that, or else answers it.
	 */
	span = site_mark(site, channel);
	if (span.count < 0)
		return span.count;
	return (int32_t)(span.first - seq) > 0 ? site_await(site, channel, seq) : 0;
}

ERRAND_STEP int errand_run(const struct site *site, const struct errand *e)
{
	void *word = typed_reach(site->q, e->word, 8);
	int status = -(int)gpudx_dev_load32(&site->q->state->status);

	if (status || e->kind == ERRAND_POST)
		return status ? status : site_call(site, e->request);
	if (!word)
		return -EBADF;
	switch (e->kind) {
	case ERRAND_SEND:
		return errand_send(site, e, (struct slot_head *)word);
	case ERRAND_MARKED:
		return errand_marked(site, e, (uint64_t *)word);
	case ERRAND_ROOM:
		return errand_room(site, e, (struct slot_head *)word);
	case ERRAND_ARRIVAL:
		return errand_arrival(site, e, (struct slot_head *)word);
	default:
		return errand_settle(site, (uint64_t *)word);
	}
}
