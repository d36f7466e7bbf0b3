#include "tests/models/nic/nic.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <sys/mman.h>

#include "common/util.h"
#include "tests/models/cuda/model.h"

#define REQUIRE(condition)                                                                         \
	do {                                                                                       \
		if (!(condition)) {                                                                \
			fprintf(stderr, "NIC model: %s needs %s\n", __func__, #condition);         \
			abort();                                                                   \
		}                                                                                  \
	} while (0)

#define REAL(function) ((__typeof__(&(function)))dlsym(library, #function))

/* What Linux allows of a dma-buf. */
#define DMA_BUF_ACCESS                                                                             \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |               \
	 IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_RELAXED_ORDERING)

static struct device {
	struct ibv_context *_Atomic context;
	unsigned traits;
} devices[64];

/* A registration of GPU memory. A NIC that lags has a copy; `flushed` is how that last was. */
static struct aperture {
	struct ibv_mr *mr;
	size_t size;
	char *gpu, *copy, *flushed;
} apertures[256];

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct ibv_context_ops real_ops;
static struct nic_model *model;
static void *library;
struct cuda_model_nic cuda_model_nic;

__attribute__((constructor)) static void start_model(void)
{
	const char *path = getenv("GPUDX_NIC_MODEL");
	autoclose int fd = path ? open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600) : -1;

	REQUIRE(ftruncate(fd, sizeof(*model)) == 0);
	model = mmap(NULL, sizeof(*model), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	library = dlopen("libibverbs.so.1", RTLD_NOW);
	REQUIRE(model != MAP_FAILED && library);
}

static struct device *device_of(const struct ibv_context *context)
{
	for (size_t i = 0; i < ARRAY_SIZE(devices); i++)
		if (devices[i].context == context)
			return &devices[i];
	return NULL;
}

static bool has(const struct ibv_context *context, enum nic_trait trait)
{
	return device_of(context) && (device_of(context)->traits & trait);
}

static void flush_aperture(const struct aperture *a)
{
	for (size_t line = 0; line < a->size; line += 512) {
		size_t end = MIN(line + 512, a->size);

		if (memcmp(a->copy + line, a->flushed + line, end - line) == 0)
			continue;
		for (size_t i = line; i < end; i++)
			if (a->copy[i] != a->flushed[i])
				a->gpu[i] = a->flushed[i] = a->copy[i];
	}
}

static void flush(void)
{
	pthread_mutex_lock(&mutex);
	for (size_t i = 0; i < ARRAY_SIZE(apertures); i++)
		if (apertures[i].copy)
			flush_aperture(&apertures[i]);
	model->count.flushes++;
	pthread_mutex_unlock(&mutex);
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *first, struct ibv_send_wr **refused)
{
	bool has_writes = false;

	for (const struct ibv_send_wr *r = first; r; r = r->next) {
		bool is_write = r->opcode == IBV_WR_RDMA_WRITE && r->num_sge;

		REQUIRE(r->opcode != IBV_WR_ATOMIC_FETCH_AND_ADD ||
			!has(qp->context, NIC_NO_ATOMICS));
		REQUIRE(!(r->send_flags & IBV_SEND_INLINE) || !has(qp->context, NIC_NO_INLINE));
		has_writes |= is_write;
		model->count.writes += is_write;
		model->count.inline_writes += is_write && (r->send_flags & IBV_SEND_INLINE);
		model->count.signalled_writes += is_write && (r->send_flags & IBV_SEND_SIGNALED);
		if (r->opcode == IBV_WR_SEND || r->opcode == IBV_WR_SEND_WITH_IMM)
			for (int i = 0; i < r->num_sge; i++)
				model->count.message_bytes += r->sg_list[i].length;
	}
	model->count.doorbells += has_writes;
	return real_ops.post_send(qp, first, refused);
}

/* libmlx5 copies a short message to the request's address with the CPU. */
static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *first,
			 struct ibv_recv_wr **refused)
{
	for (const struct ibv_recv_wr *r = first; r; r = r->next)
		REQUIRE(msync((void *)(r->sg_list[0].addr / 4096 * 4096), 1, MS_ASYNC) == 0);
	return real_ops.post_srq_recv(srq, first, refused);
}

static int poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *completions)
{
	while (model->is_frozen)
		usleep(1000);
	if (model->is_deaf && has(cq->context, NIC_GOES_DEAF))
		return 0;
	return real_ops.poll_cq(cq, most, completions);
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	struct ibv_context *context = REAL(ibv_open_device)(device);
	struct device *slot;

	if (!context)
		return NULL;
	pthread_mutex_lock(&mutex);
	slot = device_of(NULL);
	REQUIRE(slot);
	slot->traits = model->traits;
	slot->context = context;
	if (!real_ops.post_send)
		real_ops = context->ops;
	context->ops.post_send = post_send;
	context->ops.post_srq_recv = post_srq_recv;
	context->ops.poll_cq = poll_cq;
	cuda_model_nic.flush = slot->traits & NIC_LAGS ? flush : NULL;
	model->open_devices++;
	pthread_mutex_unlock(&mutex);
	return context;
}

