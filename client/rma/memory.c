#include "client/rma/memory.h"

#include <string.h>
#include <sys/mman.h>

#include "common/shm.h"

/* An entry of the mappings. */
struct reach {
	struct memory *owner;
	gpudx_place place; /* or 0 */
	struct list link;  /* in its region, or its peer */

	/* Of an import: one or the other. */
	void *host;
	struct gpu_mapping on_gpu;
	size_t size;
	bool is_pinned;
};

/* Only the pages that are used take memory. */
struct memory {
	struct rma rma;
	size_t size;

	/* Of a queue for kernels. */
	struct gpu gpu;
	struct cuda_stream *stream; /* not the default one, which waits for every running kernel */
	struct gpu_mapping state;
	bool is_pinned;

	uint32_t reach_count; /* none at or past this is in use */
	struct reach reaches[GPUDX_RMA_MAX_HANDLES];
	struct list peers[GPUDX_RMA_MAX_PEERS]; /* zeros until it has an import */
};

static struct memory *memory_of(const struct gpudx_queue *q)
{
	return CONTAINER_OF(q->rma, struct memory, rma);
}

static int enter(const struct memory *m, struct error *error)
{
	return CUDA_CALL(error, cuCtxPushCurrent, m->gpu.context);
}

/* With the context current. Memory that the program has pinned itself is left to it. */
static int pin(void *host, size_t size, bool *is_pinned, uint64_t *ret_address, struct error *error)
{
	struct pointer_facts facts;

	if (gpu_describe_pointer(host, &facts, error) < 0)
		return error_result(error);
	*ret_address = (uintptr_t)facts.for_kernels;
	if (facts.for_kernels)
		return 0;
	if (CUDA_CALL(error, cuMemHostRegister, host, size, CUDA_REGISTER_PORTABLE_MAPPED) < 0)
		return error_result(error);
	*is_pinned = true;
	return CUDA_CALL(error, cuMemHostGetDevicePointer, ret_address, host, 0);
}

static void unpin(const struct gpu *gpu, void *host)
{
	if (!gpu_enter(gpu))
		return;
	cuda.cuMemHostUnregister(host);
	gpu_leave();
}

static int upload(struct memory *m, const struct gpudx_rma_state *state, size_t size,
		  struct error *error)
{
	int r = CUDA_CALL(error, cuMemcpyHtoDAsync, m->state.address, state, size, m->stream);

	return r < 0 ? r : CUDA_CALL(error, cuStreamSynchronize, m->stream);
}

static int map_for_kernels(struct gpudx_queue *q, struct error *error)
{
	struct memory *m = memory_of(q);
	const struct gpudx_rma_descriptor *host = &m->rma.host;
	size_t size = sizeof(*host->header) + host->channel_count * host->channel_bytes;
	struct gpudx_rma_descriptor *d = &m->rma.gpu;
	uint64_t base = 0;
	int r = CUDA_CALL(error, cuStreamCreate, &m->stream, CUDA_STREAM_NON_BLOCKING);

	if (r == 0)
		r = pin(host->header, round_up(size, (size_t)getpagesize()), &m->is_pinned, &base,
			error);
	if (r == 0)
		r = upload(m, host->state, sizeof(*host->state), error);
	if (r < 0)
		return r;
	*d = *host;
	d->header = (struct gpudx_rma_header *)(uintptr_t)base;
	d->channels = (char *)(d->header + 1);
	d->state = (struct gpudx_rma_state *)(uintptr_t)m->state.address;
	return rma_load_kernels(q, error);
}

