/* Opening, describing and closing queues. */
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "client/client.h"
#include "client/file/file.h"
#include "client/rma/memory.h"
#include "client/rma/raw.h"
#include "common/shm.h"
#include "common/url.h"

#define KNOWN_FLAGS (GPUDX_QUEUE_BUSY_POLL | GPUDX_QUEUE_REQUIRE_DIRECT)

/* Names are looked up here, so that the daemon never waits on DNS for a tenant. */
static int numeric_url(const char *text, char ret[URL_ROOM])
{
	struct gpudx_address address;
	struct url url;
	int r = url_parse(text, &url, last_error());

	if (r < 0)
		return r;
	if (strcmp(url.scheme, "udp") != 0) {
		snprintf(ret, URL_ROOM, "%s", text);
		return 0;
	}
	r = url_resolve(&url, &address, last_error());
	if (r == 0)
		url_format(&url, &address, ret);
	return r;
}

static const Gpudx__V1__Queue *facts(const struct gpudx_queue *q)
{
	return q->opened->opened_queue->queue;
}

static bool is_whole(const struct gpudx_queue *q, const struct wire_fds *fds)
{
	const Gpudx__V1__RingLayout *layout = q->opened->opened_queue->ring;

	if (q->request.direction == GPUDX__V1__DIRECTION__RMA)
		return facts(q) && q->opened->opened_queue->rma &&
		       fds->count == (q->on_gpu ? 3 : 2);
	return facts(q) && layout && fds->count == (layout->gpu_data_bytes ? 3 : 2);
}

static int map_ring(struct gpudx_queue *q, struct wire_fds *fds)
{
	const Gpudx__V1__RingLayout *layout = q->opened->opened_queue->ring;
	void *memory;
	uint8_t *base;
	int r = shm_map(fds->fd[0], layout->size, &memory, last_error());

	if (r < 0)
		return r;
	base = memory;
	q->claim = (struct gpudx_claim){ .state = gpudx_claim_state(layout->first_seq, 0) };
	q->ring =
		(struct gpudx_descriptor){ .version = GPUDX_DESCRIPTOR_VERSION,
					   .slot_bits = layout->slot_bits,
					   .stride = layout->stride,
					   .max_packet = layout->max_packet,
					   .header = memory,
					   .words = (uint64_t *)(base + layout->words),
					   .meta = (struct gpudx_ring_meta *)(base + layout->meta),
					   .done = base + layout->done,
					   .data = layout->gpu_data_bytes ? NULL
									  : base + layout->data,
					   .claim = &q->claim };
	if (!q->on_gpu)
		return shm_populate(memory, layout->size, last_error());
	if (layout->gpu_data_bytes)
		r = gpu_import(&q->gpu.gpu, fds->fd[2], layout->gpu_data_bytes, &q->gpu.data,
			       last_error());
	return r < 0 ? r : gpu_ring_attach(&q->gpu, &q->ring, layout->size, last_error());
}

static void describe_request(struct gpudx_queue *q, const Gpudx__V1__OpenQueue *kind,
			     const struct gpudx_queue_options *o)
{
	Gpudx__V1__OpenQueue *body = &q->request;

	*body = *kind;
	if (q->on_gpu)
		body->gpu_uuid =
			(ProtobufCBinaryData){ sizeof(q->gpu.gpu.uuid), q->gpu.gpu.uuid.bytes };
	body->url = q->url;
	body->memory = q->on_gpu ? GPUDX__V1__MEMORY__GPU : GPUDX__V1__MEMORY__HOST;
	body->slots = o->slots;
	body->max_packet = o->max_packet;
	body->ring_bytes = o->ring_bytes;
	body->from = o->from ? facts(o->from)->id : 0;
	body->busy_poll = !!(o->flags & GPUDX_QUEUE_BUSY_POLL);
	body->require_direct = !!(o->flags & GPUDX_QUEUE_REQUIRE_DIRECT);
	body->near_cpu = (uint32_t)(sched_getcpu() + 1);
	q->from_first_id = o->from ? o->from->first_id : 0;
}

