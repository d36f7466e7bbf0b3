/* What a parser tells of one packet, and the grid that a stream's packets fill. */
#pragma once

#include "dataplane/frames/sample.h"

#define MAX_CHANNELS 4096
#define MAX_HEADER 1024U /* a parser reads no further into a packet */

enum verdict {
	VERDICT_DATA,
	VERDICT_IGNORED,
	VERDICT_UNKNOWN_CHANNEL,
	VERDICT_MALFORMED,
	VERDICT_SPECIAL, /* format_special() is to look at the whole packet */
	VERDICT_VOID,    /* ignored, but its step is no data's and so not missing: see `geometry` */
	VERDICT_BLANK,   /* ignored, but the stream ran over its step: see format_glimpse() */
	VERDICT_RELEARN, /* hold packets from this one on, and call format_learn() again */
};

/* Only `verdict` counts unless it is VERDICT_DATA; VERDICT_VOID also has `counter`. */
struct sighting {
	uint64_t counter; /* grows by geometry.period a step */
	uint64_t time;    /* for format_stamp() alone; RTP by timestamp: the timestamp */
	uint32_t sender;  /* a new value means a restart */
	uint32_t channel; /* an index into geometry.channel_ids */
	uint32_t offset;  /* of the payload in its cell */
	uint32_t size;    /* of the payload; never 0, but by timestamp */
	uint32_t start;   /* of the payload in the packet */
	uint8_t verdict;
	bool marked;
};

/*
 * Presence is kept by the grain. A payload lies inside its cell, starts on a grain, and ends on one
 * or at the cell's end; format_parse() sees to that. With a coding, a grain holds whole samples.
 */
struct geometry {
	uint64_t period;       /* whole ticks of the counter in a step, at least 1 */
	uint32_t counter_bits; /* it wraps at this width: 4 to 64 */
	uint32_t channels;
	const uint32_t *channel_ids; /* ascending; readable by the processor that parses */
	uint32_t channel_stride;     /* if the ids are evenly spaced, by how much; else 0 */
	uint32_t first_channel;

	uint32_t cell_bytes;
	uint32_t grain;
	uint32_t part_bytes;    /* what an entry of a frame's mask covers: whole grains */
	uint32_t packet_bytes;  /* the usual payload, to tell how many packets a hole is */
	uint32_t lead_bytes;    /* by how much a cell's first payload is shorter than that */
	bool one_grain_packets; /* every payload is exactly one grain, and none is marked */
	bool by_position;       /* the counter is a packet's number in its source, from 0 */
	bool one_step_frames;   /* the default. VERDICT_VOID needs it, and one channel */
	/*
	 * RTP: a cell is a packet of up to cell_bytes, on one channel, and a frame is the payloads
	 * that share `time`, end to end. Grains and parts do not apply.
	 */
	bool by_timestamp;
	uint32_t serial_bits; /* if not 0: `time` counts packets at this width, for an exact
				 `missing` */
	uint64_t step_ns;     /* how long a step lasts, or 0 if that is unknown */

	struct coding coding;
	bool is_complex;
	/* A cell's samples, complex ones counted once; time first. Valid with a coding. */
	uint32_t axes;
	int64_t shape[GPUDX_FRAME_MAX_AXES - 2];
	/*
	 * NumPy's name for those samples if the stream itself states it. Else raw frames are bytes.
	 */
	char raw_dtype[8];
};