int rma_map(struct gpudx_queue *q, const Gpudx__V1__RmaLayout *layout, const struct wire_fds *fds,
	    struct error *error)
{
	struct memory *m = mmap(NULL, sizeof(*m), PROT_READ | PROT_WRITE,
				MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	void *base;
	int r;

	if (m == MAP_FAILED)
		return fail_errno(error, "cannot open a queue");
	madvise(m, sizeof(*m), MADV_NOHUGEPAGE);
	q->rma = &m->rma;
	if (shm_map(fds->fd[0], layout->size, &base, error) < 0)
		return error_result(error);
	m->size = layout->size;
	m->rma.host = (struct gpudx_rma_descriptor){
		.version = GPUDX_RMA_DESCRIPTOR_VERSION,
		.flags = layout->flags,
		.channel_count = layout->channels,
		.slot_bits = layout->slot_bits,
		.header = base,
		.channels = (char *)base + sizeof(struct gpudx_rma_header),
		.channel_bytes = layout->channel_bytes,
		.state = (struct gpudx_rma_state *)((char *)base + layout->state),
	};
	q->ring.header = base;
	rma_state_reset(&m->rma.host, m->rma.host.state);
	if (!q->on_gpu)
		return shm_populate(base, layout->state, error);

	m->gpu = q->gpu.gpu;
	if (gpu_import(&m->gpu, fds->fd[2], layout->gpu_state_bytes, &m->state, error) < 0 ||
	    enter(m, error) < 0)
		return error_result(error);
	r = map_for_kernels(q, error);
	gpu_leave();
	return r;
}

int rma_reset(struct gpudx_queue *q, struct error *error)
{
	size_t size = offsetof(struct gpudx_rma_state, mappings);
	autofree struct gpudx_rma_state *copy = NULL;
	struct memory *m = memory_of(q);
	int r;

	rma_state_reset(&m->rma.host, m->rma.host.state);
	if (!q->on_gpu)
		return 0;
	copy = aligned_alloc(_Alignof(struct gpudx_rma_state), sizeof(*copy));
	if (!copy)
		return fail_errno(error, "cannot reset the queue's state");
	if (enter(m, error) < 0)
		return error_result(error);
	r = CUDA_CALL(error, cuMemcpyDtoHAsync, copy, m->state.address, size, m->stream);
	if (r == 0)
		r = CUDA_CALL(error, cuStreamSynchronize, m->stream);
	if (r == 0) {
		rma_state_reset(&m->rma.host, copy);
		r = upload(m, copy, size, error);
	}
	gpu_leave();
	return r;
}

/* Stores a word of the state that the queue's threads use. */
static int store(struct memory *m, size_t offset, uint64_t value, struct error *error)
{
	int r;

	if (!m->stream) {
		__atomic_store_n((uint64_t *)((char *)m->rma.host.state + offset), value,
				 __ATOMIC_SEQ_CST);
		return 0;
	}
	if (enter(m, error) < 0)
		return error_result(error);
	r = CUDA_CALL(error, cuStreamWriteValue64, m->stream, m->state.address + offset, value, 0);
	if (r == 0)
		r = CUDA_CALL(error, cuStreamSynchronize, m->stream);
	gpu_leave();
	return r;
}

#define MAPPING(place, member)                                                                     \
	offsetof(struct gpudx_rma_state, mappings[GPUDX_PLACE_INDEX(place)].member)

static struct reach *add_reach(struct memory *m, gpudx_place place, struct list *list)
{
	struct reach *reach = &m->reaches[GPUDX_PLACE_INDEX(place)];

	m->reach_count = MAX(m->reach_count, GPUDX_PLACE_INDEX(place) + 1);
	*reach = (struct reach){ .owner = m, .place = place };
	list_append(list, &reach->link);
	return reach;
}

static int pin_for_kernels(const struct memory *m, void *host, size_t size, bool *is_pinned,
			   uint64_t *ret_address, struct error *error)
{
	int r = enter(m, error);

	if (r < 0)
		return r;
	r = pin(host, size, is_pinned, ret_address, error);
	*ret_address |= GPUDX_MAPPING_NO_ADDS;
	gpu_leave();
	return r;
}

int rma_reach_region(struct gpudx_queue *q, gpudx_place place, struct gpudx_region *region,
		     struct error *error)
{
	uint64_t address = (uintptr_t)region->data;
	struct memory *m = memory_of(q);
	int r = 0;