/* Gives back all that request_queue() got, however far it came. */
static void let_go(struct gpudx_queue *q)
{
	if (q->opened)
		tenant_give_back(q->tenant, GPUDX__V1__REQUEST__KIND_CLOSE_QUEUE, facts(q)->id);
	if (q->rma) {
		pthread_mutex_lock(&q->tenant->rma_lock);
		raw_close(q);
		rma_unmap(q);
		pthread_mutex_unlock(&q->tenant->rma_lock);
	}
	gpu_ring_detach(&q->gpu);
	if (q->opened && q->ring.header)
		munmap(q->ring.header, q->opened->opened_queue->ring->size);
	close_fd(&q->bell);
	reply_free(&q->opened);
}

void queue_note_path(struct gpudx_queue *q, const char *data, const char *doorbell, const char *why)
{
	q->data = data;
	snprintf(q->doorbell, sizeof(q->doorbell), "%s", doorbell);
	snprintf(q->why + q->own_why, sizeof(q->why) - q->own_why, "%s%s",
		 q->own_why && *why ? "; " : "", why);
}

static int request_queue(struct gpudx_queue *q)
{
	Gpudx__V1__Request request = GPUDX__V1__REQUEST__INIT;
	autofds struct wire_fds fds = { 0 };
	int r;

	request.kind_case = GPUDX__V1__REQUEST__KIND_OPEN_QUEUE;
	request.open_queue = &q->request;
	r = tenant_call(q->tenant, &request, GPUDX__V1__REPLY__KIND_OPENED_QUEUE, &q->opened, &fds);
	if (r)
		return r;
	if (!is_whole(q, &fds)) {
		reply_free(&q->opened);
		return fail(last_error(), EPROTO, "the daemon sent a queue without its ring");
	}
	q->bell = take_fd(&fds.fd[1]);
	r = q->request.direction == GPUDX__V1__DIRECTION__RMA
		    ? rma_map(q, q->opened->opened_queue->rma, &fds, last_error())
		    : map_ring(q, &fds);
	queue_note_path(q, facts(q)->data, facts(q)->doorbell, facts(q)->why);
	if (!r && q->rma)
		r = raw_open(q);
	if (r) {
		let_go(q);
		return r;
	}
	if (*q->url)
		snprintf(q->url, sizeof(q->url), "%s", facts(q)->url);
	return 0;
}

static void close_file(struct gpudx_queue *q)
{
	gpu_ring_detach(&q->gpu);
	file_close(q->file);
	close_fd(&q->bell);
}

static int open_file(struct gpudx_queue *q, const char *url, const struct gpudx_queue_options *o)
{
	const struct ring *ring;
	int r;

	if (o->flags & GPUDX_QUEUE_REQUIRE_DIRECT)
		return fail(last_error(), EOPNOTSUPP,
			    "a file has no direct path: the CPU reads it");
	r = file_open(url, o, &q->file, last_error());
	if (r < 0)
		return r;
	ring = file_ring(q->file);
	q->bell = file_take_bell(q->file);
	q->claim = (struct gpudx_claim){ .state = gpudx_claim_state(RING_FIRST_SEQ, 0) };
	q->ring = ring->shared;
	q->ring.version = GPUDX_DESCRIPTOR_VERSION;
	q->ring.slot_bits = ring->geometry.slot_bits;
	q->ring.claim = &q->claim;
	if (q->on_gpu)
		r = gpu_ring_attach(&q->gpu, &q->ring, ring->geometry.size, last_error());
	if (r == 0)
		r = file_start(q->file, last_error());
	if (r < 0)
		close_file(q);
	return r;
}

static int open_remote(struct gpudx_queue *q, const Gpudx__V1__OpenQueue *kind,
		       const struct gpudx_queue_options *o)
{
	int r;

	describe_request(q, kind, o);
	r = request_queue(q);
	if (r == 0)
		q->first_id = facts(q)->id;
	return r;
}

static int check_source(const struct gpudx_tenant *t, Gpudx__V1__Direction direction,
			const char *url, const struct gpudx_queue_options *o)
{
	if (o->flags & ~(uint32_t)KNOWN_FLAGS)
		return fail(last_error(), EINVAL, "unknown queue flags in %#x", o->flags);
	if (file_is_url(url) && direction != GPUDX__V1__DIRECTION__RX)
		return fail(last_error(), EINVAL, "a file: queue can only receive");
	if (o->from && o->from->file)
		return fail(last_error(), EINVAL, "a file: queue has no address to send from");
	if (!t && !file_is_url(url))
		return fail(last_error(), EINVAL,
			    "only a file: queue opens without a tenant: call gpudx_connect()");
	return 0;
}

