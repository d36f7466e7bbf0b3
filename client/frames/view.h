/*
 * What the CPU learns of packets that lie in GPU memory. As a rule a kernel parses them, and only
 * sightings come back. Whole packets are downloaded where a format must learn from them or put them
 * together, where they are strays, and for a stream whose kernels cannot move them.
 */
#pragma once

#include "client/frames/gpu_mover.h"
#include "dataplane/frames/assembler.h"

#define VIEW_BYTES (4 * MiB)

struct gpudx_stream;
struct source;

struct view {
	struct gpu gpu; /* whose memory it is */
	struct track track;
	struct view_buffers *buffers; /* pinned */
	struct {
		uint64_t from, to;
	} copied, sighted;
	uint64_t parser_changes; /* when they were sighted */
};

/* Close it even if this fails. */
int view_open(struct view *view, const struct gpu *gpu, struct error *error);
void view_close(struct view *view);

/* Gives the source's next packet a `sighting`, or a `host` copy. Returns false if the GPU fails. */
bool view_peek(struct gpudx_stream *stream, struct source *source, bool whole, struct arrival *ret);
