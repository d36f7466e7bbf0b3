/* The Prometheus text format. Every sample of a metric must follow its heading. */
#include <inttypes.h>

#include "daemon/metrics.h"
#include "daemon/queue.h"
#include "daemon/rma/faults.h"
#include "daemon/rma/rma.h"
#include "daemon/tenant.h"

/* The oldest this many get series of their own, so that a scrape's size has a bound. */
#define MOST_TENANTS 1000
#define MOST_QUEUES 2000

static const uint64_t latency_bounds_us[LATENCY_BUCKETS] = { 10,   30,    100,   300,    1000,
							     3000, 10000, 30000, 300000, 3000000 };

/* What one scrape shows. */
struct scrape {
	struct daemon *daemon;
	FILE *out;
	struct tenant *tenants[MOST_TENANTS];
	struct queue *queues[MOST_QUEUES], *rma_queues[MOST_QUEUES];
	unsigned tenant_count, queue_count, rma_count, all_tenants, all_queues;
};

enum counter_kind {
	PACKETS,
	BYTES,
	DROPS,
};

static const struct {
	const char *name, *help;
} counter_kinds[] = {
	[PACKETS] = { "packets_total", "Packets put in an rx ring, or handed to the device." },
	[BYTES] = { "bytes_total", "Payload bytes of those packets." },
	[DROPS] = { "dropped_packets_total", "Packets dropped, by cause." },
};

static void heading(FILE *out, const char *scope, const char *name, const char *type,
		    const char *help)
{
	fprintf(out, "# HELP gpudx_%s%s %s\n# TYPE gpudx_%s%s %s\n", scope, name, help, scope, name,
		type);
}

/* `text` is printable already. */
static void quoted(FILE *out, const char *text)
{
	fputc('"', out);
	for (; *text; text++) {
		if (*text == '"' || *text == '\\')
			fputc('\\', out);
		fputc(*text, out);
	}
	fputc('"', out);
}

static void write_counter(FILE *out, const char *scope, enum counter_kind kind, const char *labels,
			  enum direction direction, const struct counters *counters)
{
	const char *name = counter_kinds[kind].name;

	if (kind != DROPS) {
		fprintf(out, "gpudx_%s%s{%s,direction=\"%s\"} %" PRIu64 "\n", scope, name, labels,
			direction_name(direction),
			counter_read(kind == PACKETS ? &counters->packets : &counters->bytes));
		return;
	}
	for (int cause = 0; cause < DROP_CAUSES; cause++)
		if (drop_name(direction, cause) &&
		    (cause != DROP_CLOSED || strcmp(scope, "queue_") != 0))
			fprintf(out, "gpudx_%s%s{%s,direction=\"%s\",cause=\"%s\"} %" PRIu64 "\n",
				scope, name, labels, direction_name(direction),
				drop_name(direction, cause), counter_read(&counters->drops[cause]));
}

static void add_queues(struct counters *sum, struct list *queues, const struct device_slot *device,
		       unsigned kind)
{
	list_for_each(struct queue, q, queues, link)
		if (q->device == device && queue_kind(q) == kind)
			counters_add(sum, &queue_ring(q)->counters);
}

static void write_devices(struct daemon *daemon, FILE *out, enum counter_kind kind)
{
	heading(out, "device_", counter_kinds[kind].name, "counter", counter_kinds[kind].help);
	for (unsigned i = 0; i < daemon->device_count; i++) {
		struct device_slot *device = &daemon->devices[i];
		char labels[64];

		if (!device->device.driver->scheme)
			continue;
		snprintf(labels, sizeof(labels), "device=\"%s\"", device->device.name);
		for (enum direction direction = RX; direction <= TX; direction++) {
			struct counters sum = device->closed[direction];

			add_queues(&sum, &daemon->queues, device, direction);
			add_queues(&sum, &device->closing, device, direction);
			write_counter(out, "device_", kind, labels, direction, &sum);
		}
	}
}

static void write_tenants(const struct scrape *s, enum counter_kind kind)
{
	heading(s->out, "tenant_", counter_kinds[kind].name, "counter", counter_kinds[kind].help);
	for (unsigned i = 0; i < s->tenant_count; i++) {
		struct tenant *t = s->tenants[i];
		struct counters sums[2] = { t->live->closed[RX], t->live->closed[TX] };
		char labels[64];

		list_for_each(struct queue, q, &t->queues, tenant_link)
			if (!q->rma)
				counters_add(&sums[queue_direction(q)], &queue_ring(q)->counters);
		snprintf(labels, sizeof(labels), "tenant=\"%" PRIu64 "\"", t->id);
		write_counter(s->out, "tenant_", kind, labels, RX, &sums[RX]);
		write_counter(s->out, "tenant_", kind, labels, TX, &sums[TX]);
	}
}

