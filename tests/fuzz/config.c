/*
 * Any text as a configuration: it is refused with its line and a sentence, or gives rules that make
 * sense and that decide as they read. A byte order mark and CRLF change nothing.
 */
#include "daemon/config/policy.h"
#include "fuzz.h"

#define DAEMON_UID 999

static int find(const char *name, id_t *ret)
{
	if (strcmp(name, "alice") != 0 && strcmp(name, "gpudx") != 0)
		return -ENOENT;
	*ret = 1000 + (name[0] == 'g');
	return 0;
}

static int find_driver(const char *name, struct driver_syntax *ret, struct error *error)
{
	(void)error;
	*ret = (struct driver_syntax){ .owns_interface = strcmp(name, "socket") == 0 };
	return 0;
}

static struct config *parse(const char *text, size_t size, struct error *error)
{
	static const char *const drivers[] = { "socket", "other", NULL };
	const struct config_host host = { .drivers = drivers,
					  .find_driver = find_driver,
					  .find_user = find,
					  .find_group = find,
					  .picked_ports = { 32768, 60999 } };
	struct config *config = NULL;
	int r = config_parse("f", text, size, &host, &config, error);

	REQUIRE(r == (config ? 0 : -EINVAL));
	return config;
}

static void check_error(const struct error *error, uint32_t lines)
{
	char *cause;
	unsigned long line = strtoul(error->message + 2, &cause, 10);

	REQUIRE(strncmp(error->message, "f:", 2) == 0 && line >= 1 && line <= lines);
	REQUIRE(strncmp(cause, ": ", 2) == 0);
	require_sentence(cause + 2);
}

/* A refusal names the file and the rule. */
static bool allowed(int r, enum rule rule, const struct error *error)
{
	if (r == 0)
		return true;
	REQUIRE(r == (rule < RULE_LIMITS ? -EDQUOT : -EACCES));
	require_sentence(error->message);
	REQUIRE(strstr(error->message, " f:") && strstr(error->message, rule_names[rule]));
	return false;
}

static void check_port(const struct policy *p, uint32_t port)
{
	const struct ports *ports = &p->rules.ports;
	struct error error;
	bool listed = false;

	for (uint32_t i = 0; i < ports->count; i++)
		listed |= ports->list[i].first <= port && port <= ports->list[i].last;
	if (port)
		REQUIRE(allowed(policy_check_port(p, port, &error), RULE_PORTS, &error) == listed);
}

static void check_destination(const struct policy *p, const struct destination *d)
{
	struct gpudx_address last = { .port = d->last_port };
	uint64_t ip[2] = { d->ip[0] | ~d->mask[0], d->ip[1] | ~d->mask[1] };
	struct error error;

	REQUIRE(!(d->ip[0] & ~d->mask[0]) && !(d->ip[1] & ~d->mask[1]));
	REQUIRE(d->first_port <= d->last_port && !p->rules.destinations.any);
	memcpy(last.ip, ip, sizeof(ip));
	REQUIRE(address_is_v4(&last) == d->v4 || !d->v4);
	if (!address_is_any(&last) && address_is_v4(&last) == d->v4)
		REQUIRE(policy_check_destination(p, &last, &error) == 0);
}

