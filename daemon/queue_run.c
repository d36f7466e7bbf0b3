/* Starting, restarting and stopping a queue's ring and channel: the parts that block. */
#include <fcntl.h>
#include <linux/mempolicy.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "common/shm.h"
#include "daemon/queue.h"
#include "daemon/rma/rma.h"
#include "daemon/untrusted.h"

static struct queue_live *live_of(struct queue *q)
{
	return q->record.live;
}

/* Only a wish: the ring works on any node. */
static void prefer_node(void *memory, uint64_t size, int node)
{
	uint64_t mask = node == NO_NODE ? 0 : UINT64_C(1) << node;

	if (mask)
		syscall(SYS_mbind, memory, size, MPOL_PREFERRED, &mask, MAX_NODES + 1, 0);
}

static int make_record_and_bell(struct queue *q, struct error *error)
{
	int bell[2], r = record_new(&q->record, sizeof(struct queue_live), error);

	if (r)
		return r;
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, bell) < 0)
		return fail_errno(error, "the daemon cannot make a socket pair");
	q->bell = bell[0];
	q->tenant_bell = bell[1];
	untrusted_guard(q->bell);
	return 0;
}

static int make_memory(struct queue *q, struct error *error)
{
	struct ring_geometry geometry = queue_ring(q)->geometry;
	int r;

	q->memfd = shm_create("gpudx-ring", geometry.size, error);
	r = q->memfd < 0 ? q->memfd : shm_map(q->memfd, geometry.size, &q->memory, error);
	if (r)
		return r;
	prefer_node(q->memory, geometry.size, q->worker->node);
	return 0;
}

static int share_kept_fd(struct queue *q, const struct queue *with, struct error *error)
{
	q->kept_fd = with ? with->kept_fd : calloc(1, sizeof(*q->kept_fd));
	if (!q->kept_fd)
		return fail(error, ENOMEM, "the daemon is out of memory");
	q->kept_fd->references++;
	return 0;
}

static int keep(struct queue *q, const struct queue *from, struct error *error)
{
	Gpudx__State__Queue facts = GPUDX__STATE__QUEUE__INIT;
	const struct ring_geometry *g = &queue_ring(q)->geometry;
	struct channel *channel = &q->task.channel;
	bool shared = from && from->task.channel.kept_fd == channel->kept_fd;
	int r = fdstore_put(&q->kept_ring, KEPT_RING, q->id, q->memfd, error);

	if (!r)
		r = fdstore_put(&q->kept_bell, KEPT_BELL, q->id, q->bell, error);
	if (!r && channel->kept_fd >= 0)
		r = share_kept_fd(q, shared ? from : NULL, error);
	if (!r && channel->kept_fd >= 0 && !shared)
		r = fdstore_put(&q->kept_fd->kept, KEPT_DRIVER, q->id, channel->kept_fd, error);
	if (r)
		return r;

	facts.tenant = q->tenant->id;
	facts.serial = q->serial;
	facts.ring_version = GPUDX_DESCRIPTOR_VERSION;
	facts.tx = g->direction == TX;
	facts.gpu = q->task.silent;
	facts.busy_poll = q->task.busy_poll;
	facts.near_cpu = q->near_cpu;
	facts.source_port = q->source_port;
	facts.device = q->device->device.name;
	facts.driver = (char *)q->device->device.driver->name;
	facts.url = channel->url;
	facts.url_is_own = q->has_url;
	facts.kept_id = q->kept_fd ? q->kept_fd->kept.id : 0;
	facts.slot_bits = g->slot_bits;
	facts.stride = g->stride;
	facts.max_packet = g->max_packet;
	facts.words = g->words;
	facts.meta = g->meta;
	facts.done = g->done;
	facts.data = g->data;
	facts.data_bytes = g->data_bytes;
	facts.size = g->size;
	facts.has_gpu_data = channel->gpu_data != NULL;
	return record_keep(&q->record, KEPT_QUEUE, q->id, &facts.base, error);
}

static struct channel_request request_of(struct queue *q)
{
	q->task.channel.saved = live_of(q)->channel;
	q->task.channel.kept_fd = -1;
	return (struct channel_request){ .url = q->url,
					 .from = q->from ? &q->from->task.channel : NULL,
					 .user = q->tenant->peer.uid,
					 .is_for_gpu = q->task.silent,
					 .send_rate = q->task.send_rate };
}

