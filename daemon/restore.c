/* Taking over from the last daemon, which may have died at any instruction. */
#include <inttypes.h>

#include "daemon/queue.h"
#include "daemon/region.h"

/* Totals follow a device's name, since the configuration may have changed. */
static void find_device_totals(struct daemon *daemon)
{
	struct daemon_live *live = daemon->live, before = *live;

	memset(live->devices, 0, sizeof(live->devices));
	for (unsigned i = 0; i < daemon->device_count; i++) {
		const char *name = daemon->devices[i].device.name;

		for (unsigned j = 0; j < DEVICE_SLOTS; j++)
			if (strncmp(before.devices[j].name, name, sizeof(before.devices[j].name)) ==
			    0)
				live->devices[i] = before.devices[j];
		memcpy(live->devices[i].name, name, sizeof(live->devices[i].name));
		daemon->devices[i].closed = live->devices[i].closed;
	}
}

static void raise_past(uint64_t *last, enum kept_kind first, enum kept_kind second)
{
	for (uint64_t id; (id = MAX(fdstore_next(first, *last), fdstore_next(second, *last)));)
		*last = id;
}

int restore_daemon(struct daemon *daemon, struct error *error)
{
	Gpudx__State__Daemon facts = GPUDX__STATE__DAEMON__INIT;
	ProtobufCMessage *loaded = NULL;
	int r = record_load(&daemon->record, KEPT_DAEMON, 1, sizeof(*daemon->live),
			    &gpudx__state__daemon__descriptor, &loaded, error);

	protobuf_c_message_free_unpacked(loaded, NULL);
	if (r) {
		record_free(&daemon->record);
		r = record_new(&daemon->record, sizeof(*daemon->live), error);
		if (!r)
			r = record_keep(&daemon->record, KEPT_DAEMON, 1, &facts.base, error);
	}
	if (r)
		return r;
	daemon->live = daemon->record.live;
	find_device_totals(daemon);

	/* In case that record was lost. */
	raise_past(&daemon->live->last_tenant, KEPT_TENANT, KEPT_CONNECTION);
	raise_past(&daemon->live->last_region, KEPT_REGION, KEPT_MEMORY);
	raise_past(&daemon->live->last_queue, KEPT_RING, KEPT_DRIVER);
	return 0;
}

static int resume_tenant(struct daemon *daemon, uint64_t id, const ProtobufCMessage *message,
			 struct record *record, struct error *error)
{
	const Gpudx__State__Tenant *facts = (const Gpudx__State__Tenant *)message;
	struct kept connection = { 0 };
	int fd = fdstore_take(&connection, KEPT_CONNECTION, id);
	struct tenant *t = fd >= 0 ? tenant_new(daemon, fd) : NULL;

	if (!t) {
		fdstore_forget(&connection);
		return fail(error, ENOENT, "its connection was not kept");
	}
	t->id = id;
	snprintf(t->name, sizeof(t->name), "%s", facts->name);
	t->since = MIN(facts->since_ns, t->since);
	t->kept_connection = connection;
	t->record = *record;
	*record = (struct record){ 0 };
	t->live = t->record.live;
	t->just_restored = true;
	list_append(&daemon->tenants, &t->link);
	return 0;
}

static struct tenant *owner(struct daemon *daemon, uint64_t id, struct error *error)
{
	list_for_each(struct tenant, t, &daemon->tenants, link)
		if (t->id == id)
			return t;
	error_set(error, ENOENT, "its tenant is gone");
	return NULL;
}

static int resume_region(struct daemon *daemon, uint64_t id, const ProtobufCMessage *message,
			 struct record *record, struct error *error)
{
	const Gpudx__State__Region *facts = (const Gpudx__State__Region *)message;
	struct tenant *t = owner(daemon, facts->tenant, error);

	return t ? region_resume(t, id, facts, record, error) : error_result(error);
}

static int resume_queue(struct daemon *daemon, uint64_t id, const ProtobufCMessage *message,
			struct record *record, struct error *error)
{
	const Gpudx__State__Queue *facts = (const Gpudx__State__Queue *)message;
	struct tenant *t = owner(daemon, facts->tenant, error);

	return t ? queue_resume(t, id, facts, record, error) : error_result(error);
}

static const struct kind {
	const char *name;
	enum kept_kind kept;
	size_t live_size;
	const ProtobufCMessageDescriptor *type;
	int (*resume)(struct daemon *, uint64_t id, const ProtobufCMessage *facts, struct record *,
		      struct error *);
} tenants = { "tenant", KEPT_TENANT, sizeof(struct tenant_live), &gpudx__state__tenant__descriptor,
	      resume_tenant },
  regions = { "region", KEPT_REGION, 1, &gpudx__state__region__descriptor, resume_region },
  queues = { "queue", KEPT_QUEUE, sizeof(struct queue_live), &gpudx__state__queue__descriptor,
	     resume_queue };

/* Returns how many it resumed, and adds the others to `*lost`. */
static uint64_t resume_all(struct daemon *daemon, const struct kind *kind, uint64_t *lost)
{
	uint64_t resumed = 0;

	for (uint64_t id = 0; (id = fdstore_next(kind->kept, id));) {
		ProtobufCMessage *facts = NULL;
		struct record record;
		struct error error;
		int r = record_load(&record, kind->kept, id, kind->live_size, kind->type, &facts,
				    &error);

		if (!r)
			r = kind->resume(daemon, id, facts, &record, &error);
		if (r)
			log_limited(LOG_WARNING, NULL, "cannot resume %s %" PRIu64 ": %s",
				    kind->name, id, error.message);
		resumed += !r;
		*lost += !!r;
		protobuf_c_message_free_unpacked(facts, NULL);
		record_free(&record);
	}
	return resumed;
}

void restore_tenants(struct daemon *daemon)
{
	struct daemon_stats *stats = &daemon->stats;
	uint64_t lost = 0, count = resume_all(daemon, &tenants, &lost);

	/* Queues before regions: their packets are waiting. */
	stats->queues_resumed = resume_all(daemon, &queues, &stats->queues_ended);
	resume_all(daemon, &regions, &lost);
	for (uint64_t id = 0; (id = fdstore_next(KEPT_RING, id));)
		queue_abandon(id);
	fdstore_sweep();
	fdstore_settle();

	list_for_each(struct tenant, t, &daemon->tenants, link) {
		struct error error;

		tenant_ask_again(t);
		if (tenant_judged(t, RULE_ADMISSION, policy_check_admission(&t->policy, &error),
				  &error) < 0)
			tenant_drop(t, EACCES, "%s", error.message);
		else
			tenant_listen(t);
	}
	if (count || lost)
		log_line(LOG_INFO, "resumed %" PRIu64 " tenants and %" PRIu64 " queues", count,
			 stats->queues_resumed);
}
