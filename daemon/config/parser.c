#include "daemon/config/parser.h"

#include "common/text.h"
#include "daemon/config/host.h"
#include "daemon/config/topology.h"
#include "daemon/config/values.h"

static int set_workers(struct parser *p, char *text, struct error *error)
{
	uint64_t count;

	if (!text_to_number(text, CONFIG_MAX_WORKERS, &count) || count == 0)
		return fail(
			error, EINVAL,
			"'%.40s' is not a number from 1 to %d; leave the key out for the default",
			text, CONFIG_MAX_WORKERS);
	p->workers->count = (uint32_t)count;
	return 0;
}

static int add_cpus(struct parser *p, char *text, struct error *error)
{
	cpu_set_t cpus;
	int r = cpu_list_parse(text, &cpus, error);

	if (r == 0)
		CPU_OR(&p->workers->cpus, &p->workers->cpus, &cpus);
	return r;
}

static int set_metrics(struct parser *p, char *text, struct error *error)
{
	p->config->has_metrics = !word_is(text, "none") && !word_is(text, "off");
	return p->config->has_metrics ? value_endpoint(text, &p->config->metrics, error) : 0;
}

static const struct key {
	const char *name; /* NULL for a rule */
	int (*set)(struct parser *p, char *text, struct error *error);
	unsigned kinds;
	bool list;
} keys[KEYS] = {
	[RULE_QUEUES] = { NULL, set_limit, IN_POLICY, false },
	[RULE_HOST_MEMORY] = { NULL, set_limit, IN_POLICY, false },
	[RULE_GPU_MEMORY] = { NULL, set_limit, IN_POLICY, false },
	[RULE_CONNECTIONS] = { NULL, set_limit, IN_POLICY, false },
	[RULE_SEND_RATE] = { NULL, set_limit, IN_POLICY, false },
	[RULE_PORTS] = { NULL, add_ports, IN_POLICY, true },
	[RULE_DESTINATIONS] = { NULL, add_destination, IN_POLICY, true },
	[RULE_DEVICES] = { NULL, add_device_name, IN_POLICY, true },
	[RULE_FANOUT_PORTS] = { NULL, add_ports, IN_POLICY, true },
	[RULE_RAW_DEVICES] = { NULL, add_device_name, IN_POLICY, true },
	[KEY_WORKERS] = { "workers", set_workers, IN_DAEMON | IN_DEVICE, false },
	[KEY_CPUS] = { "cpus", add_cpus, IN_DAEMON | IN_DEVICE, true },
	[KEY_METRICS] = { "metrics", set_metrics, IN_DAEMON, false },
	[KEY_DRIVER] = { "driver", set_driver, IN_DEVICE, false },
	[KEY_INTERFACE] = { "interface", set_interface, IN_DEVICE, false },
	[KEY_SETTING] = { "", set_setting, 0, false },
};

static const char *key_name(unsigned key)
{
	return key < RULE_ADMISSION ? rule_names[key] : keys[key].name;
}

static const char *name_in_hand(const struct parser *p)
{
	return p->key == KEY_SETTING ? last_setting(p)->key : key_name(p->key);
}

static int add_item(struct parser *p, char *text, struct error *error)
{
	bool any = means_any(text);
	bool alone = p->kind == IN_POLICY && (any || word_is(text, "none"));

	if (p->values++ && (alone || p->alone))
		return fail(error, EINVAL, "'any' and 'none' cannot be part of a longer list");
	p->alone = alone;
	if (!alone)
		return keys[p->key].set(p, text, error);
	if (any)
		allow_any(p);
	return 0;
}

static int on_value(void *parser, char *text, struct error *error)
{
	struct parser *p = parser;
	struct error cause;
	int r = 0;

	if (keys[p->key].list)
		for (char *item; r == 0 && (item = word_next(&text));)
			r = add_item(p, item, &cause);
	else if (p->values++)
		r = fail(&cause, EINVAL, "it takes one value, and the indented '%.40s' is a second",
			 text);
	else
		r = keys[p->key].set(p, text, &cause);
	return r < 0 ? fail(error, EINVAL, "%s: %s", name_in_hand(p), cause.message) : 0;
}

static int end_key(struct parser *p, struct error *error)
{
	unsigned key = p->key;

	if (key == NO_KEY || p->values) {
		p->key = NO_KEY;
		return 0;
	}
	p->line = p->key_lines[key];
	return fail(error, EINVAL,
		    "%s has no value: give one%s, or remove the line for the default",
		    name_in_hand(p), p->kind == IN_POLICY && keys[key].list ? ", or 'none'" : "");
}

