/* The replies that describe the daemon. */
#include "daemon/gpu.h"
#include "daemon/metrics.h"
#include "daemon/requests.h"
#include "daemon/rma/rma.h"

/* Entries a page: so few that the longest fit in one message. */
#define PAGE_TENANTS 256
#define PAGE_QUEUES 40
#define MAX_GPUS 64

static uint64_t seconds_since(uint64_t then)
{
	return (gpudx_now() - then) / GPUDX_SECOND;
}

static void add_drops(struct queue_report *report, const char *cause, const uint64_t *packets)
{
	Gpudx__V1__Drops *drops = &report->drops[report->message.n_drops];

	gpudx__v1__drops__init(drops);
	drops->cause = (char *)cause;
	drops->packets = counter_read(packets);
	report->drop_list[report->message.n_drops++] = drops;
}

static void report_ring(const struct ring *ring, struct queue_report *report)
{
	enum direction direction = ring->geometry.direction;
	Gpudx__V1__Queue *m = &report->message;

	m->direction = direction == RX ? GPUDX__V1__DIRECTION__RX : GPUDX__V1__DIRECTION__TX;
	m->slots_used = ring_used(ring);
	m->fill = ring_fill(ring);
	for (int cause = 0; cause < DROP_CAUSES; cause++)
		if (drop_name(direction, cause) && cause != DROP_CLOSED)
			add_drops(report, drop_name(direction, cause),
				  &ring->counters.drops[cause]);
}

static void report_rma(const struct rma *rma, struct queue_report *report)
{
	const struct counters *counters = &queue_ring(rma->queue)->counters;
	Gpudx__V1__RmaFacts *m = report->message.rma = &report->rma;

	report->message.direction = GPUDX__V1__DIRECTION__RMA;
	report->message.doorbell = (char *)doorbell_names[rma->doorbell];
	report->message.why = (char *)rma->why;
	add_drops(report, "discarded", &counters->drops[DISCARDED]);
	gpudx__v1__rma_facts__init(m);
	m->channels = rma->core.proxy.channel_count;
	m->peers = rma->charged_peers;
	m->handles = rma->charged_handles;
	m->faults = report->fault_list;
	m->n_faults = FAULT_CAUSES;
	for (unsigned cause = 0; cause < FAULT_CAUSES; cause++) {
		gpudx__v1__drops__init(m->faults[cause] = &report->faults[cause]);
		m->faults[cause]->cause = (char *)fault_cause_name(cause);
		m->faults[cause]->packets = counter_read(&counters->drops[cause]);
	}
	/* A job may be recovering it, after which the worker could write the next fault. */
	if (rma->is_changing || !__atomic_load_n(&rma->fault.code, __ATOMIC_ACQUIRE))
		return;
	fault_describe(&rma->fault, &rma->fault_host, report->fault_text);
	gpudx__v1__error__init(m->fault = &report->fault);
	m->fault->code = rma->fault.code;
	m->fault->message = report->fault_text;
}

Gpudx__V1__Queue *report_queue(struct queue *q, struct queue_report *report)
{
	struct channel *channel = &q->task.channel;
	const struct ring *ring = &channel->ring;
	int ended = __atomic_load_n(&q->task.ended, __ATOMIC_RELAXED);
	Gpudx__V1__Queue *m = &report->message;

	queue_refresh(q);
	gpudx__v1__queue__init(m);
	m->id = q->id;
	m->tenant = q->tenant->id;
	m->url = channel->url;
	m->device = q->device->device.name;
	m->driver = (char *)q->device->device.driver->name;
	m->memory = q->task.silent ? GPUDX__V1__MEMORY__GPU : GPUDX__V1__MEMORY__HOST;
	m->data = channel->direct ? "direct" : "staged";
	m->doorbell = "cpu";
	m->why = channel->why;
	m->worker = (uint32_t)(q->worker - q->tenant->daemon->workers);
	m->slots = ring_slots(ring);
	m->ring_bytes = ring->geometry.data_bytes;
	m->burst_bytes = channel->burst_bytes;
	m->local_ip = (ProtobufCBinaryData){ sizeof(channel->local.ip), channel->local.ip };
	m->local_port = channel->local.port;
	m->packets = counter_read(&ring->counters.packets);
	m->bytes = counter_read(&ring->counters.bytes);

	m->drops = report->drop_list;
	if (q->rma)
		report_rma(q->rma, report);
	else
		report_ring(ring, report);
	if (ended) {
		m->ended = &report->ended;
		gpudx__v1__error__init(m->ended);
		m->ended->code = (uint32_t)ended;
		m->ended->message = (char *)queue_why_ended(q, ended);
	}
	return m;
}

