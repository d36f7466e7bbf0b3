/*
 * The daemon's side of a mailbox: see <gpudx/detail/rma_layout.h>. One letter is out at a time,
 * addressed to an open ticket. The kernel takes it, or moves on to a later ticket and never will.
 */
#pragma once

#include <string.h>

#include <gpudx/detail/ring.h>
#include <gpudx/detail/rma_layout.h>

#define MAIL_MAX_ADDEND ((UINT64_C(1) << 48) - 1)

struct mail {
	struct gpudx_rma_mailbox *box; /* or NULL */
	uint32_t ticket;               /* of the latest letter */
};

enum mail_fate {
	MAIL_WAITS,
	MAIL_TAKEN,
	MAIL_MISSED,
};

static inline void mail_write(struct mail *m, uint32_t ticket, const uint64_t *fields)
{
	uint64_t mark = (uint64_t)ticket << 32;

	for (int i = 0; i < GPUDX_MAIL_FIELDS; i++) {
		gpudx_sys_store_release64(&m->box->fields[i][0], mark | (uint32_t)fields[i]);
		gpudx_sys_store_release64(&m->box->fields[i][1], mark | fields[i] >> 32);
	}
}

/* False if no kernel is waiting. */
static inline bool mail_send(struct mail *m, uint64_t to, const void *bytes, uint32_t size,
			     uint64_t signal, uint64_t addend)
{
	uint32_t ticket = m->box ? (uint32_t)(gpudx_sys_load_acquire64(&m->box->offer) >> 32) : 0;
	uint64_t fields[GPUDX_MAIL_FIELDS] = {
		[GPUDX_MAIL_TO] = to,
		[GPUDX_MAIL_SIGNAL] = signal,
		[GPUDX_MAIL_ADDEND] = (uint64_t)size << 48 | addend,
	};

	if (ticket % 2 == 0 || ticket == m->ticket || addend > MAIL_MAX_ADDEND)
		return false;
	if (size)
		memcpy(size <= 8 ? (void *)&fields[GPUDX_MAIL_VALUE] : m->box->payload, bytes,
		       size);
	mail_write(m, m->ticket = ticket, fields);
	return true;
}

static inline enum mail_fate mail_fate(struct mail *m)
{
	uint64_t offer = gpudx_sys_load_acquire64(&m->box->offer);
	bool is_taken = (uint32_t)offer == m->ticket;

	if (!is_taken && (int32_t)((uint32_t)(offer >> 32) - m->ticket) <= 0)
		return MAIL_WAITS;
	/* Tickets come round again, and must not find this letter. */
	gpudx_sys_store64(&m->box->fields[0][0], 0);
	return is_taken ? MAIL_TAKEN : MAIL_MISSED;
}