static const char *labels_of(const struct queue *q, char labels[64])
{
	snprintf(labels, 64, "tenant=\"%" PRIu64 "\",queue=\"%" PRIu64 "\"", q->tenant->id, q->id);
	return labels;
}

static void write_queues(const struct scrape *s, enum counter_kind kind)
{
	char labels[64];

	heading(s->out, "queue_", counter_kinds[kind].name, "counter", counter_kinds[kind].help);
	for (unsigned i = 0; i < s->queue_count; i++)
		write_counter(s->out, "queue_", kind, labels_of(s->queues[i], labels),
			      queue_direction(s->queues[i]), &queue_ring(s->queues[i])->counters);
}

static double slots_of(const struct task *task)
{
	return ring_slots(&task->channel.ring);
}

static double fill_of(const struct task *task)
{
	return ring_fill(&task->channel.ring);
}

static double used_of(const struct task *task)
{
	return ring_used(&task->channel.ring);
}

static double has_ended(const struct task *task)
{
	return __atomic_load_n(&task->ended, __ATOMIC_RELAXED) != 0;
}

static void write_queue_gauge(const struct scrape *s, const char *name, const char *help,
			      double (*value)(const struct task *))
{
	char labels[64];

	heading(s->out, "queue_", name, "gauge", help);
	for (unsigned i = 0; i < s->queue_count; i++)
		fprintf(s->out, "gpudx_queue_%s{%s,direction=\"%s\"} %.7g\n", name,
			labels_of(s->queues[i], labels),
			direction_name(queue_direction(s->queues[i])), value(&s->queues[i]->task));
}

static const struct {
	const char *name, *help;
} rma_kinds[] = {
	[PACKETS] = { "operations_total", "RMA operations handed to the device." },
	[BYTES] = { "bytes_total", "Bytes that those operations put or got." },
	[DROPS] = { "faults_total", "Faults of RMA queues, by cause." },
};

static void write_rma_counter(FILE *out, const char *scope, enum counter_kind kind,
			      const char *labels, const struct counters *counters)
{
	if (kind != DROPS)
		fprintf(out, "gpudx_%s%s{%s} %" PRIu64 "\n", scope, rma_kinds[kind].name, labels,
			counter_read(kind == PACKETS ? &counters->packets : &counters->bytes));
	for (unsigned cause = 0; kind == DROPS && cause < FAULT_CAUSES; cause++)
		fprintf(out, "gpudx_%s%s{%s,cause=\"%s\"} %" PRIu64 "\n", scope,
			rma_kinds[kind].name, labels, fault_cause_name(cause),
			counter_read(&counters->drops[cause]));
}

static void write_rma_counters(const struct scrape *s, enum counter_kind kind)
{
	char labels[64];

	heading(s->out, "device_rma_", rma_kinds[kind].name, "counter", rma_kinds[kind].help);
	for (unsigned i = 0; i < s->daemon->device_count; i++) {
		struct device_slot *device = &s->daemon->devices[i];
		struct counters sum = device->closed[RMA_KIND];

		if (!device->device.driver->rma)
			continue;
		add_queues(&sum, &s->daemon->queues, device, RMA_KIND);
		add_queues(&sum, &device->closing, device, RMA_KIND);
		snprintf(labels, sizeof(labels), "device=\"%s\"", device->device.name);
		write_rma_counter(s->out, "device_rma_", kind, labels, &sum);
	}
	heading(s->out, "queue_rma_", rma_kinds[kind].name, "counter", rma_kinds[kind].help);
	for (unsigned i = 0; i < s->rma_count; i++)
		write_rma_counter(s->out, "queue_rma_", kind, labels_of(s->rma_queues[i], labels),
				  &queue_ring(s->rma_queues[i])->counters);
}

