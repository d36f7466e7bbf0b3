/* One direction of a channel, as a kernel driver lends it: ours (module.c), or the stock one. */
#pragma once

#include "drivers/litepcie/layout.h"

/* No request of a buffer that starts on a multiple of this crosses 4 KiB, which PCIe forbids. */
#define LINK_ALIGNMENT 512

/* A Reader may have asked for this much beyond what it reports, or be waiting for it. */
#define PENDING_READ_BYTES (20 * KiB)

/* What a Reader has read may wait in this much FIFO, which stopping it empties. */
#define UNSENT_BYTES (20 * KiB)

/* The most in a stage of our own. The stock driver's is there with no queue too. */
#define STAGE_BYTES (4 * MiB)

struct link {
	int fd;
	/* GPUDX_LITEPCIE_STEP. Returns whether the board is still there. */
	bool (*step)(struct link *link, struct gpudx_litepcie_step *step);
	bool is_looping;
	bool interrupts;     /* `fd` signals the next buffer after GPUDX_LITEPCIE_ARM */
	uint32_t room;       /* descriptors that the table took at the last step */
	uint32_t fifo_bytes; /* in the board, before its Writer */
	uint32_t unsent_at;  /* the level of the last FIFO after its Reader; may be absent */
	uint32_t buffer_bytes, stride;
	uint64_t data_offset; /* of the ring's data area in the region, if there is no `stage` */

	/* Buffers that the board reaches in place of the ring's, or NULL. */
	uint8_t *stage;
	uint64_t stage_bytes;
	uint32_t stage_buffers;

	struct {
		uint32_t status_at, position;
		uint32_t behind, ahead; /* how far the truth may be from the status, in buffers */
		uint64_t reported;
	} stock;
};

struct link_request {
	const struct board_keys *keys;
	const struct layout *layout;
	struct queue_options options;
	bool is_alone; /* the channel's other direction has no queue */
};

/*
 * Both check the board against the map, and start the engine. They fill in the channel's `why` if
 * they stage. With `gpu_data`, -EOPNOTSUPP says why the board cannot reach it. Close the link even
 * if they fail.
 */
int module_open(struct link *link, const struct link_request *request, struct channel *channel,
		struct error *error);
int stock_open(struct link *link, const struct link_request *request, struct channel *channel,
	       struct error *error);

/* Whether the Writer reports buffers early: 1, 0 or an error. No channel may be open. */
int module_probe_writer(const struct board_keys *keys, const struct layout *layout,
			struct error *error);

/* Whether the board shows data that it has read, and the design has yet to take; or -EIO. */
int module_holds_unsent(const struct link *link);

/* Returns once DMA has stopped. */
void link_close(struct link *link);

/* Where the stream's `number`th buffer lies in `stage`. */
static inline uint64_t link_staged(const struct link *link, uint64_t number)
{
	return number % link->stage_buffers * link->stride;
}