static void check_policy(const struct policy *p, const struct config *config)
{
	const struct gpudx_address nowhere = { .port = 9 };
	const struct rules *rules = &p->rules;
	struct error error;

	REQUIRE(p->admitted && rules->limit[RULE_SEND_RATE]);
	for (enum rule rule = 0; rule < RULE_SEND_RATE; rule++) {
		uint64_t limit = rules->limit[rule];

		REQUIRE(policy_check_quota(p, rule, 0, limit, &error) == 0);
		REQUIRE(allowed(policy_check_quota(p, rule, limit, 1, &error), rule, &error) ==
			(limit == UNLIMITED));
	}
	for (uint32_t i = 0; i < rules->ports.count; i++) {
		REQUIRE(rules->ports.list[i].first <= rules->ports.list[i].last);
		check_port(p, rules->ports.list[i].first);
		check_port(p, rules->ports.list[i].last + 1U);
	}
	allowed(policy_check_port(p, 0, &error), RULE_PORTS, &error);
	for (uint32_t i = 0; i < rules->destinations.count; i++)
		check_destination(p, &rules->destinations.list[i]);
	REQUIRE(allowed(policy_check_destination(p, &nowhere, &error), RULE_DESTINATIONS, &error) ==
		rules->destinations.any);
	REQUIRE(allowed(policy_check_device(p, "?", &error), RULE_DEVICES, &error) ==
		rules->devices.any);
	for (uint32_t i = 0; i < rules->devices.count; i++) {
		bool exists = strcmp(rules->devices.list[i], DEFAULT_DEVICE) == 0 ||
			      strcmp(rules->devices.list[i], LOCAL_DEVICE) == 0;

		for (uint32_t j = 0; j < config->device_count; j++)
			exists |= strcmp(rules->devices.list[i], config->devices[j].name) == 0;
		REQUIRE(exists);
	}
}

static void check_sections(const struct config *config, uint32_t lines)
{
	static struct policy policy;
	bool names_stranger = false;

	REQUIRE(config->workers.count <= CONFIG_MAX_WORKERS);
	for (uint32_t i = 0; i < config->device_count; i++)
		REQUIRE(*config->devices[i].name && *config->devices[i].driver);
	for (uint32_t i = 0; i < config->section_count; i++) {
		const struct config_section *s = &config->sections[i];

		REQUIRE(s->line >= 1 && s->line <= lines);
		policy_resolve(config, &(struct identity){ s->group ? 77 : s->id, &s->id, 1 },
			       DAEMON_UID, &policy);
		check_policy(&policy, config);
		names_stranger |= !s->group && s->id == 77;
	}
	policy_resolve(config, &(struct identity){ 77, NULL, 0 }, DAEMON_UID, &policy);
	REQUIRE(policy.admitted == names_stranger && !policy.administrator);
}

static void check_as_on_windows(const struct config *config, const uint8_t *data, size_t size)
{
	autofree char *text = allocate(3 + 2 * size);
	char *end = mempcpy(text, "\xef\xbb\xbf", 3);
	struct config *again;
	struct error error;

	for (size_t i = 0; i < size; i++) {
		if (data[i] == '\n' && (i == 0 || data[i - 1] != '\r'))
			*end++ = '\r';
		*end++ = (char)data[i];
	}
	again = parse(text, (size_t)(end - text), &error);
	REQUIRE(!config == !again);
	if (!config)
		return;
	REQUIRE(!config_needs_restart(config, again));
	REQUIRE(config->section_count == again->section_count);
	for (uint32_t i = 0; i < config->section_count; i++) {
		const struct config_section *a = &config->sections[i], *b = &again->sections[i];

		REQUIRE(a->id == b->id && memcmp(a->lines, b->lines, sizeof(a->lines)) == 0);
		REQUIRE(memcmp(a->rules.limit, b->rules.limit, sizeof(a->rules.limit)) == 0);
		REQUIRE(memcmp(&a->rules.ports, &b->rules.ports, sizeof(a->rules.ports)) == 0);
		REQUIRE(a->rules.destinations.count == b->rules.destinations.count);
	}
	config_free(again);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct error error;
	struct config *config = parse((const char *)data, size, &error);
	uint32_t lines = 1;

	for (size_t i = 0; i < size; i++)
		lines += data[i] == '\n' || data[i] == '\r';
	if (config)
		check_sections(config, lines);
	else
		check_error(&error, lines);
	/* The three bytes could take a line over its limit. */
	if (size + 3 <= CONFIG_MAX_LINE)
		check_as_on_windows(config, data, size);
	config_free(config);
	return 0;
}
