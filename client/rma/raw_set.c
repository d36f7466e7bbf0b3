#include "client/rma/raw_set.h"

#include <string.h>
#include <sys/mman.h>

enum pointer {
	RING,
	COMPLETIONS,
	DOORBELL,
	RECORD,
	SCRATCH,
	POINTERS,
};

/* What a virtual device calls registers may be ordinary pages, which pin only as such. */
static int pin(struct area *a, bool is_registers, struct error *error)
{
	struct error cause = { 0 };

	if (is_registers)
		a->is_pinned =
			CUDA_CALL(&cause, cuMemHostRegister, a->host, a->size,
				  CUDA_REGISTER_PORTABLE_MAPPED | CUDA_REGISTER_IO_MEMORY) == 0;
	if (!a->is_pinned)
		a->is_pinned = CUDA_CALL(error, cuMemHostRegister, a->host, a->size,
					 CUDA_REGISTER_PORTABLE_MAPPED) == 0;
	if (a->is_pinned)
		return CUDA_CALL(error, cuMemHostGetDevicePointer, &a->address, a->host, 0);
	if (!is_registers)
		return error_result(error);
	return fail(error, EOPNOTSUPP,
		    "the GPU cannot map the NIC's registers, which may take PeerMappingOverride=1 "
		    "(%s)",
		    cause.message);
}

static int map_area(const struct gpu *gpu, const Gpudx__V1__RawArea *facts, int fd, struct area *a,
		    struct error *error)
{
	void *host;

	if (facts->kind == GPUDX__V1__RAW_AREA__KIND__GPU) {
		if (gpu_import(gpu, fd, facts->size, &a->on_gpu, error) < 0)
			return error_result(error);
		a->address = a->on_gpu.address + facts->offset;
		return 0;
	}
	host = mmap(NULL, facts->size, PROT_READ | PROT_WRITE, MAP_SHARED, fd,
		    (off_t)facts->offset);
	if (host == MAP_FAILED)
		return fail_errno(error, "cannot map the NIC's rings");
	madvise(host, facts->size, MADV_DONTFORK);
	*a = (struct area){ .host = host, .size = facts->size };
	return pin(a, facts->kind == GPUDX__V1__RAW_AREA__KIND__REGISTERS, error);
}

static int fetch_area(struct gpudx_queue *q, uint32_t peer, const Gpudx__V1__RawSet *facts,
		      struct set *set, uint32_t index, struct error *error)
{
	bool may_relay = facts->may_relay &&
			 facts->areas[index]->kind == GPUDX__V1__RAW_AREA__KIND__REGISTERS;
	autofds struct wire_fds fds = { 0 };

	if (may_relay && set->why_relayed.code)
		return 0;
	if (rma_ask(q, RMA_CALL(GET_AREA, .peer = peer, .area = index + 1), NULL, &fds) < 0) {
		*error = *last_error();
		return error_result(error);
	}
	if (fds.count != 1)
		return fail(error, EPROTO, "the daemon sent an area without its descriptor");
	if (map_area(&q->gpu.gpu, facts->areas[index], fds.fd[0], &set->areas[index], error) == 0)
		return 0;
	if (!may_relay)
		return error_result(error);
	set->why_relayed = *error;
	return 0;
}

int set_map(struct gpudx_queue *q, uint32_t peer, const Gpudx__V1__RawSet *facts, struct set **ret,
	    struct error *error)
{
	struct set *set = calloc(1, sizeof(*set) + facts->n_areas * sizeof(*set->areas));

	if (!set)
		return fail_errno(error, "cannot map the NIC's rings");
	set->count = (uint32_t)facts->n_queues;
	set->area_count = facts->n_areas;
	for (uint32_t i = 0; i < set->area_count; i++) {
		if (fetch_area(q, peer, facts, set, i, error) < 0) {
			set_free(&q->gpu.gpu, set);
			return error_result(error);
		}
	}
	*ret = set;
	return 0;
}

static void *resolve(const struct set *set, const Gpudx__V1__RawPointer *p)
{
	if (p->area - 1 >= set->area_count)
		return NULL;
	return (void *)(uintptr_t)(set->areas[p->area - 1].address + p->offset);
}

int set_describe(const struct set *set, const Gpudx__V1__RawSet *facts, uint64_t bells,
		 struct gpudx_raw_queue *queues, struct error *error)
{
	for (uint32_t i = 0; i < set->count; i++) {
		const Gpudx__V1__RawQueue *m = facts->queues[i];
		struct gpudx_raw_geometry *g = &queues[i].geometry;

		if (m->geometry.len != sizeof(*g) || m->n_pointers != POINTERS)
			return fail(error, EPROTO,
				    "the daemon's raw queues are of another version");
		memcpy(g, m->geometry.data, sizeof(*g));
		g->ring = resolve(set, m->pointers[RING]);
		g->completions = resolve(set, m->pointers[COMPLETIONS]);
		g->doorbell = resolve(set, m->pointers[DOORBELL]);
		g->record = resolve(set, m->pointers[RECORD]);
		g->scratch = resolve(set, m->pointers[SCRATCH]);
		if (!set->why_relayed.code)
			continue;
		g->doorbell = (uint64_t *)(uintptr_t)bells + set->first + i;
		g->flags |= GPUDX_RAW_IS_REMOTE;
	}
	return 0;
}

void set_free(const struct gpu *gpu, struct set *set)
{
	for (size_t i = 0; set && i < set->area_count; i++) {
		struct area *a = &set->areas[i];

		if (a->is_pinned)
			cuda.cuMemHostUnregister(a->host);
		if (a->host)
			munmap(a->host, a->size);
		if (a->on_gpu.address)
			gpu_unmap(gpu, &a->on_gpu);
	}
	if (set && set->last_use)
		cuda.cuEventDestroy(set->last_use);
	free(set);
}
