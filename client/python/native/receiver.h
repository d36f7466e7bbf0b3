/*
 * A stream with its queues and connection, which any number of threads may use at once. There is no
 * Python here: call it without the GIL. Failures leave a sentence in gpudx_last_error().
 */
#pragma once

#include <gpudx/frames.h>

#include "common/util.h"

#define RECEIVER_MAX_QUEUES 64

struct receiver_options {
	const char *name;
	const char *urls[RECEIVER_MAX_QUEUES];
	unsigned count;
	struct gpudx_queue_options queue;
	struct gpudx_stream_options stream;
	uint64_t idle_ns; /* of silence, after the first packet, that end the stream; or 0 */
	uint64_t limit;   /* packets that end the stream; or 0 */
	/* With no URLs. The packets must outlive receiver_close(). */
	struct {
		const void *packets;
		size_t size, stride, count;
	} fed;
};

struct receiver_stats {
	struct gpudx_stream_stats stream;
	struct gpudx_queue_stats queues; /* packets and drops, summed */
	char format[1024];
};

struct receiver;

/* Returns NULL without memory. */
struct receiver *receiver_new(void);

int receiver_open(struct receiver *rx, const struct receiver_options *options);

/* Only before other threads know the receiver. */
int receiver_get_info(struct receiver *rx, unsigned queue, struct gpudx_queue_info *info);

/* Other threads wait for their turn, so keep the timeout short. -ENODATA once ended or closed. */
int receiver_next(struct receiver *rx, const struct gpudx_frame **ret, uint64_t timeout_ns);

/* What can no longer be asked, of a closed receiver or a dead daemon, keeps its last value. */
void receiver_get_stats(struct receiver *rx, struct receiver_stats *ret);

void receiver_close(struct receiver *rx);
void receiver_free(struct receiver *rx);
