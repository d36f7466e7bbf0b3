#include "daemon/config/policy.h"

#include <inttypes.h>
#include <stdio.h>

#include "daemon/config/values.h"
#include "ini/words.h"

const char *const rule_names[RULES] = {
	[RULE_QUEUES] = "queues",
	[RULE_HOST_MEMORY] = "host_memory",
	[RULE_GPU_MEMORY] = "gpu_memory",
	[RULE_CONNECTIONS] = "connections",
	[RULE_SEND_RATE] = "send_rate",
	[RULE_PORTS] = "ports",
	[RULE_DESTINATIONS] = "destinations",
	[RULE_DEVICES] = "devices",
	[RULE_FANOUT_PORTS] = "fanout_ports",
	[RULE_RAW_DEVICES] = "raw_devices",
	[RULE_ADMISSION] = "admission",
};

/* On the network, these give what any process can do with a socket of its own. */
static const struct rules defaults = {
	.limit = { [RULE_QUEUES] = 64,
		   [RULE_HOST_MEMORY] = 4 * GiB,
		   [RULE_GPU_MEMORY] = 4 * GiB,
		   [RULE_CONNECTIONS] = 64,
		   [RULE_SEND_RATE] = UNLIMITED },
	.ports = { 1, { { 1024, UINT16_MAX } } },
	.destinations = { .any = true },
	.devices = { .count = 2, .list = { DEFAULT_DEVICE, LOCAL_DEVICE } },
};

static const struct rules everything = {
	.limit = { UNLIMITED, UNLIMITED, UNLIMITED, UNLIMITED, UNLIMITED },
	.ports = { 1, { { 1, UINT16_MAX } } },
	.fanout_ports = { 1, { { 1, UINT16_MAX } } },
	.destinations = { .any = true },
	.devices = { .any = true },
	.raw_devices = { .any = true },
};

static bool is_member(const struct identity *who, gid_t gid)
{
	for (size_t i = 0; i < who->gid_count; i++)
		if (who->gids[i] == gid)
			return true;
	return false;
}

static void set_origin(struct origin *origin, const struct config_section *s, uint32_t line)
{
	origin->line = line;
	memcpy(origin->section, s->title, sizeof(origin->section));
}

/* Takes from the section what no earlier one has set. */
static void apply(struct policy *p, const struct config_section *s)
{
	if (!p->admitted) {
		p->admitted = true;
		p->rules = defaults;
		for (unsigned rule = 0; rule < RULES; rule++)
			set_origin(&p->origins[rule], s, rule == RULE_ADMISSION ? s->line : 0);
	}
	for (unsigned rule = 0; rule < RULE_ADMISSION; rule++) {
		if (!s->lines[rule] || p->origins[rule].line)
			continue;
		set_origin(&p->origins[rule], s, s->lines[rule]);
		if (rule < RULE_LIMITS)
			p->rules.limit[rule] = s->rules.limit[rule];
		else if (rule == RULE_PORTS)
			p->rules.ports = s->rules.ports;
		else if (rule == RULE_FANOUT_PORTS)
			p->rules.fanout_ports = s->rules.fanout_ports;
		else if (rule == RULE_DESTINATIONS)
			p->rules.destinations = s->rules.destinations;
		else if (rule == RULE_RAW_DEVICES)
			p->rules.raw_devices = s->rules.raw_devices;
		else
			p->rules.devices = s->rules.devices;
	}
}

void policy_resolve(const struct config *config, const struct identity *who, uid_t daemon_uid,
		    struct policy *ret)
{
	*ret = (struct policy){ .uid = who->uid,
				.administrator = who->uid == 0 || who->uid == daemon_uid,
				.picked_ports = config->picked_ports };
	snprintf(ret->file, sizeof(ret->file), "%s", path_tail(config->path));

	for (uint32_t i = 0; i < config->section_count; i++)
		if (!config->sections[i].group && config->sections[i].id == who->uid)
			apply(ret, &config->sections[i]);
	if (ret->administrator && !ret->admitted) {
		ret->admitted = true;
		ret->rules = everything;
		return;
	}
	for (uint32_t i = 0; i < config->section_count; i++)
		if (config->sections[i].group && is_member(who, config->sections[i].id))
			apply(ret, &config->sections[i]);
}

int policy_check_admission(const struct policy *policy, struct error *error)
{
	if (policy->admitted)
		return 0;
	if (!*policy->file)
		return fail(
			error, EACCES,
			"uid %u is not served: with no --config, this daemon serves only root and "
			"its own user",
			policy->uid);
	return fail(error, EACCES,
		    "uid %u is not served: %s has no [user] section for it, and no [group] section "
		    "for a group of this process; a new group membership needs a new login",
		    policy->uid, policy->file);
}

