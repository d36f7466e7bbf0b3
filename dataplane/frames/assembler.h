/* Packets in, frames out: a format's parser, a timeline and a pool, on either mover. */
#pragma once

#include "dataplane/frames/cutter.h"
#include "dataplane/frames/timeline.h"

struct arrival {
	struct payload packet;
	uint32_t size;
	uint64_t time_ns;
	const struct sighting *sighting; /* from a kernel, in place of `packet.host`; or NULL */
	uint64_t number;                 /* in its source */
};

struct assembler {
	struct format *format;
	struct gpudx_stream_options options; /* with the defaults that need no geometry */
	struct gpudx_stream_stats stats;
	struct mover *mover;

	/* Once the geometry is known: */
	struct pool *pool;
	const struct parser *parser;
	uint64_t parser_changes;
	struct geometry geometry; /* as the window sees it */
	struct timeline timeline;
	struct cutter cutter;
	int64_t waiting_step; /* of the latest packet that was EARLY */
};

/* Takes over the mover. Free the assembler even if this fails. */
int assembler_init(struct assembler *a, const struct gpudx_stream_options *options,
		   struct mover *mover, struct error *error);
void assembler_free(struct assembler *a);

/* As format_learn(). `whole` says that the lesson holds all of the stream. */
int assembler_learn(struct assembler *a, struct lesson *lesson, bool whole, struct error *error);

/* Sets the clock that deadlines go by. */
static inline void assembler_set_time(struct assembler *a, uint64_t now)
{
	a->timeline.window.now = now;
}

/* Does what a lack of frames has held up. Returns false if they are still lacking. */
bool assembler_ready(struct assembler *a);

enum take_flags {
	TAKE_PATIENTLY = 1 << 0,  /* see timeline_take() */
	TAKE_AS_LEARNED = 1 << 1, /* the format has just learned from this packet: no RELEARN */
};

enum outcome assembler_take(struct assembler *a, const struct arrival *arrival, unsigned flags);

/* The counterparts of timeline_admit_group() and timeline_take_group(). */
bool assembler_admit_group(struct assembler *a, const struct group *group, uint64_t arrival,
			   bool patient);
void assembler_take_group(struct assembler *a, const struct group *group, struct plan *plan);

/* Closes the frames that are past their deadline. Returns when to call again, or UINT64_MAX. */
uint64_t assembler_expire(struct assembler *a);

/* Closes all frames. Returns false if it needs more frames first. */
bool assembler_finish(struct assembler *a);