static void enlist(struct gpudx_queue *q)
{
	if (!q->tenant)
		return;
	pthread_mutex_lock(&q->tenant->lock);
	list_append(&q->tenant->queues, &q->link);
	if (q->tenant->ended && !q->file)
		queue_end(q, q->tenant->ended);
	pthread_mutex_unlock(&q->tenant->lock);
}

static void delist(struct gpudx_queue *q)
{
	if (!q->tenant)
		return;
	pthread_mutex_lock(&q->tenant->lock);
	list_remove(&q->link);
	pthread_mutex_unlock(&q->tenant->lock);
}

/* `kind` has the parts of the request that the options do not. */
static int open_queue(struct gpudx_tenant *t, const Gpudx__V1__OpenQueue *kind, const char *url,
		      const struct gpudx_queue_options *o, struct gpudx_queue **ret)
{
	char numeric[URL_ROOM] = "";
	struct gpudx_queue *q;
	struct gpu gpu = { 0 };
	struct error no_gpu;
	int r = check_source(t, kind->direction, url, o);

	if (r == 0 && url && !file_is_url(url))
		r = numeric_url(url, numeric);
	if (r < 0)
		return r;
	r = gpu_choose(o->memory, &gpu, &no_gpu);
	if (r < 0) {
		*last_error() = no_gpu;
		return r;
	}

	q = aligned_alloc(_Alignof(struct gpudx_queue), sizeof(*q));
	if (!q)
		return fail_errno(last_error(), "cannot open a queue");
	*q = (struct gpudx_queue){ .bell = -1,
				   .sleep_lock = PTHREAD_MUTEX_INITIALIZER,
				   .woken = PTHREAD_COND_INITIALIZER,
				   .tenant = t,
				   .on_gpu = r > 0,
				   .gpu.gpu = gpu };
	memcpy(q->url, numeric, sizeof(q->url));
	q->own_why = (size_t)snprintf(q->why, sizeof(q->why), "%s", no_gpu.message);
	r = file_is_url(url) ? open_file(q, url, o) : open_remote(q, kind, o);
	if (r) {
		free(q);
		return r;
	}
	enlist(q);
	*ret = q;
	return 0;
}

int gpudx_queue_reopen(struct gpudx_queue *q)
{
	struct gpudx_queue old;
	int r;

	if (gpudx_sys_load32(&q->ring.header->status) != ENETRESET)
		return fail(last_error(), EINVAL,
			    "only a queue that ended with -ENETRESET reopens");
	pthread_mutex_lock(&q->tenant->lock);
	list_for_each(struct gpudx_queue, other, &q->tenant->queues, link)
		if (!other->file && other->first_id == q->from_first_id)
			q->request.from = facts(other)->id;
	pthread_mutex_unlock(&q->tenant->lock);

	/*
	 * The old ring stays until the new one is there, so that a failure leaves a valid handle.
	 */
	delist(q);
	memcpy(&old, q, sizeof(old));
	q->opened = NULL;
	q->rma = NULL;
	q->ring.header = NULL;
	q->bell = -1;
	q->gpu = (struct gpu_ring){ .gpu = old.gpu.gpu };
	r = request_queue(q);
	if (r)
		memcpy(q, &old, sizeof(old));
	else
		let_go(&old);
	enlist(q);
	return r;
}

static int open_for_packets(struct gpudx_tenant *t, Gpudx__V1__Direction direction, const char *url,
			    const struct gpudx_queue_options *given, struct gpudx_queue **ret)
{
	Gpudx__V1__OpenQueue kind = GPUDX__V1__OPEN_QUEUE__INIT;
	struct gpudx_queue_options o;
	int r = read_sized(&o, sizeof(o), given, "gpudx_queue_options");

	kind.ring_version = GPUDX_DESCRIPTOR_VERSION;
	kind.direction = direction;
	return r < 0 ? r : open_queue(t, &kind, url, &o, ret);
}

