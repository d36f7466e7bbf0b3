/*
 * A command of gpudxctl. Its result is a JSON object, and its table is drawn from that object, so
 * the two forms cannot disagree.
 */
#pragma once

#include <jansson.h>

#include "proto/rpc.h"

struct invocation {
	const struct command *command; /* NULL after --help or --version */
	const char *socket;
	uint64_t id;
	bool json;
	const char *root;
	uint64_t timeout_ns, interval_ns;
	uint64_t count; /* 0 for no end */
};

struct command {
	const char *name;
	const char *summary;
	bool takes_id;
	/* Adds the answer's members to `result`. */
	int (*run)(struct rpc *rpc, uint64_t id, json_t *result, struct error *error);
	/* May add to `result`, which is not used afterwards. */
	void (*print)(json_t *result);
	/*
	 * In place of `run`, for what is more than one visit. Returns an exit status, or an error.
	 */
	int (*main)(const struct invocation *call, struct error *error);
};

/* Writes `result` as JSON, or through the command's `print`. */
int command_show(const struct invocation *call, json_t *result, struct error *error);

extern const struct command status_command, devices_command, tenants_command, queues_command,
	top_command, evict_command, reload_command, doctor_command;