int ibv_close_device(struct ibv_context *context)
{
	device_of(context)->context = NULL;
	model->open_devices--;
	return REAL(ibv_close_device)(context);
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	int r;

	if (has(context, NIC_GOES_DEAF) && atomic_exchange(&model->dies, false)) {
		*event = (struct ibv_async_event){ .event_type = IBV_EVENT_DEVICE_FATAL };
		return 0;
	}
	r = REAL(ibv_get_async_event)(context, event);
	model->count.drains += r == 0 && event->event_type == IBV_EVENT_QP_LAST_WQE_REACHED;
	return r;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *limits)
{
	int r = REAL(ibv_query_device)(context, limits);

	if (has(context, NIC_NO_WINDOWS))
		limits->device_cap_flags &=
			~(unsigned)(IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B);
	if (has(context, NIC_NO_ATOMICS))
		limits->atomic_cap = IBV_ATOMIC_NONE;
	return r;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *shape)
{
	bool has_inline = !has(pd->context, NIC_NO_INLINE);
	struct ibv_qp *qp;

	errno = EINVAL;
	if (shape->cap.max_inline_data && !has_inline)
		return NULL;
	qp = REAL(ibv_create_qp)(pd, shape);
	if (!has_inline)
		shape->cap.max_inline_data = 0;
	return qp;
}

static struct ibv_mr *register_pages(struct ibv_pd *pd, void *start, size_t size, uint64_t iova,
				     unsigned access)
{
	struct ibv_mr *mr = REAL(ibv_reg_mr_iova2)(pd, start, size, iova, access);

	REQUIRE(!(access & IBV_ACCESS_MW_BIND) || !has(pd->context, NIC_NO_WINDOWS));
	REQUIRE(!(access & IBV_ACCESS_REMOTE_ATOMIC) || !has(pd->context, NIC_NO_ATOMICS));
	model->registrations += mr != NULL;
	return mr;
}

static char *copy_of(const char *bytes, size_t size)
{
	char *copy = aligned_alloc(4096, round_up(size, 4096));

	REQUIRE(copy);
	return memcpy(copy, bytes, size);
}

/* The GPU's addresses fault, so the NIC gets a second mapping of the same pages. */
static struct ibv_mr *register_gpu(struct ibv_pd *pd, void *start, size_t size, uint64_t iova,
				   unsigned access)
{
	struct aperture a = { .size = size, .gpu = mremap(start, 0, size, MREMAP_MAYMOVE) };
	struct aperture *slot = apertures;

	REQUIRE(a.gpu != MAP_FAILED && mprotect(a.gpu, size, PROT_READ | PROT_WRITE) == 0);
	if (has(pd->context, NIC_LAGS)) {
		a.copy = copy_of(a.gpu, size);
		a.flushed = copy_of(a.copy, size);
	}
	a.mr = register_pages(pd, a.copy ? a.copy : a.gpu, size, iova, access);
	REQUIRE(a.mr);
	pthread_mutex_lock(&mutex);
	while (slot->mr)
		REQUIRE(++slot < apertures + ARRAY_SIZE(apertures));
	*slot = a;
	pthread_mutex_unlock(&mutex);
	return a.mr;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *start, size_t size, uint64_t iova,
				unsigned access)
{
	struct ibv_mr *mr = register_pages(pd, start, size, iova, access);

	if (mr || errno != EFAULT || !has(pd->context, NIC_PEERMEM))
		return mr;
	model->count.peermems++;
	return register_gpu(pd, start, size, iova, access);
}

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t size, uint64_t iova,
				 int fd, int access)
{
	struct ibv_mr *mr;
	char *start;

	if (!has(pd->context, NIC_DMA_BUF))
		return REAL(ibv_reg_dmabuf_mr)(pd, offset, size, iova, fd, access);
	errno = EINVAL;
	if ((access & ~DMA_BUF_ACCESS) || (offset ^ iova) % 4096)
		return NULL;
	start = mmap(NULL, offset + size, PROT_NONE, MAP_SHARED, fd, 0);
	if (start == MAP_FAILED)
		return NULL;
	model->count.dma_bufs++;
	mr = register_gpu(pd, start + offset, size, iova, (unsigned)access);
	munmap(start, offset + size);
	return mr;
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
	pthread_mutex_lock(&mutex);
	REQUIRE(REAL(ibv_dereg_mr)(mr) == 0);
	for (struct aperture *a = apertures; a < apertures + ARRAY_SIZE(apertures); a++) {
		if (a->mr != mr)
			continue;
		munmap(a->gpu, a->size);
		free(a->copy);
		free(a->flushed);
		*a = (struct aperture){ 0 };
	}
	model->registrations--;
	pthread_mutex_unlock(&mutex);
	return 0;
}
