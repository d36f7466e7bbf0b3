#include "daemon/queue.h"

#include <string.h>
#include <sys/mman.h>

#include "common/shm.h"
#include "daemon/listener.h"

static int pick_device(struct daemon *daemon, struct queue *q, struct error *error)
{
	for (unsigned i = 0; q->url && !q->device && i < daemon->device_count; i++)
		if (strcmp(daemon->devices[i].device.driver->scheme, q->url->scheme) == 0)
			q->device = &daemon->devices[i];
	if (q->url && !q->device)
		return fail(error, EPROTONOSUPPORT,
			    "no device serves %s:// URLs: try udp://, or see 'gpudxctl devices'",
			    q->url->scheme);
	if (q->from && q->device && q->device != q->from->device)
		return fail(error, EINVAL, "`from` is a queue of another device");
	if (q->from)
		q->device = q->from->device;
	return 0;
}

static struct worker_slot *pick_worker(struct daemon *daemon, const struct queue *q)
{
	struct worker_slot *best = &daemon->workers[0];

	/* Requests and their answers on one core: the answer finds its worker awake. */
	if (q->from)
		return q->from->worker;
	for (unsigned i = 1; i < daemon->worker_count; i++)
		if (daemon->workers[i].queues < best->queues)
			best = &daemon->workers[i];
	return best;
}

static int check(const Gpudx__V1__OpenQueue *request, struct queue *from, struct error *error)
{
	if (request->ring_version != GPUDX_DESCRIPTOR_VERSION)
		return fail(error, EPROTONOSUPPORT,
			    "this daemon has ring version %d, not %u: upgrade gpudxd",
			    GPUDX_DESCRIPTOR_VERSION, request->ring_version);
	if ((unsigned)request->direction > GPUDX__V1__DIRECTION__TX ||
	    (unsigned)request->memory > GPUDX__V1__MEMORY__GPU)
		return fail(error, EINVAL, "unknown direction or kind of memory");
	if (from && (request->direction != GPUDX__V1__DIRECTION__TX ||
		     queue_ring(from)->geometry.direction != RX))
		return fail(error, EINVAL, "`from` is for a tx queue, and names an rx queue");
	if (!from && !*request->url)
		return fail(error, EINVAL, "a queue needs a URL, such as udp://127.0.0.1:4991");
	return 0;
}

int queue_new(struct daemon *daemon, const Gpudx__V1__OpenQueue *request, struct queue *from,
	      struct queue **ret, struct error *error)
{
	enum direction direction = request->direction == GPUDX__V1__DIRECTION__RX ? RX : TX;
	/* Whole cache lines, so that no two workers write to one. */
	autofree struct queue *q = aligned_alloc(128, round_up(sizeof(*q), 128));
	autofree struct url *url = malloc(sizeof(*url));
	int r = check(request, from, error);

	if (r < 0)
		return r;
	if (!q || !url)
		return fail(error, ENOMEM, "the daemon is out of memory");
	*q = (struct queue){ .task.busy_poll = request->busy_poll,
			     .task.silent = request->memory == GPUDX__V1__MEMORY__GPU,
			     .require_direct = request->require_direct,
			     .memfd = -1,
			     .bell = -1,
			     .tenant_bell = -1,
			     .url = *request->url ? url : NULL,
			     .from = from };

	r = q->url ? url_parse(request->url, q->url, error) : 0;
	if (r == 0)
		r = pick_device(daemon, q, error);
	if (r == 0)
		r = ring_plan(&queue_ring(q)->geometry, direction, request->slots,
			      request->max_packet, request->ring_bytes, error);
	if (r < 0)
		return r;

	q->task.poll = q->device->device.driver->poll[direction];
	q->worker = pick_worker(daemon, q);
	q->worker->queues++;
	q->device->queues++;
	list_init(&q->link);
	list_init(&q->tenant_link);
	if (q->url)
		url = NULL;
	*ret = q;
	q = NULL;
	return 0;
}

static int make_ring(struct queue *q, struct error *error)
{
	struct ring_geometry geometry = queue_ring(q)->geometry;
	int bell[2], r;

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, bell) < 0)
		return fail_errno(error, "the daemon cannot make a socket pair");
	q->bell = bell[0];
	q->tenant_bell = bell[1];
	refuse_descriptors(q->bell);

	q->memfd = shm_create("gpudx-ring", geometry.size, error);
	if (q->memfd < 0)
		return q->memfd;
	r = shm_map(q->memfd, geometry.size, &q->memory, error);
	if (r < 0)
		return r;
	ring_init(queue_ring(q), &geometry, q->memory, q->bell);
	return 0;
}

int queue_start(struct queue *q, uid_t user, struct error *error)
{
	struct device *device = &q->device->device;
	struct channel *channel = &q->task.channel;
	autofree struct url *url = q->url;
	struct channel_request request = { url, q->from ? &q->from->task.channel : NULL, user };
	int r = make_ring(q, error);

	q->url = NULL;
	q->from = NULL;
	if (r == 0)
		r = device->driver->open(device, channel, &request, error);
	if (r < 0)
		return r;

	if (q->require_direct && !channel->direct)
		r = fail(error, EOPNOTSUPP, "the path would be staged, not direct: %s",
			 channel->why);
	else
		r = shm_populate(q->memory, channel->ring.geometry.size, error);
	if (r < 0) {
		device->driver->close(channel);
		return r;
	}
	worker_attach(q->worker->worker, &q->task);
	q->running = true;
	return 0;
}

void queue_stop(struct queue *q, int code)
{
	if (q->running) {
		worker_detach(q->worker->worker, &q->task);
		q->device->device.driver->close(&q->task.channel);
		ring_end(queue_ring(q), code);
	}
	if (q->memory)
		munmap(q->memory, queue_ring(q)->geometry.size);
	close_fd(&q->memfd);
	close_fd(&q->bell);
	close_fd(&q->tenant_bell);
}

void queue_refresh(struct queue *q)
{
	if (q->device->device.driver->refresh)
		q->device->device.driver->refresh(&q->task.channel);
}

void queue_unlist(struct queue *q)
{
	queue_refresh(q);
	list_remove(&q->link);
	list_append(&q->device->closing, &q->link);
}

void queue_free(struct queue *q)
{
	list_remove(&q->link);
	counters_add(&q->device->closed[queue_ring(q)->geometry.direction],
		     &queue_ring(q)->counters);
	q->worker->queues--;
	q->device->queues--;
	free(q->url);
	free(q);
}
