/*
 * A socket channel between two things that the input plays: the kernel, whose calls are wrapped,
 * and the tenant. Once that has scribbled on the ring it is promised nothing, but the daemon's own
 * state must stay sound and the kernel must be given no memory outside the ring's data. The input
 * also kills the daemon, which changes none of this.
 */
#pragma once

#include <sys/uio.h>

#include "drivers/socket/socket.h"
#include "fuzz.h"

struct rig {
	struct input in;
	size_t size; /* of the whole input */
	struct channel channel;
	struct endpoint endpoint;
	struct udp_options options;
	struct ring_saved saved;
	_Alignas(16) uint8_t batch[CHANNEL_SAVED_BYTES];
	uint8_t *memory;
	struct gpudx_claim claim;
	struct gpudx_descriptor tenant;
	bool may_scribble, scribbled;
	bool may_crash, crashed;
	bool faulted; /* the kernel has said EFAULT */
};

extern struct rig rig;

void rig_begin(enum direction direction, uint32_t slots, uint32_t max_packet, uint64_t bytes);
void rig_start(void); /* the driver, with `options` */
void rig_end(void);

/* Does not return if the input has the daemon die here: rig_poll() then resumes the channel. */
void rig_crash_point(void);

/* If this input's tenant does such things. */
void rig_scribble(void);

/* Returns where in the data area a buffer starts, having checked that all of it lies there. */
uint32_t rig_offset(const struct iovec *iov);

/* Returns what the driver's poll did, having checked it. */
int rig_poll(void);

void fuzz_rx(void);
void fuzz_tx(void);