int gpudx_rx_open(struct gpudx_tenant *tenant, const char *url,
		  const struct gpudx_queue_options *options, struct gpudx_queue **ret)
{
	return open_for_packets(tenant, GPUDX__V1__DIRECTION__RX, url, options, ret);
}

int gpudx_tx_open(struct gpudx_tenant *tenant, const char *url,
		  const struct gpudx_queue_options *options, struct gpudx_queue **ret)
{
	return open_for_packets(tenant, GPUDX__V1__DIRECTION__TX, url, options, ret);
}

int gpudx_rma_open_for(uint32_t kernels, struct gpudx_tenant *tenant, const char *url,
		       const struct gpudx_rma_options *options, struct gpudx_queue **ret)
{
	Gpudx__V1__OpenQueue kind = GPUDX__V1__OPEN_QUEUE__INIT;
	struct gpudx_rma_options o;
	int r = read_sized(&o, sizeof(o), options, "gpudx_rma_options");

	if (r < 0)
		return r;
	if (rma_check_version(kernels & 0xffff) < 0)
		return -EPROTONOSUPPORT;
	kind.ring_version = kernels & 0xffff;
	kind.without_nics = kernels >> 16;
	kind.direction = GPUDX__V1__DIRECTION__RMA;
	kind.channels = o.channels;
	kind.peer_timeout_ns = o.peer_timeout_ns;
	return open_queue(tenant, &kind, url,
			  &(struct gpudx_queue_options){
				  .memory = o.memory, .flags = o.flags, .slots = o.slots },
			  ret);
}

/* For other languages, and for pointers to it. Its version stays when the headers' moves on. */
int(gpudx_rma_open)(struct gpudx_tenant *tenant, const char *url,
		    const struct gpudx_rma_options *options, struct gpudx_queue **ret)
{
	return gpudx_rma_open_for(2, tenant, url, options, ret);
}

void gpudx_queue_close(struct gpudx_queue *q)
{
	struct error before = *last_error();

	if (!q)
		return;
	if (q->ring.stride)
		queue_drain(q);
	if (q->rma)
		rma_drain(q);
	*last_error() = before;

	delist(q);
	if (q->file)
		close_file(q);
	else
		let_go(q);
	free(q);
}

int queue_pin(struct gpudx_queue *q, const struct gpu *gpu, struct error *error)
{
	uint64_t size =
		q->file ? file_ring(q->file)->geometry.size : q->opened->opened_queue->ring->size;
	int r;

	if (q->gpu.registered)
		return 0;
	q->gpu.gpu = *gpu;
	r = gpu_ring_attach(&q->gpu, &q->ring, size, error);
	if (r < 0) {
		gpu_ring_detach(&q->gpu);
		q->gpu.registered = NULL;
	}
	return r;
}

int queue_fail(struct gpudx_queue *q, int status)
{
	const struct error *ending = q->file ? file_ending(q->file) : NULL;

	if (!ending || ending->code != -status)
		return fail_with_status(status);
	*last_error() = *ending;
	return status;
}

static void describe_remote(const Gpudx__V1__Queue *f, struct gpudx_queue_info *info)
{
	info->id = f->id;
	info->slots = f->slots;
	info->ring_bytes = f->ring_bytes;
	info->burst_bytes = f->burst_bytes;
	info->local.port = f->local_port;
	if (f->local_ip.len == sizeof(info->local.ip))
		memcpy(info->local.ip, f->local_ip.data, f->local_ip.len);
	info->url = f->url;
	info->driver = f->driver;
}

int gpudx_queue_get_info(const struct gpudx_queue *q, struct gpudx_queue_info *info)
{
	struct gpudx_queue_info known = { .memory =
						  q->on_gpu ? GPUDX_MEMORY_GPU : GPUDX_MEMORY_HOST,
					  .data = q->data,
					  .doorbell = q->doorbell,
					  .why = q->why };

	if (q->file)
		file_describe(q->file, &known);
	else
		describe_remote(facts(q), &known);
	return write_sized(info, &known, sizeof(known), "gpudx_queue_info");
}

static uint64_t drops_for(const Gpudx__V1__Queue *queue, const char *cause)
{
	uint64_t sum = 0;

	for (size_t i = 0; i < queue->n_drops; i++)
		if (!cause || strcmp(queue->drops[i]->cause, cause) == 0)
			sum += queue->drops[i]->packets;
	return sum;
}

