#include "client/frames/gpu_mover.h"

#include <string.h>

#define BATCH_BYTES (384 * MiB) /* read and written: 0.1 ms of the GPU, for 30 µs of CUDA calls */
#define MAX_BATCH (256 * 1024)
#define LISTED 16384U
#define COPIES ((uint32_t)(2 * MiB))
#define READ_IN_PLACE 256 /* moves: a shorter list is not worth fetching first */
/* Enough loads in flight to fill PCIe. More would only crowd out the program's own kernels. */
#define BLOCKS_FROM_HOST 256
#define PATIENCE (30 * GPUDX_SECOND)

static struct gpu_mover *gpu_of(struct mover *mover)
{
	return CONTAINER_OF(mover, struct gpu_mover, mover);
}

int track_open(struct track *track, struct error *error)
{
	int r = CUDA_CALL(error, cuStreamCreate, &track->stream, CUDA_STREAM_NON_BLOCKING);

	return r < 0 ? r : CUDA_CALL(error, cuEventCreate, &track->finished, CUDA_EVENT_NO_TIMING);
}

void track_close(struct track *track)
{
	if (track->finished) {
		cuda.cuEventSynchronize(track->finished);
		cuda.cuEventDestroy(track->finished);
	}
	if (track->stream)
		cuda.cuStreamDestroy(track->stream);
	*track = (struct track){ 0 };
}

bool track_is_idle(struct gpu_mover *m, const struct track *track)
{
	int result = m->error.code ? CUDA_NOT_READY : cuda.cuEventQuery(track->finished);

	return result != CUDA_NOT_READY && cuda_check(result, "assembling frames", &m->error) == 0;
}

void track_wait(struct gpu_mover *m, const struct track *track)
{
	uint64_t start = 0;

	while (!track_is_idle(m, track) && !m->error.code)
		if (gpudx_expired(&start, PATIENCE))
			error_set(&m->error, EIO,
				  "the GPU has not run the stream's kernels for 30 s: "
				  "does a resident kernel fill it?");
}

static struct job *job_of(struct gpu_mover *m, uint64_t ticket)
{
	return &m->jobs[ticket % JOBS];
}

static int launch(struct gpu_mover *m, const struct job *job)
{
	struct plan_args plan = { m->grid,         job->plans,        job->listed,
				  job->plan_count, job->listed_count, job->moves };
	struct move_args move = m->shape;
	struct cuda_stream *stream = job->track.stream;
	uint32_t teams = MOVE_THREADS >> move.team_bits, blocks;
	int r = 0;

	move.count = job->plan_count * m->group + job->listed_count;
	move.moves = job->listed;
	if (job->plan_count || job->listed_count > READ_IN_PLACE) {
		move.moves = job->moves;
		r = kernel_launch_first(m->plan, howmany(move.count, m->group), m->group, stream,
					&plan, &m->error);
	}
	blocks = howmany(move.count * move.pieces, teams);
	if (r == 0)
		r = kernel_launch(m->move, m->from_host ? MIN(blocks, BLOCKS_FROM_HOST) : blocks,
				  MOVE_THREADS, stream, &move, &m->error);
	return r < 0 ? r : CUDA_CALL(&m->error, cuEventRecord, job->track.finished, stream);
}

static void submit(struct gpu_mover *m)
{
	struct job *next;

	if (!m->error.code && launch(m, job_of(m, m->submitted + 1)) == 0)
		m->submitted++;
	next = job_of(m, m->submitted + 1);
	if (m->submitted - m->mover.done == JOBS) {
		track_wait(m, &next->track);
		if (m->error.code)
			m->submitted--; /* write into a job that the GPU is not reading */
		else
			m->mover.done++;
	}
	next = job_of(m, m->submitted + 1);
	next->plan_count = next->listed_count = next->copied = 0;
}

void gpu_mover_poll(struct gpu_mover *m)
{
	while (m->mover.done < m->submitted &&
	       track_is_idle(m, &job_of(m, m->mover.done + 1)->track))
		m->mover.done++;
	if (m->mover.ticket > m->submitted && m->submitted - m->mover.done < 2)
		submit(m);
}

static struct job *job_with_room(struct gpu_mover *m, uint32_t copy)
{
	struct job *job = job_of(m, m->submitted + 1);

	if (job->plan_count * m->group == m->batch || job->listed_count == LISTED ||
	    job->copied + copy > COPIES) {
		submit(m);
		job = job_of(m, m->submitted + 1);
	}
	m->mover.ticket = m->submitted + 1;
	return job;
}

struct plan *gpu_mover_plan(struct gpu_mover *m)
{
	struct job *job = job_with_room(m, 0);

	prefetch_to_write(&job->plans[job->plan_count + 8]);
	return &job->plans[job->plan_count++];
}

static void move(struct mover *mover, uint8_t *to, struct payload from, uint32_t size)
{
	struct gpu_mover *m = gpu_of(mover);
	uint32_t most = m->shape.piece * m->shape.pieces;
	bool copy = from.host && !from.lasting;

	for (uint32_t at = 0; at < size; at += most) {
		struct move part = { at ? to + grid_converted(&m->grid, at) : to,
				     from.lasting ? from.lasting + at : NULL,
				     MIN(size - at, most) };
		struct job *job = job_with_room(m, copy ? part.size : 0);

		if (copy) {
			part.from = memcpy(job->copies + job->copied, from.host + at, part.size);
			job->copied += (uint32_t)round_up(part.size, 16);
		}
		job->listed[job->listed_count++] = part;
	}
}

