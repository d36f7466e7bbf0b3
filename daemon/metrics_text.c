/* The Prometheus text format. Every sample of a metric must follow its heading. */
#include <inttypes.h>

#include "daemon/metrics.h"
#include "daemon/queue.h"
#include "daemon/tenant.h"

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
		if (drop_name(direction, cause))
			fprintf(out, "gpudx_%s%s{%s,direction=\"%s\",cause=\"%s\"} %" PRIu64 "\n",
				scope, name, labels, direction_name(direction),
				drop_name(direction, cause), counter_read(&counters->drops[cause]));
}

static void add_queues(struct counters *sum, struct list *queues, const struct device_slot *device,
		       enum direction direction)
{
	list_for_each(struct queue, q, queues, link)
		if (q->device == device && queue_ring(q)->geometry.direction == direction)
			counters_add(sum, &queue_ring(q)->counters);
}

static void write_devices(struct daemon *daemon, FILE *out, enum counter_kind kind)
{
	heading(out, "device_", counter_kinds[kind].name, "counter", counter_kinds[kind].help);
	for (unsigned i = 0; i < daemon->device_count; i++) {
		struct device_slot *device = &daemon->devices[i];
		char labels[64];

		snprintf(labels, sizeof(labels), "device=\"%s\"", device->device.name);
		for (enum direction direction = RX; direction <= TX; direction++) {
			struct counters sum = device->closed[direction];

			add_queues(&sum, &daemon->queues, device, direction);
			add_queues(&sum, &device->closing, device, direction);
			write_counter(out, "device_", kind, labels, direction, &sum);
		}
	}
}

static void write_queues(struct daemon *daemon, FILE *out, enum counter_kind kind)
{
	heading(out, "queue_", counter_kinds[kind].name, "counter", counter_kinds[kind].help);
	list_for_each(struct queue, q, &daemon->queues, link) {
		char labels[64];

		snprintf(labels, sizeof(labels), "tenant=\"%" PRIu64 "\",queue=\"%" PRIu64 "\"",
			 q->tenant->id, q->id);
		write_counter(out, "queue_", kind, labels, queue_ring(q)->geometry.direction,
			      &queue_ring(q)->counters);
	}
}

void metrics_write(struct daemon *daemon, FILE *out)
{
	unsigned tenants = 0, queues = 0;

	heading(out, "", "build_info", "gauge", "The daemon's version.");
	fputs("gpudx_build_info{version=\"" GPUDX_VERSION "\"} 1\n", out);

	heading(out, "tenant_", "info", "gauge", "Each tenant's name and user.");
	list_for_each(struct tenant, t, &daemon->tenants, link) {
		fprintf(out, "gpudx_tenant_info{tenant=\"%" PRIu64 "\",uid=\"%u\",name=", t->id,
			t->peer.uid);
		quoted(out, t->name);
		fputs("} 1\n", out);
		tenants++;
	}
	list_for_each(struct queue, q, &daemon->queues, link) {
		queue_refresh(q);
		queues++;
	}
	heading(out, "", "tenants", "gauge", "Connected tenants.");
	fprintf(out, "gpudx_tenants %u\n", tenants);
	heading(out, "", "queues", "gauge", "Open queues.");
	fprintf(out, "gpudx_queues %u\n", queues);

	for (enum counter_kind kind = PACKETS; kind <= DROPS; kind++) {
		write_devices(daemon, out, kind);
		write_queues(daemon, out, kind);
	}
}
