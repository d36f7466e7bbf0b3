#include <stdio.h>

#include "ctl/command.h"
#include "ctl/fetch.h"

static int run(struct rpc *rpc, uint64_t id, json_t *result, struct error *error)
{
	Gpudx__V1__Request request = GPUDX__V1__REQUEST__INIT;
	Gpudx__V1__Empty empty = GPUDX__V1__EMPTY__INIT;
	json_auto_t *status = json_object();
	int r = status_command.run(rpc, id, status, error);

	request.kind_case = GPUDX__V1__REQUEST__KIND_RELOAD;
	request.reload = &empty;
	if (r == 0)
		r = rpc_call(rpc, &request, GPUDX__V1__REPLY__KIND_DONE, NULL, NULL, error);
	return r < 0 ? r
		     : add_members(result, OBJECT({ "reloaded", copy_at(status, "config") }),
				   error);
}

static void print(json_t *result)
{
	const char *path = text_at(result, "reloaded");

	printf("Reloaded %s\n", path ? path : "nothing: the daemon has no configuration file");
}

const struct command reload_command = {
	.name = "reload",
	.summary = "make the daemon read its configuration again",
	.run = run,
	.print = print,
};