static void write_rma_gauges(const struct scrape *s)
{
	char labels[64];

	heading(s->out, "queue_rma_", "peers", "gauge", "An RMA queue's peers.");
	for (unsigned i = 0; i < s->rma_count; i++)
		fprintf(s->out, "gpudx_queue_rma_peers{%s} %u\n",
			labels_of(s->rma_queues[i], labels), s->rma_queues[i]->rma->charged_peers);
	heading(s->out, "queue_rma_", "info", "gauge", "Who posts an RMA queue's operations.");
	for (unsigned i = 0; i < s->rma_count; i++)
		fprintf(s->out, "gpudx_queue_rma_info{%s,doorbell=\"%s\"} 1\n",
			labels_of(s->rma_queues[i], labels),
			doorbell_names[s->rma_queues[i]->rma->doorbell]);
	heading(s->out, "queue_rma_", "stopped", "gauge",
		"1 while an RMA queue has a fault, or has ended.");
	for (unsigned i = 0; i < s->rma_count; i++) {
		const struct queue *q = s->rma_queues[i];

		fprintf(s->out, "gpudx_queue_rma_stopped{%s} %d\n", labels_of(q, labels),
			__atomic_load_n(&q->task.ended, __ATOMIC_RELAXED) ||
				__atomic_load_n(&q->rma->fault.code, __ATOMIC_RELAXED));
	}
}

static void write_tenant_gauges(const struct scrape *s)
{
	heading(s->out, "tenant_", "info", "gauge", "Each tenant's name and user.");
	for (unsigned i = 0; i < s->tenant_count; i++) {
		fprintf(s->out, "gpudx_tenant_info{tenant=\"%" PRIu64 "\",uid=\"%u\",name=",
			s->tenants[i]->id, s->tenants[i]->peer.uid);
		quoted(s->out, s->tenants[i]->name);
		fputs("} 1\n", s->out);
	}
	heading(s->out, "tenant_", "memory_bytes", "gauge",
		"Rings and regions that a tenant holds.");
	for (unsigned i = 0; i < s->tenant_count; i++)
		for (enum rule rule = RULE_HOST_MEMORY; rule <= RULE_GPU_MEMORY; rule++)
			fprintf(s->out,
				"gpudx_tenant_memory_bytes{tenant=\"%" PRIu64
				"\",memory=\"%s\"} %" PRIu64 "\n",
				s->tenants[i]->id, rule == RULE_HOST_MEMORY ? "host" : "gpu",
				s->tenants[i]->used[rule]);
}

static void write_port_series(const struct daemon *daemon, const struct device_status *ports,
			      FILE *out, const char *name, const char *type, const char *help,
			      size_t member)
{
	bool is_first = true;

	for (unsigned i = 0; i < daemon->device_count; i++) {
		if (ports[i].has_no_port)
			continue;
		if (is_first)
			heading(out, "device_", name, type, help);
		is_first = false;
		fprintf(out, "gpudx_device_%s{device=\"%s\"} %" PRIu64 "\n", name,
			daemon->devices[i].device.name,
			*(const uint64_t *)((const char *)&ports[i] + member));
	}
}

static void write_ports(const struct daemon *daemon, FILE *out)
{
	struct device_status ports[DEVICE_SLOTS];

	for (unsigned i = 0; i < daemon->device_count; i++)
		ports[i] = device_status(&daemon->devices[i].device);
	write_port_series(daemon, ports, out, "link_up", "gauge",
			  "1 while the NIC runs and has a link.",
			  offsetof(struct device_status, link_up));
	write_port_series(daemon, ports, out, "missed_packets_total", "counter",
			  "Packets that the NIC had no room for.",
			  offsetof(struct device_status, nic_drops));
	write_port_series(daemon, ports, out, "shed_packets_total", "counter",
			  "Packets for the kernel, past the rate at which it gets them.",
			  offsetof(struct device_status, kernel_drops));
}

static void write_workers(const struct daemon *daemon, FILE *out)
{
	heading(out, "worker_", "busy_seconds_total", "counter", "Time spent moving packets.");
	for (unsigned i = 0; i < daemon->worker_count; i++)
		fprintf(out, "gpudx_worker_busy_seconds_total{worker=\"%u\"} %.6f\n", i,
			(double)worker_busy_ns(daemon->workers[i].worker) / 1e9);
	heading(out, "worker_", "queues", "gauge", "Queues that a worker serves.");
	for (unsigned i = 0; i < daemon->worker_count; i++)
		fprintf(out, "gpudx_worker_queues{worker=\"%u\"} %u\n", i,
			daemon->workers[i].queues);
}

void metrics_note_request(struct daemon *daemon, uint64_t ns)
{
	int bucket = 0;

	while (bucket < LATENCY_BUCKETS && ns > latency_bounds_us[bucket] * 1000)
		bucket++;
	daemon->stats.requests[bucket]++;
	daemon->stats.request_ns += ns;
}

