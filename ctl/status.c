#include "ctl/command.h"
#include "ctl/fetch.h"
#include "ctl/table.h"

static json_t *load_of(const Gpudx__V1__Status *status)
{
	json_auto_t *rows = json_array();

	for (size_t i = 0; i < status->n_workers_load; i++) {
		const Gpudx__V1__Worker *w = status->workers_load[i];

		if (json_array_append_new(rows, OBJECT({ "index", number(w->index) },
						       { "queues", number(w->queues) },
						       { "busy_ns", number(w->busy_ns) })) < 0)
			return NULL;
	}
	return json_incref(rows);
}

static int run(struct rpc *rpc, uint64_t id, json_t *result, struct error *error)
{
	Gpudx__V1__Request request = GPUDX__V1__REQUEST__INIT;
	Gpudx__V1__Empty empty = GPUDX__V1__EMPTY__INIT;
	autoreply Gpudx__V1__Reply *reply = NULL;
	const Gpudx__V1__Status *status;
	int r;

	(void)id;
	request.kind_case = GPUDX__V1__REQUEST__KIND_GET_STATUS;
	request.get_status = &empty;
	r = rpc_call(rpc, &request, GPUDX__V1__REPLY__KIND_STATUS, &reply, NULL, error);
	if (r < 0)
		return r;
	status = reply->status;
	return add_members(
		result,
		OBJECT({ "version", printable(status->version) }, { "pid", number(status->pid) },
		       { "uptime_s", number(status->uptime_s) },
		       { "workers", number(status->workers) },
		       { "tenants", number(status->tenants) }, { "queues", number(status->queues) },
		       { "regions", number(status->regions) },
		       { "host_bytes", number(status->host_bytes) },
		       { "gpu_bytes", number(status->gpu_bytes) },
		       { "metrics", printable_or_null(status->metrics) },
		       { "config", printable_or_null(status->config) },
		       { "workers_load", load_of(status) }),
		error);
}

static void print(json_t *result)
{
	static const struct column columns[] = {
		{ "Version", "version", &as_text },      { "PID", "pid", &as_count },
		{ "Uptime", "uptime_s", &as_duration },  { "Workers", "workers", &as_count },
		{ "Tenants", "tenants", &as_count },     { "Queues", "queues", &as_count },
		{ "Regions", "regions", &as_count },     { "Host memory", "host_bytes", &as_size },
		{ "GPU memory", "gpu_bytes", &as_size }, { "Metrics", "metrics", &as_text },
		{ "Config", "config", &as_text },        { 0 },
	};

	table_print_record(columns, result);
}

const struct command status_command = {
	.name = "status",
	.summary = "the daemon's version, uptime and totals",
	.run = run,
	.print = print,
};