static void attach(struct queue *q)
{
	if (q->task.channel.poll)
		q->task.poll = q->task.channel.poll;
	worker_attach(q->worker->worker, &q->task);
	q->attached = true;
	free(q->url);
	q->url = NULL;
	q->from = NULL;
}

static int open_channel(struct queue *q, struct error *error)
{
	struct ring_geometry geometry = queue_ring(q)->geometry;
	struct channel_request request = request_of(q);
	struct device *device = &q->device->device;
	int r = make_memory(q, error);

	if (r)
		return r;
	if (q->rma)
		return rma_open(q->rma, error);
	ring_init(queue_ring(q), &geometry, q->memory, &live_of(q)->ring, q->bell);
	if (q->task.channel.gpu_data)
		queue_ring(q)->shared.data = NULL;
	r = device->driver->open(device, &q->task.channel, &request, error);
	q->opened = !r;
	return r;
}

/* Returns 0 with the channel still closed, and as it was, if host memory is to be tried. */
static int open_with_gpu_data(struct queue *q, struct error *error)
{
	struct channel *channel = &q->task.channel, before = *channel;
	int r = queue_map_gpu_data(q, error);

	if (!r) {
		channel->gpu_data = &q->gpu.memory;
		channel->ring.geometry.size = ring_size_without_data(&before.ring.geometry);
		r = open_channel(q, error);
		if (r != -EOPNOTSUPP)
			return r;
		munmap(q->memory, channel->ring.geometry.size);
		q->memory = NULL;
		close_fd(&q->memfd);
		*live_of(q) = (struct queue_live){ 0 };
		*channel = before;
	}
	queue_drop_gpu_data(q);
	q->gpu.why_not = *error;
	if (q->gpu.no_fallback.code)
		return fail(error, q->gpu.no_fallback.code,
			    "%s; the ring cannot lie in GPU memory either: %s",
			    q->gpu.no_fallback.message, q->gpu.why_not.message);
	return 0;
}

int queue_start(struct queue *q, struct error *error)
{
	struct channel *channel = &q->task.channel;
	int r = make_record_and_bell(q, error);

	if (!r && q->gpu.bytes)
		r = open_with_gpu_data(q, error);
	if (!r && !q->opened)
		r = open_channel(q, error);
	if (r)
		return r;
	if (!channel->gpu_data && !*channel->why)
		snprintf(channel->why, sizeof(channel->why), "%.*s", (int)sizeof(channel->why) - 1,
			 q->gpu.why_not.message);
	if (q->require_direct && !channel->direct)
		return fail(error, EOPNOTSUPP, "the path would be staged, not direct: %s",
			    channel->why);
	if (channel->stage_bytes && q->no_stage.code)
		return fail(error, q->no_stage.code, "%s; that includes a stage: %s",
			    q->no_stage.message, channel->why);
	if (!q->rma)
		r = shm_populate(q->memory, channel->ring.geometry.size, error);
	if (!r)
		r = keep(q, q->from, error);
	if (!r)
		attach(q);
	return r;
}

static int find_ring(struct queue *q, struct error *error)
{
	struct ring_geometry geometry = queue_ring(q)->geometry;
	struct stat st;
	uint32_t status;

	/* Left where it is, the ring is ended by queue_abandon(). */
	q->bell = fdstore_take(&q->kept_bell, KEPT_BELL, q->id);
	if (q->bell < 0)
		return fail(error, ENOENT, "its bell was not kept");
	q->memfd = fdstore_take(&q->kept_ring, KEPT_RING, q->id);
	if (q->memfd < 0 || fstat(q->memfd, &st) < 0 ||
	    !ring_geometry_fits(&geometry, (uint64_t)st.st_size))
		return fail(error, EBADMSG, "its ring was not kept");
	if (shm_map(q->memfd, geometry.size, &q->memory, error) < 0)
		return error_result(error);
	if (!ring_resume(queue_ring(q), &geometry, q->memory, &live_of(q)->ring, q->bell))
		return fail(error, EBADMSG, "its ring's checkpoint is damaged");

	/* What had ended stays so. A tenant that forges this status ends only its own queue. */
	status = gpudx_sys_load32(&queue_ring(q)->shared.header->status);
	if (!q->task.ended && (status == EPROTO || status == EIO || status == EACCES))
		q->task.ended = (int)status;
	return 0;
}

