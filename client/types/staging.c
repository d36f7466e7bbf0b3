#include "client/types/staging.h"

#include <pthread.h>

#include "dataplane/types/host.h"

#define SLOTS 4
#define SLOT_SIZE MiB
#define LEAST_CHUNK (64 * KiB) /* less would not pay for its launch */

/* Kept for good, since pinning takes milliseconds. There is one for each call at a time. */
struct ring {
	uint64_t context_id;
	char *slots;
	uint64_t slots_for_kernels;
	struct cuda_event *done[SLOTS]; /* by the GPU */
	struct ring *next;
};

struct transfer {
	const struct side *gpu, *host;
	uint64_t size, chunk, chunks;
	struct cuda_stream *stream;
	struct error *error;
	struct ring *ring;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ring *idle;

static void ring_destroy(struct ring *ring)
{
	for (int i = 0; i < SLOTS; i++)
		if (ring->done[i])
			cuda.cuEventDestroy(ring->done[i]);
	if (ring->slots)
		cuda.cuMemFreeHost(ring->slots);
	free(ring);
}

static int ring_create(uint64_t context_id, struct ring **ret, struct error *error)
{
	struct ring *ring = calloc(1, sizeof(*ring));
	int r;

	if (!ring)
		return fail(error, ENOMEM, "out of memory");
	ring->context_id = context_id;
	r = CUDA_CALL(error, cuMemHostAlloc, (void **)&ring->slots, SLOTS * SLOT_SIZE,
		      CUDA_REGISTER_PORTABLE_MAPPED);
	if (r == 0)
		r = CUDA_CALL(error, cuMemHostGetDevicePointer, &ring->slots_for_kernels,
			      ring->slots, 0);
	for (int i = 0; r == 0 && i < SLOTS; i++)
		r = CUDA_CALL(error, cuEventCreate, &ring->done[i], CUDA_EVENT_NO_TIMING);
	if (r != 0) {
		ring_destroy(ring);
		return r;
	}
	*ret = ring;
	return 0;
}

static int ring_take(struct ring **ret, struct error *error)
{
	struct cuda_context *context;
	struct ring **link = &idle;
	uint64_t id;
	int r = CUDA_CALL(error, cuCtxGetCurrent, &context);

	if (r == 0)
		r = CUDA_CALL(error, cuCtxGetId, context, &id);
	if (r != 0)
		return r;
	pthread_mutex_lock(&lock);
	while (*link && (*link)->context_id != id)
		link = &(*link)->next;
	*ret = *link;
	if (*ret)
		*link = (*ret)->next;
	pthread_mutex_unlock(&lock);
	return *ret ? 0 : ring_create(id, ret, error);
}

static void ring_give_back(struct ring *ring)
{
	pthread_mutex_lock(&lock);
	ring->next = idle;
	idle = ring;
	pthread_mutex_unlock(&lock);
}

static uint64_t chunk_size(const struct transfer *t, uint64_t i)
{
	return MIN(t->chunk, t->size - i * t->chunk);
}

static size_t slot_offset(uint64_t i)
{
	return i % SLOTS * SLOT_SIZE;
}

static int launch(const struct transfer *t, uint64_t i, bool is_download)
{
	uint64_t size = chunk_size(t, i), address = t->ring->slots_for_kernels + slot_offset(i);
	struct side slot = { layout_of_bytes((void *)(uintptr_t)address, size),
			     .is_across_pcie = true };
	struct side gpu = *t->gpu;
	struct launcher launcher;
	int r;

	gpu.offset += i * t->chunk;
	launcher_start(&launcher, t->stream);
	r = launcher_add(&launcher, is_download ? &slot : &gpu, is_download ? &gpu : &slot, size,
			 t->error);
	return r < 0 ? r : launcher_finish(&launcher, t->error);
}

/* Queues the GPU's part of a chunk. Bytes in a row need no kernel. */
static int queue(const struct transfer *t, uint64_t i, bool is_download)
{
	const struct gpudx_layout *layout = &t->gpu->layout;
	uint64_t address = (uintptr_t)layout->first + t->gpu->offset + i * t->chunk;
	char *slot = t->ring->slots + slot_offset(i);
	size_t size = chunk_size(t, i);
	int r;

	if (layout->body || layout->loop_count)
		r = launch(t, i, is_download);
	else if (is_download)
		r = CUDA_CALL(t->error, cuMemcpyDtoHAsync, slot, address, size, t->stream);
	else
		r = CUDA_CALL(t->error, cuMemcpyHtoDAsync, address, slot, size, t->stream);
	return r < 0 ? r : CUDA_CALL(t->error, cuEventRecord, t->ring->done[i % SLOTS], t->stream);
}

static int await_chunk(const struct transfer *t, uint64_t i)
{
	return CUDA_CALL(t->error, cuEventSynchronize, t->ring->done[i % SLOTS]);
}

static int download(const struct transfer *t)
{
	uint64_t queued = 0;
	int r = 0;

	for (uint64_t i = 0; r == 0 && i < t->chunks; i++) {
		while (r == 0 && queued < MIN(i + SLOTS, t->chunks))
			r = queue(t, queued++, true);
		if (r == 0)
			r = await_chunk(t, i);
		if (r == 0)
			host_unpack(&t->host->layout, t->host->offset + i * t->chunk,
				    t->ring->slots + slot_offset(i), chunk_size(t, i));
	}
	return r;
}

static int upload(const struct transfer *t)
{
	int r = 0;

	for (uint64_t i = 0; r == 0 && i < t->chunks; i++) {
		r = i < SLOTS ? 0 : await_chunk(t, i - SLOTS);
		if (r < 0)
			break;
		host_pack(&t->host->layout, t->host->offset + i * t->chunk,
			  t->ring->slots + slot_offset(i), chunk_size(t, i));
		r = queue(t, i, false);
	}
	return r < 0 ? r : await_chunk(t, t->chunks - 1);
}

static int run(struct transfer *t, int (*direction)(const struct transfer *))
{
	/* Also refuses a stream that is being captured, before anything is queued on it. */
	int r = CUDA_CALL(t->error, cuStreamSynchronize, t->stream);

	if (r == 0)
		r = ring_take(&t->ring, t->error);
	if (r != 0)
		return r;
	t->chunk = MIN(round_up(t->size / SLOTS + 1, LEAST_CHUNK), SLOT_SIZE);
	t->chunks = (t->size + t->chunk - 1) / t->chunk;
	r = direction(t);
	if (r < 0) /* the GPU may still be using the slots */
		cuda.cuStreamSynchronize(t->stream);
	ring_give_back(t->ring);
	return r;
}

int staging_download(const struct side *host, const struct side *gpu, uint64_t size,
		     struct cuda_stream *stream, struct error *error)
{
	return run(&(struct transfer){ gpu, host, size, .stream = stream, .error = error },
		   download);
}

int staging_upload(const struct side *gpu, const struct side *host, uint64_t size,
		   struct cuda_stream *stream, struct error *error)
{
	return run(&(struct transfer){ gpu, host, size, .stream = stream, .error = error }, upload);
}