static void write_control(const struct daemon_stats *stats, FILE *out)
{
	const char *name = "control_request_duration_seconds";
	uint64_t count = 0;

	heading(out, "", name, "histogram", "From reading a control request to replying.");
	for (int i = 0; i < LATENCY_BUCKETS; i++) {
		count += stats->requests[i];
		fprintf(out, "gpudx_%s_bucket{le=\"%g\"} %" PRIu64 "\n", name,
			(double)latency_bounds_us[i] / 1e6, count);
	}
	count += stats->requests[LATENCY_BUCKETS];
	fprintf(out, "gpudx_%s_bucket{le=\"+Inf\"} %" PRIu64 "\n", name, count);
	fprintf(out, "gpudx_%s_sum %.6f\n", name, (double)stats->request_ns / 1e9);
	fprintf(out, "gpudx_%s_count %" PRIu64 "\n", name, count);

	heading(out, "", "refusals_total", "counter",
		"Connections and requests that policy refused.");
	for (enum rule rule = 0; rule < RULES; rule++)
		if (rule != RULE_SEND_RATE) /* it delays, and refuses nothing */
			fprintf(out, "gpudx_refusals_total{rule=\"%s\"} %" PRIu64 "\n",
				rule_names[rule], stats->refusals[rule]);
}

static void gauge(FILE *out, const char *name, const char *help, uint64_t value)
{
	heading(out, "", name, "gauge", help);
	fprintf(out, "gpudx_%s %" PRIu64 "\n", name, value);
}

static void write_daemon(const struct scrape *s)
{
	const struct daemon_stats *stats = &s->daemon->stats;
	FILE *out = s->out;

	heading(out, "", "build_info", "gauge", "The daemon's version.");
	fputs("gpudx_build_info{version=\"" GPUDX_VERSION "\"} 1\n", out);
	gauge(out, "start_time_seconds", "When the daemon started.",
	      (uint64_t)s->daemon->start_time);
	gauge(out, "tenants", "Connected tenants.", s->all_tenants);
	gauge(out, "queues", "Open queues.", s->all_queues);
	gauge(out, "config_last_reload_successful",
	      "0 while the file on disk is one that was refused.", !stats->reload_failed);
	heading(out, "", "restart_queues", "gauge", "What became of the last daemon's queues.");
	fprintf(out, "gpudx_restart_queues{outcome=\"resumed\"} %" PRIu64 "\n",
		stats->queues_resumed);
	fprintf(out, "gpudx_restart_queues{outcome=\"ended\"} %" PRIu64 "\n", stats->queues_ended);
	heading(out, "", "omitted", "gauge", "Tenants and queues past the limit on series.");
	fprintf(out, "gpudx_omitted{kind=\"tenant\"} %u\n", s->all_tenants - s->tenant_count);
	fprintf(out, "gpudx_omitted{kind=\"queue\"} %u\n",
		s->all_queues - s->queue_count - s->rma_count);
}

void metrics_write(struct daemon *daemon, FILE *out)
{
	struct scrape s = { .daemon = daemon, .out = out };

	list_for_each(struct tenant, t, &daemon->tenants, link)
		if (s.all_tenants++ < MOST_TENANTS)
			s.tenants[s.tenant_count++] = t;
	list_for_each(struct queue, q, &daemon->queues, link) {
		queue_refresh(q);
		if (s.all_queues++ >= MOST_QUEUES)
			continue;
		if (q->rma)
			s.rma_queues[s.rma_count++] = q;
		else
			s.queues[s.queue_count++] = q;
	}

	write_daemon(&s);
	write_control(&daemon->stats, out);
	write_workers(daemon, out);
	write_ports(daemon, out);
	write_tenant_gauges(&s);
	write_queue_gauge(&s, "slots", "Packets that the ring can hold.", slots_of);
	write_queue_gauge(&s, "used_slots", "Packets that the ring holds.", used_of);
	write_queue_gauge(&s, "fill_ratio", "How full the ring is, by slots or by bytes.", fill_of);
	write_queue_gauge(&s, "ended", "1 once a fault or a new policy has ended the queue.",
			  has_ended);
	for (enum counter_kind kind = PACKETS; kind <= DROPS; kind++) {
		write_devices(daemon, out, kind);
		write_tenants(&s, kind);
		write_queues(&s, kind);
		write_rma_counters(&s, kind);
	}
	write_rma_gauges(&s);
}
