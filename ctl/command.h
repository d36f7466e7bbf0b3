/*
 * A command of gpudxctl. Its result is a JSON object, and its table is drawn from that object, so
 * the two forms cannot disagree.
 */
#pragma once

#include <jansson.h>

#include "proto/rpc.h"

struct command {
	const char *name;
	const char *summary;
	bool takes_id;
	/* Adds the answer's members to `result`. */
	int (*run)(struct rpc *rpc, uint64_t id, json_t *result, struct error *error);
	/* May add to `result`, which is not used afterwards. */
	void (*print)(json_t *result);
};

extern const struct command status_command, devices_command, tenants_command, queues_command,
	evict_command;