	if (region->on_gpu && (!q->on_gpu || region->gpu.device != m->gpu.device))
		return 0;
	if (q->on_gpu && !region->on_gpu) {
		if (!region->is_pinned)
			region->gpu = m->gpu;
		r = pin_for_kernels(m, region->data, region->size, &region->is_pinned, &address,
				    error);
	}
	add_reach(m, place, &region->reaches);
	if (r == 0)
		r = store(m, MAPPING(place, address), address, error);
	return r < 0 ? r : store(m, MAPPING(place, last), place + region->asked_size - 1, error);
}

int rma_reach_import(struct gpudx_queue *q, uint32_t peer, const Gpudx__V1__RmaResult *import,
		     int fd, struct error *error)
{
	struct memory *m = memory_of(q);
	struct reach *reach;
	uint64_t address;
	int r;

	if (!m->peers[peer].next)
		list_init(&m->peers[peer]);
	reach = add_reach(m, import->place, &m->peers[peer]);
	reach->size = import->map_bytes;
	if (import->memory == GPUDX__V1__MEMORY__GPU) {
		r = gpu_import(&m->gpu, fd, reach->size, &reach->on_gpu, error);
		address = reach->on_gpu.address | (import->other_gpu ? GPUDX_MAPPING_NO_ADDS : 0);
	} else {
		r = shm_map(fd, reach->size, &reach->host, error);
		address = (uintptr_t)reach->host;
		if (r == 0)
			r = q->on_gpu ? pin_for_kernels(m, reach->host, reach->size,
							&reach->is_pinned, &address, error)
				      : shm_populate(reach->host, reach->size, error);
	}
	return r < 0 ? r
		     : store(m, MAPPING(import->place, address), address | GPUDX_MAPPING_IMPORT,
			     error);
}

bool rma_has_mapped(const struct gpudx_queue *q, gpudx_place place, uint64_t size)
{
	const struct reach *reach = &memory_of(q)->reaches[GPUDX_PLACE_INDEX(place)];
	uint64_t offset = place - reach->place;

	return reach->place && offset < reach->size && size <= reach->size - offset;
}

static void forget(struct reach *reach)
{
	struct error unused;

	store(reach->owner, MAPPING(reach->place, last), 0, &unused);
	store(reach->owner, MAPPING(reach->place, address), 0, &unused);
	if (reach->is_pinned)
		unpin(&reach->owner->gpu, reach->host);
	if (reach->host)
		munmap(reach->host, reach->size);
	if (reach->on_gpu.address)
		gpu_unmap(&reach->owner->gpu, &reach->on_gpu);
	list_remove(&reach->link);
	reach->place = 0;
}

void rma_forget_place(struct gpudx_queue *q, gpudx_place place)
{
	struct reach *reach = &memory_of(q)->reaches[GPUDX_PLACE_INDEX(place)];

	if (place && reach->place == place)
		forget(reach);
}

void rma_forget_peer(struct gpudx_queue *q, uint32_t peer)
{
	struct memory *m = memory_of(q);

	if (peer < GPUDX_RMA_MAX_PEERS && m->peers[peer].next)
		list_for_each(struct reach, reach, &m->peers[peer], link)
			forget(reach);
}

void rma_forget_region(struct gpudx_region *region)
{
	list_for_each(struct reach, reach, &region->reaches, link)
		forget(reach);
	if (region->is_pinned)
		unpin(&region->gpu, region->data);
}

void rma_unmap(struct gpudx_queue *q)
{
	struct memory *m = memory_of(q);

	for (uint32_t i = 0; i < m->reach_count; i++)
		if (m->reaches[i].place)
			forget(&m->reaches[i]);
	if (m->is_pinned)
		unpin(&m->gpu, m->rma.host.header);
	if (m->state.address)
		gpu_unmap(&m->gpu, &m->state);
	if (m->stream && gpu_enter(&m->gpu)) {
		cuda.cuStreamDestroy(m->stream);
		gpu_leave();
	}
	if (m->size)
		munmap(m->rma.host.header, m->size);
	munmap(m, sizeof(*m));
	q->rma = NULL;
	q->ring.header = NULL;
}