int queue_ask(struct gpudx_queue *q, Gpudx__V1__Reply **ret)
{
	Gpudx__V1__Request request = GPUDX__V1__REQUEST__INIT;
	Gpudx__V1__Id body = GPUDX__V1__ID__INIT;

	body.id = facts(q)->id;
	request.kind_case = GPUDX__V1__REQUEST__KIND_GET_QUEUE;
	request.get_queue = &body;
	return tenant_call(q->tenant, &request, GPUDX__V1__REPLY__KIND_QUEUE, ret, NULL);
}

static int count_remote(struct gpudx_queue *q, struct gpudx_queue_stats *ret)
{
	static const char *const malformed[] = { "runt", "bad_length", "bad_checksum", "ip_options",
						 "stray" };
	autoreply Gpudx__V1__Reply *reply = NULL;
	int r = queue_ask(q, &reply);

	if (r < 0)
		return r;
	*ret = (struct gpudx_queue_stats){
		.packets = reply->queue->packets,
		.bytes = reply->queue->bytes,
		.dropped = drops_for(reply->queue, NULL),
		.dropped_ring_full =
			drops_for(reply->queue, "ring_full") + drops_for(reply->queue, "overrun"),
		.dropped_kernel = drops_for(reply->queue, "kernel"),
		.dropped_too_large = drops_for(reply->queue, "too_large"),
		.dropped_unreachable = drops_for(reply->queue, "unreachable") +
				       drops_for(reply->queue, "link_down"),
		.dropped_refused = drops_for(reply->queue, "refused"),
		.dropped_fragments = drops_for(reply->queue, "fragments"),
		.dropped_too_far = drops_for(reply->queue, "too_far"),
		.dropped_underrun = drops_for(reply->queue, "underrun"),
	};
	for (size_t i = 0; i < ARRAY_SIZE(malformed); i++)
		ret->dropped_malformed += drops_for(reply->queue, malformed[i]);
	return 0;
}

int gpudx_queue_get_stats(struct gpudx_queue *q, struct gpudx_queue_stats *stats)
{
	struct gpudx_queue_stats known = { 0 };
	int r = 0;

	if (q->file)
		file_count(q->file, &known);
	else
		r = count_remote(q, &known);
	return r < 0 ? r : write_sized(stats, &known, sizeof(known), "gpudx_queue_stats");
}

int gpudx_queue_get_flows(struct gpudx_queue *q, struct gpudx_flow *flows, unsigned max)
{
	autofree struct gpudx_flow *known = calloc(GPUDX_MAX_FLOWS, sizeof(*known));
	int size = max ? given_size(flows, "gpudx_flow") : 0, count;

	if (size < 0)
		return size;
	if (!known)
		return fail(last_error(), ENOMEM, "out of memory");
	count = q->file ? file_flows(q->file, known, GPUDX_MAX_FLOWS) : 0;
	for (size_t i = 0; i < MIN((unsigned)count, max); i++)
		fill_sized((char *)flows + i * (size_t)size, (size_t)size, &known[i],
			   sizeof(*known));
	return count;
}

int queue_check_packets(const struct gpudx_queue *q)
{
	return q->rma ? fail(last_error(), EINVAL,
			     "an RMA queue carries no packets: use the calls of <gpudx/rma.h>")
		      : 0;
}

int queue_check_for_kernels(const struct gpudx_queue *q)
{
	if (!q->on_gpu)
		return fail(
			last_error(), EINVAL,
			"this queue is for CPU code: for kernels, open it with GPUDX_MEMORY_GPU");
	return 0;
}

int gpudx_queue_get_descriptor(const struct gpudx_queue *q, uint32_t version,
			       struct gpudx_descriptor *ret)
{
	if (queue_check_packets(q) < 0)
		return -EINVAL;
	if (version != GPUDX_DESCRIPTOR_VERSION)
		return fail(last_error(), EPROTONOSUPPORT,
			    "libgpudx " GPUDX_VERSION " has descriptor version %u, not %u",
			    GPUDX_DESCRIPTOR_VERSION, version);
	if (queue_check_for_kernels(q) < 0)
		return -EINVAL;
	*ret = q->gpu.descriptor;
	return 0;
}
