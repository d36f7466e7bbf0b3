/* Feeds a script to a stream, and compares every byte and count with the oracle's. */
#pragma once

#include "tests/frames/script.h"
#include "tests/harness/check.h"

/* Where frames go. With GPUDX_MEMORY_GPU, packets are there too, or pinned, or neither. */
extern enum gpudx_memory trial_memory;

/* Reads a program's arguments, [host|gpu [PATTERN]], and starts the GPU if it is to be used. */
void trial_setup(int argc, char **argv);

/* Never at a deadline, unless that is given. */
#define open_fed(...) open_stream(NULL, 0, (struct gpudx_stream_options){ __VA_ARGS__ })
struct gpudx_stream *open_stream(struct gpudx_queue *const *queues, unsigned count,
				 struct gpudx_stream_options options);

struct gpudx_stream_stats stream_stats(const struct gpudx_stream *stream);

/* A copy of a frame's data, wherever that is. Free it. */
uint8_t *frame_bytes(const struct gpudx_frame *frame);

struct trial {
	uint32_t seed;
	struct wire wire;
	struct grid grid;
	enum gpudx_sample convert;
	enum trouble trouble;
	struct script script;
	uint32_t longest_feed; /* packets */
	uint32_t pool_frames;  /* if not 0, frames are hoarded until the stream runs out of them */
};

/* Returns how often the pool ran out. */
unsigned trial_run(const struct trial *trial);
