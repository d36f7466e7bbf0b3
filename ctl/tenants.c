#include <pwd.h>

#include "ctl/command.h"
#include "ctl/fetch.h"
#include "ctl/table.h"

static json_t *user_name(uid_t uid)
{
	struct passwd entry, *found = NULL;
	char strings[4096];

	getpwuid_r(uid, &entry, strings, sizeof(strings), &found);
	return found ? printable(found->pw_name) : json_sprintf("%u", uid);
}

static json_t *row_of(const Gpudx__V1__Tenant *tenant)
{
	return OBJECT({ "id", number(tenant->id) }, { "name", printable(tenant->name) },
		      { "user", user_name(tenant->uid) }, { "uid", number(tenant->uid) },
		      { "pid", number(tenant->pid) }, { "age_s", number(tenant->age_s) },
		      { "queues", number(tenant->queues) }, { "regions", number(tenant->regions) },
		      { "host_bytes", number(tenant->host_bytes) },
		      { "gpu_bytes", number(tenant->gpu_bytes) });
}

static int fetch_page(struct rpc *rpc, Gpudx__V1__Page *page, json_t *rows, struct error *error)
{
	Gpudx__V1__Request request = GPUDX__V1__REQUEST__INIT;
	autoreply Gpudx__V1__Reply *reply = NULL;
	int r;

	request.kind_case = GPUDX__V1__REQUEST__KIND_LIST_TENANTS;
	request.list_tenants = page;
	r = rpc_call(rpc, &request, GPUDX__V1__REPLY__KIND_TENANTS, &reply, NULL, error);
	for (size_t i = 0; r == 0 && i < reply->tenants->n_tenants; i++)
		r = add_row(rows, row_of(reply->tenants->tenants[i]), error);
	return r < 0 ? r : reply->tenants->more;
}

static int run(struct rpc *rpc, uint64_t id, json_t *result, struct error *error)
{
	(void)id;
	return fetch_pages(rpc, fetch_page, result, "tenants", error);
}

static void print(json_t *result)
{
	static const struct column columns[] = {
		{ "ID", "id", &as_count },           { "NAME", "name", &as_text },
		{ "USER", "user", &as_text },        { "PID", "pid", &as_count },
		{ "AGE", "age_s", &as_duration },    { "QUEUES", "queues", &as_count },
		{ "REGIONS", "regions", &as_count }, { "HOST", "host_bytes", &as_size },
		{ "GPU", "gpu_bytes", &as_size },    { 0 },
	};

	table_write(stdout, columns, json_object_get(result, "tenants"));
}

const struct command tenants_command = {
	.name = "tenants",
	.summary = "who is connected, and what each holds",
	.run = run,
	.print = print,
};
