/* What the parts of a stream share. */
#pragma once

#include "client/frames/source.h"

#define MAX_SOURCES 64
#define NAP 50000U /* ns: nothing wakes a sleeper when the GPU has finished */
#define SURVEYS 6

/* A batch of one source's packets that the GPU is parsing, or has parsed. */
struct survey {
	struct track track;
	struct group *groups;   /* pinned */
	struct parcel *parcels; /* on the GPU */
	struct source *source;  /* NULL once it is no longer wanted */
	uint64_t first, end;
	uint64_t parser_changes;
	uint64_t ticket; /* after which no plan reads the parcels */
	bool running;
};

struct surveys {
	struct survey all[SURVEYS];
	uint32_t *channel_ids; /* on the GPU */
	bool is_open;
};

struct learning {
	bool is_on;
	size_t wanted;         /* packets from each source, before the next try */
	uint64_t since, tried; /* when data began to come, and the last try's */
};

struct gpudx_stream {
	struct assembler assembler;
	struct gpu_mover *gpu; /* NULL on the host */
	struct surveys surveys;
	struct learning learning;
	uint64_t limit;  /* on the packets that are claimed */
	uint64_t pumped; /* when packets were last looked for */
	uint64_t wake;   /* when something falls due without a packet, or UINT64_MAX */
	bool lacks_frames;
	bool finished; /* every frame has closed */
	struct error failure;

	unsigned count, turn;
	struct source sources[];
};

/* Where a failure of the GPU goes. */
static inline struct error *stream_error(struct gpudx_stream *stream)
{
	return stream->gpu ? &stream->gpu->error : &stream->failure;
}

/* Holds packets and tries to learn from them. Returns whether anything happened, or an error. */
int learning_step(struct gpudx_stream *stream, uint64_t now);
void learning_begin(struct gpudx_stream *stream);

/* Takes what packets it can. Returns whether anything happened, or an error. */
int pump(struct gpudx_stream *stream, uint64_t now);

/* The stream's parser, for a kernel. The first call uploads its channels, on `cuda_stream`. */
int surveys_parser(struct gpudx_stream *stream, struct cuda_stream *cuda_stream,
		   struct parser *ret);

/* Starts surveys of a source's packets, if there are enough of them to be worth it. */
void surveys_start(struct gpudx_stream *stream, struct source *source);

enum surveyed {
	SURVEY_TAKEN,   /* a group has been taken */
	SURVEY_RUNNING, /* wait for it */
	SURVEY_NONE,    /* the packets before `*until` are for the CPU */
};

/* Tries to take a source's next packets as a group. */
enum surveyed surveys_take(struct gpudx_stream *stream, struct source *source, bool patient,
			   uint64_t *until);

/* Whether no survey is reading packets. */
bool surveys_idle(struct gpudx_stream *stream);
void surveys_close(struct surveys *surveys);
