#include <stdio.h>

#include "ctl/command.h"
#include "ctl/fetch.h"

static int run(struct rpc *rpc, uint64_t id, json_t *result, struct error *error)
{
	Gpudx__V1__Request request = GPUDX__V1__REQUEST__INIT;
	Gpudx__V1__Id tenant = GPUDX__V1__ID__INIT;
	int r;

	tenant.id = id;
	request.kind_case = GPUDX__V1__REQUEST__KIND_EVICT;
	request.evict = &tenant;
	r = rpc_call(rpc, &request, GPUDX__V1__REPLY__KIND_DONE, NULL, NULL, error);
	return r < 0 ? r : add_members(result, OBJECT({ "evicted", number(id) }), error);
}

static void print(json_t *result)
{
	printf("Evicted tenant %lld\n", json_integer_value(json_object_get(result, "evicted")));
}

const struct command evict_command = {
	.name = "evict",
	.summary = "disconnect a tenant, and take back its queues and regions",
	.takes_id = true,
	.run = run,
	.print = print,
};