int refuse_key(const struct parser *p, const char *name, unsigned key, struct error *error)
{
	static const char *const homes[] = {
		[IN_DAEMON] = "[daemon]",
		[IN_DEVICE] = "[device NAME]",
		[IN_DAEMON | IN_DEVICE] = "[daemon] or [device NAME]",
		[IN_POLICY] = "[user NAME] or [group NAME]",
	};
	struct hint hint = { .wrong = name };

	if (key != NO_KEY)
		return fail(error, EINVAL, "%s belongs under %s", key_name(key),
			    homes[keys[key].kinds]);
	if (!p->kind)
		return fail(error, EINVAL,
			    "'%.40s' comes before any [section]; start a comment with '#'", name);
	for (key = 0; key < KEYS; key++)
		if (keys[key].kinds & p->kind)
			hint_offer(&hint, key_name(key));
	for (const struct driver_key *k = p->driver.keys; k && k->name; k++)
		hint_offer(&hint, k->name);
	return fail(error, EINVAL, "there is no key '%.40s'; %s", name, hint_text(&hint));
}

static int on_key(void *parser, const char *name, struct error *error)
{
	struct parser *p = parser;
	unsigned key = 0;

	if (end_key(p, error) < 0)
		return error_result(error);
	while (key < KEYS && !(keys[key].kinds && word_is(name, key_name(key))))
		key++;
	if (key == NO_KEY && p->kind == IN_DEVICE)
		return begin_setting(p, name, error);
	if (key == NO_KEY || !(keys[key].kinds & p->kind))
		return refuse_key(p, name, key, error);
	if (p->key_lines[key])
		return fail(error, EINVAL, "%s is already set on line %u; %s", key_name(key),
			    p->key_lines[key], keys[key].list ? "join the two lists" : "keep one");

	p->key = key;
	p->key_lines[key] = p->line;
	p->values = 0;
	p->alone = false;
	if (p->kind == IN_POLICY)
		p->section->lines[key] = p->line;
	return 0;
}

static int end_section(struct parser *p, struct error *error)
{
	if (end_key(p, error) < 0 || (p->kind == IN_DEVICE && end_device(p, error) < 0))
		return error_result(error);
	memset(p->key_lines, 0, sizeof(p->key_lines));
	return 0;
}

static int begin_daemon(struct parser *p, const char *name, struct error *error)
{
	if (*name)
		return fail(error, EINVAL, "[daemon] takes no name");
	if (p->daemon_line)
		return fail(error, EINVAL, "[daemon] is already on line %u; join the two",
			    p->daemon_line);
	p->kind = IN_DAEMON;
	p->daemon_line = p->line;
	p->workers = &p->config->workers;
	return 0;
}

static int on_section(void *parser, char *title, struct error *error)
{
	static const char *const kinds[] = { "daemon", "device", "group", "user" };
	struct parser *p = parser;
	struct hint hint = { .wrong = title };
	char *gap = title + strcspn(title, " :");
	const char *name = word_trim(gap + strspn(gap, " :"));
	bool known = false;

	if (end_section(p, error) < 0)
		return error_result(error);
	*gap = '\0';
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
		known |= word_is(title, kinds[i]);
		hint_offer(&hint, kinds[i]);
	}
	if (!known)
		return fail(error, EINVAL, "there is no kind of section '%.40s'; %s", title,
			    hint_text(&hint));
	if (word_is(title, "daemon"))
		return begin_daemon(p, name, error);
	if (!*name)
		return fail(error, EINVAL, "[%s] needs a name, as in [%s NAME]", title, title);
	if (word_is(title, "device"))
		return begin_device(p, name, error);
	return begin_policy(p, word_is(title, "group"), name, error);
}

int parser_run(const char *text, size_t size, const struct config_host *host, struct config *config,
	       uint32_t *ret_line, struct error *error)
{
	static const struct line_handlers handlers = { on_section, on_key, on_value };
	struct parser p = { .config = config, .host = *host, .key = NO_KEY };

	host_complete(&p.host);
	config->picked_ports = p.host.picked_ports;
	if (lines_read(text, size, &handlers, &p, &p.line, error) < 0 ||
	    end_section(&p, error) < 0 || link_devices(&p, RULE_DEVICES, error) < 0 ||
	    link_devices(&p, RULE_RAW_DEVICES, error) < 0) {
		*ret_line = p.line;
		return error_result(error);
	}
	return 0;
}
