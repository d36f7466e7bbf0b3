/*
 * Moves bytes between a queue's regions and a driver's buffers, wherever the regions lie. For GPU
 * memory it uses only what leaves the SMs alone: the copy engines, stream writes, and the hands of
 * a kernel that is waiting for a signal. It belongs to whichever thread has the queue.
 *
 * Reads form one lane and writes another. A lane numbers its jobs from 1 and finishes them in
 * order. A job on host memory in an idle lane finishes within the call.
 */
#pragma once

#include "drivers/rma/rma.h"

enum stager_lane {
	STAGER_READS,
	STAGER_WRITES,
};

/* Checked bytes of an attached region. */
struct stager_spot {
	const struct memory *memory; /* NULL for none */
	uint64_t place;              /* in the attachment, not in an export */
};

/* These may block. `mailbox` is NULL unless the tenant's kernels wait on the queue. */
int stager_create(struct gpudx_rma_mailbox *mailbox, struct stager **ret, struct error *error);
void stager_destroy(struct stager *stager);

/* Names whole pages that reads and writes may use, until stager_destroy(). At most 4 times. */
int stager_add_buffers(struct stager *stager, void *buffers, size_t size, struct error *error);

/* With no job left or to come: lets the driver free its buffers. The daemon calls it at a close. */
void stager_unpin(struct stager *stager);

/* Gets ready for a region. All of a queue's GPU regions must be on one GPU. */
int stager_admit(struct stager *stager, const struct memory *memory, struct error *error);

/* Waits until all jobs have finished, or fails them after 10 s. stager_poll() then says which. */
void stager_drain(struct stager *stager);

/* The rest neither block nor allocate. These two return the job's number, or 0 for a full lane. */

uint64_t stager_read(struct stager *stager, struct stager_spot from, void *to, uint32_t size);

/*
 * Writes `size` bytes, which may be none, and then adds to `signal`, if there is one, after all
 * earlier writes. It copies up to GPUDX_SLOT_PAYLOAD bytes at once, from anywhere; more must stay
 * in the buffers until the job has finished.
 */
uint64_t stager_write(struct stager *stager, struct stager_spot to, const void *from, uint32_t size,
		      struct stager_spot signal, uint64_t addend);

/* Moves jobs along. Returns 1 if any is left or has just finished, 0 if not, or -EIO for good. */
int stager_poll(struct stager *stager);

/* The number of the lane's last job that has finished. */
uint64_t stager_finished(const struct stager *stager, enum stager_lane lane);
