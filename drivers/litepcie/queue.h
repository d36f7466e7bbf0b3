/* A channel's state. Buffers are numbered from 0, in the order of the board's stream. */
#pragma once

#include "drivers/litepcie/link.h"

/* The most that a poll copies to or from the stage, unless one buffer is more. */
#define COPY_BYTES (256 * KiB)

struct fpga_rx {
	uint32_t buffers; /* that the ring's data area is cut into; they are used in turn */
	uint32_t parts;   /* that a buffer is pushed in */
	uint64_t pushed;  /* parts */
	uint64_t done;    /* buffers that the board has written */
	uint64_t next;    /* the first that is neither published nor lost */
	uint32_t copied;  /* loop mode: those from `next` on that lie in the ring, unproven */
	uint64_t last_work;
	bool writes_early;
	struct cuda_context *flushed; /* the GPU that a flush must precede publishing on, or NULL */
};

struct fpga_tx {
	uint32_t word_bytes;
	uint64_t position; /* the next slot to look at */
	uint64_t next;     /* the next buffer to fill */
	uint64_t counted;  /* loop mode: underruns are counted up to this buffer */
	/* Packets are written to `flights`, checked to be in time (loop mode), and retired. */
	uint64_t written, checked, retired;
	uint64_t drained; /* `written`, when the board was last known to hold none of it */
	struct flight {
		uint64_t position, number;
		bool is_late;
	} flights[GPUDX_LITEPCIE_DEPTH];
};

struct fpga_queue {
	struct board *board;
	struct queue_options options;
	struct link link;
	union {
		struct fpga_rx rx;
		struct fpga_tx tx;
	};
	struct gpudx_litepcie_buffer batch[GPUDX_LITEPCIE_DEPTH];
};

/* Before the link is opened. They may settle `options.buffer_bytes`. */
int fpga_rx_plan(struct channel *channel, bool writes_early, struct error *error);
int fpga_tx_plan(struct channel *channel, uint32_t word_bytes, struct error *error);

int fpga_rx_poll(struct channel *channel);
int fpga_tx_poll(struct channel *channel);