/* Lest a queue that sends from a lost one keep its port, which could then not be reopened. */
static void drop_driver_fd(uint64_t id)
{
	struct kept kept = { 0 };
	int fd = fdstore_take(&kept, KEPT_DRIVER, id);

	fdstore_forget(&kept);
	close_fd(&fd);
}

int queue_restart(struct queue *q, const Gpudx__State__Queue *facts, struct error *error)
{
	struct device *device = &q->device->device;
	struct channel *channel = &q->task.channel;
	struct channel_request request = request_of(q);
	int r = find_ring(q, error);

	if (r && q->memfd >= 0)
		drop_driver_fd(q->id);
	if (!r && facts->kept_id)
		r = share_kept_fd(q, q->from, error);
	if (r)
		return r;
	if (facts->kept_id && !q->from) {
		channel->kept_fd = fdstore_take(&q->kept_fd->kept, KEPT_DRIVER, facts->kept_id);
		if (channel->kept_fd < 0)
			return fail(error, ENOENT, "its driver's descriptor was not kept");
	}
	snprintf(channel->url, sizeof(channel->url), "%s", facts->url);
	r = device->driver->resume(device, channel, &request, error);
	if (r && !q->from)
		close_fd(&channel->kept_fd);
	if (r)
		return r;
	q->opened = true;
	if (q->task.ended)
		ring_end(&channel->ring, q->task.ended);
	attach(q);
	return 0;
}

/* For a ring whose layout is unknown: the header is the same in every version. */
static void end_unmapped(int memfd, int code)
{
	struct gpudx_ring_header header;

	if (pread(memfd, &header, sizeof(header), 0) != sizeof(header) || header.status)
		return;
	header.status = (uint32_t)code;
	if (pwrite(memfd, &header.status, sizeof(header.status),
		   offsetof(struct gpudx_ring_header, status)) < 0)
		log_line(LOG_WARNING, "cannot end a ring: %s", strerror(errno));
}

void queue_stop(struct queue *q, int code)
{
	struct ring *ring = queue_ring(q);

	if (!q->attached && q->memfd >= 0)
		end_unmapped(q->memfd, code);
	/* From here on, a crash finds the queue closed; a ring without a record would mean lost. */
	fdstore_forget(&q->kept_ring);
	fdstore_forget(&q->record.kept);
	if (q->attached)
		worker_detach(q->worker->worker, &q->task);
	if (q->opened)
		q->device->device.driver->close(&q->task.channel);
	queue_drop_gpu_data(q);
	if (q->attached && q->rma) /* first, lest its tenant see the faults of closing */
		ring_end(ring, code);
	if (q->rma)
		rma_close(q->rma, code == ECANCELED);
	else if (q->attached && queue_direction(q) == TX)
		counter_add(&ring->counters.drops[DROP_CLOSED], ring_used(ring));
	if (q->attached)
		ring_end(ring, code);

	if (q->kept_fd && --q->kept_fd->references == 0) {
		fdstore_forget(&q->kept_fd->kept);
		free(q->kept_fd);
	}
	fdstore_forget(&q->kept_bell);
	record_free(&q->record);
	if (q->memory)
		munmap(q->memory, ring->geometry.size);
	/* The pages are on the daemon's account, so a tenant that ends a ring may not keep them. */
	if (q->memory && (code == ECANCELED || code == ECONNRESET || code == EPROTO))
		fallocate(q->memfd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, getpagesize(),
			  (off_t)ring->geometry.size);
	close_fd(&q->memfd);
	untrusted_close(&q->bell);
	close_fd(&q->tenant_bell);
}

void queue_abandon(uint64_t id)
{
	struct kept kept = { 0 };
	autoclose int memfd = fdstore_take(&kept, KEPT_RING, id);

	/* Its bell closes with the sweep, and that wakes a sleeper. */
	end_unmapped(memfd, ENETRESET);
	fdstore_forget(&kept);
}
