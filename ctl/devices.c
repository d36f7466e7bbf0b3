#include <stdio.h>

#include "ctl/command.h"
#include "ctl/fetch.h"
#include "ctl/table.h"

static json_t *row_of(const Gpudx__V1__Device *device)
{
	return OBJECT({ "name", printable(device->name) }, { "driver", printable(device->driver) },
		      { "description", printable(device->description) },
		      { "queues", number(device->queues) });
}

static int run(struct rpc *rpc, uint64_t id, json_t *result, struct error *error)
{
	Gpudx__V1__Request request = GPUDX__V1__REQUEST__INIT;
	Gpudx__V1__Empty empty = GPUDX__V1__EMPTY__INIT;
	autoreply Gpudx__V1__Reply *reply = NULL;
	json_auto_t *rows = json_array();
	int r;

	(void)id;
	request.kind_case = GPUDX__V1__REQUEST__KIND_LIST_DEVICES;
	request.list_devices = &empty;
	r = rpc_call(rpc, &request, GPUDX__V1__REPLY__KIND_DEVICES, &reply, NULL, error);
	for (size_t i = 0; r == 0 && i < reply->devices->n_devices; i++)
		r = add_row(rows, row_of(reply->devices->devices[i]), error);
	if (r < 0)
		return r;
	return add_members(result,
			   OBJECT({ "devices", json_incref(rows) },
				  { "no_gpu", printable_or_null(reply->devices->no_gpu) }),
			   error);
}

static void print(json_t *result)
{
	static const struct column columns[] = {
		{ "NAME", "name", &as_text },
		{ "DRIVER", "driver", &as_text },
		{ "QUEUES", "queues", &as_count },
		{ "DESCRIPTION", "description", &as_text },
		{ 0 },
	};
	const char *no_gpu = json_string_value(json_object_get(result, "no_gpu"));

	table_write(stdout, columns, json_object_get(result, "devices"));
	if (no_gpu)
		printf("\n%s\n", no_gpu);
}

const struct command devices_command = {
	.name = "devices",
	.summary = "the network devices and GPUs that it serves",
	.run = run,
	.print = print,
};