void report_status(struct tenant *viewer)
{
	Gpudx__V1__Status m = GPUDX__V1__STATUS__INIT;
	Gpudx__V1__Worker workers[MAX_WORKERS], *list[MAX_WORKERS];
	Gpudx__V1__Device devices[DEVICE_SLOTS], *handed_over[DEVICE_SLOTS];
	struct daemon *daemon = viewer->daemon;

	m.version = GPUDX_VERSION;
	m.pid = (uint32_t)getpid();
	m.uptime_s = seconds_since(daemon->started);
	m.workers = daemon->worker_count;
	m.metrics = (char *)metrics_address(daemon);
	m.config = daemon->config->path;
	m.workers_load = list;
	m.n_workers_load = daemon->worker_count;
	for (unsigned i = 0; i < daemon->worker_count; i++) {
		gpudx__v1__worker__init(list[i] = &workers[i]);
		workers[i].index = i;
		workers[i].queues = daemon->workers[i].queues;
		workers[i].busy_ns = worker_busy_ns(daemon->workers[i].worker);
	}
	m.handed_over = handed_over;
	for (unsigned i = 0; i < daemon->device_count; i++) {
		gpudx__v1__device__init(&devices[i]);
		devices[i].name = daemon->devices[i].device.name;
		devices[i].description = daemon->devices[i].device.handed_over;
		if (*devices[i].description)
			handed_over[m.n_handed_over++] = &devices[i];
	}
	list_for_each(struct tenant, t, &daemon->tenants, link) {
		if (!tenant_may_manage(viewer, t))
			continue;
		m.tenants++;
		m.queues += t->used[RULE_QUEUES];
		m.regions += t->region_count;
		m.host_bytes += t->used[RULE_HOST_MEMORY];
		m.gpu_bytes += t->used[RULE_GPU_MEMORY];
	}
	tenant_reply(viewer, &REPLY(STATUS, status, &m), NULL);
}

static int find_gpus(struct tenant *viewer)
{
	viewer->job.gpus = calloc(MAX_GPUS, sizeof(struct gpu));
	if (!viewer->job.gpus)
		return fail(&viewer->job.error, ENOMEM, "the daemon is out of memory");
	return gpu_list(viewer->job.gpus, MAX_GPUS, &viewer->job.error);
}

static void gpus_found(struct tenant *viewer)
{
	Gpudx__V1__Device entries[DEVICE_SLOTS + MAX_GPUS], *list[ARRAY_SIZE(entries)];
	Gpudx__V1__Devices m = GPUDX__V1__DEVICES__INIT;
	autofree struct gpu *gpus = viewer->job.gpus;
	struct daemon *daemon = viewer->daemon;

	m.devices = list;
	m.n_devices = daemon->device_count + (unsigned)MAX(viewer->job.result, 0);
	for (size_t i = 0; i < m.n_devices; i++) {
		Gpudx__V1__Device *entry = list[i] = &entries[i];

		gpudx__v1__device__init(entry);
		if (i < daemon->device_count) {
			entry->name = daemon->devices[i].device.name;
			entry->driver = (char *)daemon->devices[i].device.driver->name;
			entry->description = daemon->devices[i].device.description;
			entry->queues = daemon->devices[i].queues;
		} else {
			entry->name = gpus[i - daemon->device_count].name;
			entry->driver = "cuda";
			entry->description = gpus[i - daemon->device_count].description;
		}
	}
	if (viewer->job.result < 0)
		m.no_gpu = viewer->job.error.message;
	tenant_reply(viewer, &REPLY(DEVICES, devices, &m), NULL);
}

void report_devices(struct tenant *viewer)
{
	tenant_start_job(viewer, find_gpus, gpus_found);
}

void report_tenants(struct tenant *viewer, uint64_t after)
{
	Gpudx__V1__Tenant entries[PAGE_TENANTS], *list[PAGE_TENANTS];
	Gpudx__V1__Tenants m = GPUDX__V1__TENANTS__INIT;

	m.tenants = list;
	list_for_each(struct tenant, t, &viewer->daemon->tenants, link) {
		Gpudx__V1__Tenant *entry = &entries[m.n_tenants];

		if (t->id <= after || !tenant_may_manage(viewer, t))
			continue;
		m.more = m.n_tenants == PAGE_TENANTS;
		if (m.more)
			break;
		gpudx__v1__tenant__init(entry);
		entry->id = t->id;
		entry->name = t->name;
		entry->uid = t->peer.uid;
		entry->pid = (uint32_t)t->peer.pid;
		entry->age_s = seconds_since(t->since);
		entry->queues = (uint32_t)t->used[RULE_QUEUES];
		entry->regions = t->region_count;
		entry->host_bytes = t->used[RULE_HOST_MEMORY];
		entry->gpu_bytes = t->used[RULE_GPU_MEMORY];
		list[m.n_tenants++] = entry;
	}
	tenant_reply(viewer, &REPLY(TENANTS, tenants, &m), NULL);
}

static bool lacks_link(const struct queue *q)
{
	struct device_status port = device_status(&q->device->device);

	return !port.has_no_port && !port.link_up;
}

void report_queues(struct tenant *viewer, uint64_t after)
{
	Gpudx__V1__Queues m = GPUDX__V1__QUEUES__INIT;
	struct queue_report entries[PAGE_QUEUES];
	Gpudx__V1__Queue *list[PAGE_QUEUES];

	m.queues = list;
	list_for_each(struct queue, q, &viewer->daemon->queues, link) {
		if (q->id <= after || !tenant_may_manage(viewer, q->tenant))
			continue;
		m.more = m.n_queues == PAGE_QUEUES;
		if (m.more)
			break;
		list[m.n_queues] = report_queue(q, &entries[m.n_queues]);
		list[m.n_queues++]->link_down = lacks_link(q);
	}
	tenant_reply(viewer, &REPLY(QUEUES, queues, &m), NULL);
}
