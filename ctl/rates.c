#include "ctl/rates.h"

#include <string.h>

#include <gpudx/detail/sync.h>
#include <gpudx/packet.h>

#include "ctl/command.h"
#include "ctl/fetch.h"

int sample_take(struct rpc *rpc, struct sample *ret, struct error *error)
{
	struct sample sample = { .status = json_object(), .lists = json_object() };
	int r = status_command.run(rpc, 0, sample.status, error);

	sample.status_ns = gpudx_now();
	if (r == 0)
		r = queues_command.run(rpc, 0, sample.lists, error);
	sample.queues_ns = gpudx_now();
	if (r == 0)
		r = tenants_command.run(rpc, 0, sample.lists, error);
	if (r < 0)
		sample_clear(&sample);
	*ret = sample;
	return r;
}

void sample_clear(struct sample *sample)
{
	json_decref(sample->status);
	json_decref(sample->lists);
	*sample = (struct sample){ 0 };
}

/* Lists are in order of id. */
static const json_t *find(const json_t *rows, json_int_t id)
{
	for (size_t low = 0, high = json_array_size(rows); low < high;) {
		size_t middle = low + (high - low) / 2;
		const json_t *row = json_array_get(rows, middle);

		if (number_at(row, "id") == id)
			return row;
		if (number_at(row, "id") < id)
			low = middle + 1;
		else
			high = middle;
	}
	return NULL;
}

/* What is new has counted from zero. `scale` is 0 if there is nothing to compare with. */
static json_t *rate(const json_t *before, const json_t *now, const char *key, double scale)
{
	double gain = (double)number_at(now, key) - (double)number_at(before, key);

	return scale > 0 ? json_real(MAX(gain, 0) * scale) : json_null();
}

static json_t *drop_rates(const json_t *before, const json_t *now, double per_s)
{
	json_t *drops = json_object_get(now, "drops"), *count;
	json_auto_t *rates = json_object();
	const char *cause;

	json_object_foreach(drops, cause, count) {
		json_t *value = rate(json_object_get(before, "drops"), drops, cause, per_s);

		if (json_object_set_new(rates, cause, value) < 0)
			return NULL;
	}
	return json_incref(rates);
}

static json_t *queue_row(const json_t *before, const json_t *now, const json_t *tenant,
			 double per_s)
{
	return OBJECT({ "id", copy_at(now, "id") }, { "tenant", copy_at(now, "tenant") },
		      { "name", copy_at(tenant, "name") },
		      { "direction", copy_at(now, "direction") }, { "url", copy_at(now, "url") },
		      { "worker", copy_at(now, "worker") }, { "slots", copy_at(now, "slots") },
		      { "slots_used", copy_at(now, "slots_used") },
		      { "fill", copy_at(now, "fill") }, { "ended", copy_at(now, "ended") },
		      { "packets_per_s", rate(before, now, "packets", per_s) },
		      { "bits_per_s", rate(before, now, "bytes", 8 * per_s) },
		      { "dropped_per_s", rate(before, now, "dropped", per_s) },
		      { "drops_per_s", drop_rates(before, now, per_s) });
}

static void add_to(json_t *sum, const json_t *part, const char *key)
{
	json_object_set_new(sum, key, json_real(real_at(sum, key) + real_at(part, key)));
}

static json_t *total_of(const json_t *rows, const char *direction)
{
	static const char *const keys[] = { "packets_per_s", "bits_per_s", "dropped_per_s" };
	json_auto_t *total = json_object(), *drops = json_object();
	json_t *row, *value;
	const char *cause;
	size_t i;

	for (size_t k = 0; k < ARRAY_SIZE(keys); k++)
		add_to(total, NULL, keys[k]);
	json_array_foreach(rows, i, row) {
		json_t *causes = json_object_get(row, "drops_per_s");

		if (strcmp(text_at(row, "direction"), direction) != 0)
			continue;
		for (size_t k = 0; k < ARRAY_SIZE(keys); k++)
			add_to(total, row, keys[k]);
		json_object_foreach(causes, cause, value)
			add_to(drops, causes, cause);
	}
	return json_object_set(total, "drops_per_s", drops) < 0 ? NULL : json_incref(total);
}

static json_t *workers_of(const struct sample *before, const struct sample *now, bool comparable)
{
	const json_t *earlier = json_object_get(before->status, "workers_load");
	double per_ns = comparable ? 1 / (double)(now->status_ns - before->status_ns) : 0;
	json_auto_t *rows = json_array();
	json_t *worker;
	size_t i;

	json_array_foreach(json_object_get(now->status, "workers_load"), i, worker) {
		json_t *load = rate(json_array_get(earlier, i), worker, "busy_ns", per_ns);

		/* The daemon's clock and ours are not read at one instant. */
		if (json_real_value(load) > 1)
			json_real_set(load, 1);
		if (json_array_append_new(rows, OBJECT({ "index", copy_at(worker, "index") },
						       { "queues", copy_at(worker, "queues") },
						       { "load", load })) < 0)
			return NULL;
	}
	return json_incref(rows);
}

int rates_between(const struct sample *before, const struct sample *now, json_t *frame,
		  struct error *error)
{
	bool comparable =
		before->status && number_at(before->status, "pid") == number_at(now->status, "pid");
	double seconds = (double)(now->queues_ns - before->queues_ns) / GPUDX_SECOND;
	const json_t *earlier = json_object_get(before->lists, "queues");
	const json_t *tenants = json_object_get(now->lists, "tenants");
	json_auto_t *rows = json_array();
	json_t *q;
	size_t i;

	json_array_foreach(json_object_get(now->lists, "queues"), i, q) {
		int r = add_row(rows,
				queue_row(find(earlier, number_at(q, "id")), q,
					  find(tenants, number_at(q, "tenant")),
					  comparable ? 1 / seconds : 0),
				error);

		if (r < 0)
			return r;
	}
	return add_members(frame,
			   OBJECT({ "pid", copy_at(now->status, "pid") },
				  { "uptime_s", copy_at(now->status, "uptime_s") },
				  { "tenants", copy_at(now->status, "tenants") },
				  { "interval_s", comparable ? json_real(seconds) : json_null() },
				  { "rx", comparable ? total_of(rows, "rx") : json_null() },
				  { "tx", comparable ? total_of(rows, "tx") : json_null() },
				  { "rma", comparable ? total_of(rows, "rma") : json_null() },
				  { "workers", workers_of(before, now, comparable) },
				  { "queues", json_incref(rows) }),
			   error);
}
