/*
 * The mover for frames in GPU memory. Moves gather in a *job*, which goes to the GPU as one launch
 * when it is full or the GPU runs short of work. A job's number is its ticket.
 *
 * All but the mover's "any thread" operations and gpu_mover_fence() need its context current.
 */
#pragma once

#include "client/kernels.h"
#include "dataplane/frames/kernels.h"
#include "dataplane/frames/mover.h"

#define JOBS 4

/* A CUDA stream with one piece of work on it at most, so that all pieces can overlap. */
struct track {
	struct cuda_stream *stream;
	struct cuda_event *finished;
};

struct job {
	struct track track;
	struct plan *plans;  /* pinned; the start of the allocation */
	struct move *listed; /* pinned */
	uint8_t *copies;     /* pinned: payloads that would not have lasted */
	struct move *moves;  /* on the GPU */
	uint32_t plan_count, listed_count, copied;
};

struct gpu_mover {
	struct mover mover;
	struct gpu gpu;
	struct cuda_function *survey, *sight, *plan, *move;
	struct error error; /* the first failure; from then on moves are dropped */
	bool from_host;     /* the payloads cross PCIe */

	struct grid grid;
	struct move_args shape;
	uint32_t group; /* packets */
	uint32_t batch; /* packets, in whole groups, that make a launch worth its cost */
	uint64_t submitted;
	struct job jobs[JOBS];
};

int gpu_mover_new(const struct gpu *gpu, struct gpu_mover **ret, struct error *error);

/* A plan in the current job, to be filled in before the next move. */
struct plan *gpu_mover_plan(struct gpu_mover *m);

/* Brings `done` up to date, and submits the current job if the GPU has little else to do. */
void gpu_mover_poll(struct gpu_mover *m);

/* Whether another batch can be asked for without waiting. */
static inline bool gpu_mover_has_room(const struct gpu_mover *m)
{
	return m->submitted - m->mover.done < JOBS - 1;
}

/* Waits for the jobs that are running, and frees all but the frames. */
void gpu_mover_stop(struct gpu_mover *m);

/* As gpudx_frame_release_after(). Returns false if the work is over already. */
bool gpu_mover_fence(struct mover *mover, void **fence, struct cuda_stream *stream);

int track_open(struct track *track, struct error *error);
void track_close(struct track *track);

/* Whether the work has finished. If it has failed, so has the mover. */
bool track_is_idle(struct gpu_mover *m, const struct track *track);

/* Waits for that, or until the mover fails for want of an answer. */
void track_wait(struct gpu_mover *m, const struct track *track);