/* Cuts the usual payload into even pieces, for teams of 8, 16 or 32 lanes. */
static struct move_args shape_for(const struct geometry *geometry, const struct grid *grid,
				  enum gpudx_sample type)
{
	uint32_t size = MIN(MAX(geometry->packet_bytes, 256), 64 * KiB), unit = 2 * grid->bits,
		 room;
	struct move_args shape = { .team_bits = 3, .coding = geometry->coding, .type = type };

	shape.coding.bits = (uint8_t)grid->bits;
	while (shape.team_bits < 5 && (uint32_t)MOVE_LANE_BYTES << shape.team_bits < size)
		shape.team_bits++;
	room = (MOVE_LANE_BYTES << shape.team_bits) / unit * unit;
	shape.pieces = howmany(size, room);
	shape.piece =
		shape.pieces == 1 ? room : (uint32_t)round_up(howmany(size, shape.pieces), unit);
	return shape;
}

static int open_job(struct gpu_mover *m, struct job *job, struct error *error)
{
	size_t plans = m->batch / m->group;
	size_t lists = round_up(plans * sizeof(struct plan) + LISTED * sizeof(struct move), 256);
	uint64_t moves = 0;
	void *pinned = NULL;
	int r = track_open(&job->track, error);

	if (r == 0)
		r = CUDA_CALL(error, cuMemHostAlloc, &pinned, lists + COPIES,
			      CUDA_REGISTER_PORTABLE_MAPPED);
	if (r < 0)
		return r;
	job->plans = pinned;
	job->listed = (struct move *)&job->plans[plans];
	job->copies = (uint8_t *)pinned + lists;
	r = CUDA_CALL(error, cuMemAlloc, &moves, (m->batch + LISTED) * sizeof(struct move));
	job->moves = (struct move *)(uintptr_t)moves;
	return r;
}

static int prepare(struct mover *mover, const struct geometry *geometry, const struct grid *grid,
		   enum gpudx_sample type, struct error *error)
{
	struct gpu_mover *m = gpu_of(mover);
	uint64_t each = geometry->packet_bytes + grid_converted(grid, geometry->packet_bytes);
	int r = 0;

	m->grid = *grid;
	m->shape = shape_for(geometry, grid, type);
	for (m->group = MAX_GROUP; m->group > MAX(grid->frame_grains, MIN_GROUP);)
		m->group /= 2;
	m->batch = (uint32_t)round_up(MIN(BATCH_BYTES / each + 1, MAX_BATCH), m->group);
	for (int i = 0; i < JOBS && r == 0; i++)
		r = open_job(m, &m->jobs[i], error);
	return r;
}

void gpu_mover_stop(struct gpu_mover *m)
{
	for (struct job *job = m->jobs; job < m->jobs + JOBS; job++) {
		track_close(&job->track);
		if (job->plans)
			cuda.cuMemFreeHost(job->plans);
		if (job->moves)
			cuda.cuMemFree((uintptr_t)job->moves);
		*job = (struct job){ 0 };
	}
}

static void *alloc(struct mover *mover, size_t size)
{
	uint64_t address = 0;

	if (gpu_enter(&gpu_of(mover)->gpu)) {
		if (cuda.cuMemAlloc(&address, size) != 0)
			address = 0;
		gpu_leave();
	}
	return (void *)(uintptr_t)address;
}

static void free_frame(struct mover *mover, void *data, void *fence)
{
	if (!gpu_enter(&gpu_of(mover)->gpu))
		return;
	if (fence) {
		cuda.cuEventSynchronize(fence);
		cuda.cuEventDestroy(fence);
	}
	cuda.cuMemFree((uintptr_t)data);
	gpu_leave();
}

bool gpu_mover_fence(struct mover *mover, void **fence, struct cuda_stream *stream)
{
	const struct gpu *gpu = &gpu_of(mover)->gpu;
	struct cuda_event *event = *fence;
	bool recorded = false;

	if (!gpu_enter(gpu))
		return false;
	if (event || cuda.cuEventCreate(&event, CUDA_EVENT_NO_TIMING) == 0) {
		*fence = event;
		if (stream)
			recorded = cuda.cuEventRecord(event, stream) == 0;
		else if (cuda.cuCtxRecordEvent)
			recorded = cuda.cuCtxRecordEvent(gpu->context, event) == 0;
	}
	if (!recorded)
		cuda.cuCtxSynchronize();
	gpu_leave();
	return recorded;
}

static bool passed(struct mover *mover, void *fence)
{
	(void)mover;
	return cuda.cuEventQuery(fence) != CUDA_NOT_READY;
}

static void destroy(struct mover *mover)
{
	free(gpu_of(mover));
}

int gpu_mover_new(const struct gpu *gpu, struct gpu_mover **ret, struct error *error)
{
	static const struct mover_ops ops = { prepare, move, alloc, free_frame, passed, destroy };
	struct gpu_mover m = { .mover = { &ops, .device = gpu->device },
			       .gpu = *gpu,
			       .from_host = true };
	int r = kernel_find(gpu, frames_kernels, "frames_survey", &m.survey, error);

	if (r == 0)
		r = kernel_find(gpu, frames_kernels, "frames_sight", &m.sight, error);
	if (r == 0)
		r = kernel_find(gpu, frames_kernels, "frames_plan", &m.plan, error);
	if (r == 0)
		r = kernel_find(gpu, frames_kernels, "frames_move", &m.move, error);
	if (r < 0)
		return r;
	*ret = malloc(sizeof(m));
	if (!*ret)
		return fail(error, ENOMEM, "no memory for a stream");
	**ret = m;
	return 0;
}