static int refuse(const struct policy *p, enum rule rule, int code, const char *what,
		  const char *value, struct error *error)
{
	const struct origin *origin = &p->origins[rule];

	if (!p->admitted)
		return policy_check_admission(p, error);
	if (!*value)
		value = "none";
	if (origin->line)
		return fail(error, code, "%s: %s:%u: [%s] %s = %s", what, p->file, origin->line,
			    origin->section, rule_names[rule], value);
	return fail(error, code, "%s: %s:%u: [%s] has the default, %s = %s", what, p->file,
		    p->origins[RULE_ADMISSION].line, origin->section, rule_names[rule], value);
}

/* Ranges may touch or overlap, in any order. */
static bool covers(const struct ports *ports, uint32_t first, uint32_t last)
{
	for (uint32_t i = 0; i < ports->count && first <= last;) {
		const struct port_range *range = &ports->list[i++];

		if (range->first <= first && first <= range->last) {
			first = range->last + 1U;
			i = 0;
		}
	}
	return first > last;
}

static int check_port(const struct policy *policy, enum rule rule, uint32_t port,
		      struct error *error)
{
	const struct ports *ports =
		rule == RULE_PORTS ? &policy->rules.ports : &policy->rules.fanout_ports;
	const struct port_range *picked = &policy->picked_ports;
	char what[VALUE_ROOM], value[VALUE_ROOM] = "";

	if (port ? covers(ports, port, port)
		 : covers(ports, MAX(picked->first, 1), MAX(picked->last, 1)))
		return 0;
	if (port)
		snprintf(what, sizeof(what), "port %u is not allowed%s", port,
			 rule == RULE_PORTS ? "" : " with fanout=all");
	else
		snprintf(what, sizeof(what), "name a port, since port 0 could pick any of %u-%u",
			 picked->first, picked->last);
	for (uint32_t i = 0; i < ports->count; i++)
		text_append_range(value, sizeof(value), ports->list[i].first, ports->list[i].last);
	return refuse(policy, rule, EACCES, what, value, error);
}

int policy_check_port(const struct policy *policy, uint32_t port, struct error *error)
{
	return check_port(policy, RULE_PORTS, port, error);
}

int policy_check_fanout(const struct policy *policy, uint32_t port, struct error *error)
{
	return check_port(policy, RULE_FANOUT_PORTS, port, error);
}

int policy_check_destination(const struct policy *policy, const struct gpudx_address *peer,
			     struct error *error)
{
	const struct destinations *d = &policy->rules.destinations;
	char what[2 * VALUE_ROOM], value[VALUE_ROOM] = "", item[VALUE_ROOM];

	if (destinations_allow(d, peer))
		return 0;
	snprintf(what, sizeof(what), "sending to %s is not allowed", address_format(peer, item));
	for (uint32_t i = 0; i < d->count; i++)
		text_append_item(value, sizeof(value), destination_format(&d->list[i], item));
	return refuse(policy, RULE_DESTINATIONS, EACCES, what, value, error);
}

static int check_device(const struct policy *policy, enum rule rule, const char *device,
			struct error *error)
{
	const struct device_names *names =
		rule == RULE_DEVICES ? &policy->rules.devices : &policy->rules.raw_devices;
	char what[VALUE_ROOM], value[VALUE_ROOM] = "";

	if (names->any)
		return 0;
	for (uint32_t i = 0; i < names->count; i++) {
		if (strcmp(names->list[i], device) == 0)
			return 0;
		text_append_item(value, sizeof(value), names->list[i]);
	}
	snprintf(what, sizeof(what), "%s %.40s is not allowed",
		 rule == RULE_DEVICES ? "the device" : "posting from kernels to", device);
	return refuse(policy, rule, EACCES, what, value, error);
}

int policy_check_device(const struct policy *policy, const char *device, struct error *error)
{
	return check_device(policy, RULE_DEVICES, device, error);
}

int policy_check_raw_device(const struct policy *policy, const char *device, struct error *error)
{
	return check_device(policy, RULE_RAW_DEVICES, device, error);
}

static const char *amount(enum rule rule, uint64_t n, char text[VALUE_ROOM])
{
	if (rule == RULE_HOST_MEMORY || rule == RULE_GPU_MEMORY)
		return size_format(n, text);
	snprintf(text, VALUE_ROOM, "%" PRIu64, n);
	return text;
}

int policy_check_quota(const struct policy *policy, enum rule rule, uint64_t used, uint64_t more,
		       struct error *error)
{
	uint64_t limit = policy->rules.limit[rule];
	char what[3 * VALUE_ROOM], a[VALUE_ROOM], b[VALUE_ROOM];

	/* A reload can leave a user over a limit. Taking none of it is still allowed. */
	if (limit == UNLIMITED || more == 0 || (used <= limit && more <= limit - used))
		return 0;
	snprintf(what, sizeof(what), "over quota: uid %u holds %s and asks for %s more",
		 policy->uid, amount(rule, used, a), amount(rule, more, b));
	return refuse(policy, rule, EDQUOT, what, amount(rule, limit, a), error);
}
