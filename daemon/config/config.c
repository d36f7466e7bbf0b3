#include "daemon/config/config.h"

#include <ctype.h>
#include <stdio.h>
#include <strings.h>

#include "common/text.h"
#include "daemon/config/host.h"
#include "daemon/config/lines.h"
#include "daemon/config/topology.h"
#include "daemon/config/values.h"
#include "daemon/config/words.h"

#define LONGEST_NAME 64

static const char *const built_in[] = { DEFAULT_DEVICE, LOCAL_DEVICE };

enum kind {
	IN_DAEMON = 1,
	IN_DEVICE = 2,
	IN_POLICY = 4,
};

/* Keys are numbered from the rules on. */
enum {
	KEY_WORKERS = RULE_ADMISSION,
	KEY_CPUS,
	KEY_METRICS,
	KEY_DRIVER,
	KEY_INTERFACE,
	KEY_SETTING, /* any other in a [device], until its driver is known */
	KEYS,
	NO_KEY = KEYS,
};

struct parser {
	struct config *config;
	struct config_host host;
	uint32_t line, daemon_line;

	/* The section in hand. */
	unsigned kind;
	struct config_workers *workers;
	struct config_device *device;
	struct config_section *section;
	uint32_t key_lines[KEYS];
	const struct driver_key *driver_keys;
	uint32_t setting_count, setting_lines[MAX_SETTINGS];

	/* The key in hand. */
	unsigned key, values;
	bool alone; /* its list has `any` or `none` */
};

static int set_limit(struct parser *p, char *text, struct error *error)
{
	uint64_t *limit = &p->section->rules.limit[p->key];

	if (p->key == RULE_HOST_MEMORY || p->key == RULE_GPU_MEMORY)
		return value_size(text, limit, error);
	return (p->key == RULE_SEND_RATE ? value_rate : value_count)(text, limit, error);
}

static struct ports *ports_of(struct parser *p)
{
	return p->key == RULE_PORTS ? &p->section->rules.ports : &p->section->rules.fanout_ports;
}

static int add_ports(struct parser *p, char *text, struct error *error)
{
	struct ports *ports = ports_of(p);

	if (ports->count == MAX_PORT_RANGES)
		return fail(error, EINVAL, "a list has %d ranges at most", MAX_PORT_RANGES);
	return value_ports(text, &ports->list[ports->count++], error);
}

static int add_destination(struct parser *p, char *text, struct error *error)
{
	struct destinations *d = &p->section->rules.destinations;

	if (d->count == MAX_DESTINATIONS)
		return fail(error, EINVAL, "a list has %d prefixes at most", MAX_DESTINATIONS);
	return value_destination(text, &d->list[d->count++], error);
}

static int check_device_name(const char *name, struct error *error)
{
	size_t length = 0;

	while (isalnum((unsigned char)name[length]) ||
	       (name[length] && strchr("_-.", name[length])))
		length++;
	if (name[length] || length >= DEVICE_NAME_ROOM)
		return fail(error, EINVAL,
			    "'%.40s' is not a device's name: use up to %d letters, digits, '_', "
			    "'-' and '.'",
			    name, DEVICE_NAME_ROOM - 1);
	return 0;
}

static struct device_names *names_of(struct config_section *s, unsigned rule)
{
	return rule == RULE_DEVICES ? &s->rules.devices : &s->rules.raw_devices;
}

/* The device's own section may come later, so link_devices() finishes this. */
static int add_device_name(struct parser *p, char *text, struct error *error)
{
	struct device_names *names = names_of(p->section, p->key);

	if (names->count == ARRAY_SIZE(names->list))
		return fail(error, EINVAL, "a list has %zu devices at most",
			    ARRAY_SIZE(names->list));
	snprintf(names->list[names->count++], DEVICE_NAME_ROOM, "%s", text);
	return check_device_name(text, error);
}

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

static int set_driver(struct parser *p, char *text, struct error *error)
{
	struct hint hint = { .wrong = text };

	for (const char *const *name = p->host.drivers; *name; name++) {
		if (word_is(text, *name)) {
			snprintf(p->device->driver, sizeof(p->device->driver), "%s", *name);
			return p->host.find_keys ? p->host.find_keys(*name, &p->driver_keys, error)
						 : 0;
		}
		hint_offer(&hint, *name);
	}
	return fail(error, EINVAL, "there is no driver '%.40s'; %s", text, hint_text(&hint));
}

static int set_interface(struct parser *p, char *text, struct error *error)
{
	if (strlen(text) >= IF_NAMESIZE || strpbrk(text, "/:, \"'") || !text[strspn(text, ".")])
		return fail(error, EINVAL,
			    "'%.40s' is not the name of one interface; see 'ip link'", text);
	snprintf(p->device->interface, IF_NAMESIZE, "%s", text);
	return 0;
}

static struct setting *last_setting(const struct parser *p)
{
	return &p->device->settings.list[p->setting_count - 1];
}

static int set_setting(struct parser *p, char *text, struct error *error)
{
	struct setting *s = last_setting(p);

	if (strlen(text) >= sizeof(s->value))
		return fail(error, EINVAL, "a value has %zu bytes at most", sizeof(s->value) - 1);
	snprintf(s->value, sizeof(s->value), "%s", text);
	return 0;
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

static bool means_any(const char *text)
{
	return word_is(text, "any") || word_is(text, "all") || word_is(text, "*");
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

	if (keys[p->key].set == add_ports && any)
		*ports_of(p) = (struct ports){ 1, { { 1, UINT16_MAX } } };
	else if (p->key == RULE_DESTINATIONS)
		p->section->rules.destinations.any = any;
	else if (keys[p->key].set == add_device_name)
		names_of(p->section, p->key)->any = any;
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

static int refuse_key(const struct parser *p, const char *name, unsigned key, struct error *error)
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
	for (const struct driver_key *k = p->driver_keys; k && k->name; k++)
		hint_offer(&hint, k->name);
	return fail(error, EINVAL, "there is no key '%.40s'; %s", name, hint_text(&hint));
}

static int begin_setting(struct parser *p, const char *name, struct error *error)
{
	if (p->setting_count == MAX_SETTINGS || strlen(name) >= sizeof(last_setting(p)->key))
		return refuse_key(p, name, NO_KEY, error);
	p->setting_lines[p->setting_count++] = p->line;
	snprintf(last_setting(p)->key, sizeof(last_setting(p)->key), "%s", name);
	p->key = KEY_SETTING;
	p->key_lines[KEY_SETTING] = p->line;
	p->values = 0;
	return 0;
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

/* Respells the key as its driver does. */
static int check_setting(struct parser *p, uint32_t index, struct error *error)
{
	struct setting *list = p->device->settings.list, *s = &list[index];
	const struct driver_key *k = p->driver_keys;
	struct error cause;

	while (k && k->name && !word_is(s->key, k->name))
		k++;
	if (!k || !k->name)
		return refuse_key(p, s->key, NO_KEY, error);
	snprintf(s->key, sizeof(s->key), "%s", k->name);
	for (uint32_t i = 0; i < index; i++)
		if (strcmp(list[i].key, s->key) == 0)
			return fail(error, EINVAL, "%s is already set on line %u; keep one", s->key,
				    p->setting_lines[i]);
	if (k->check && k->check(s->value, &cause) < 0)
		return fail(error, EINVAL, "%s: %s", s->key, cause.message);
	return 0;
}

/* An interface's packets go to one device. RMA devices are picked by name, and may share it. */
static bool takes_packets(const struct config_device *d)
{
	return !*d->driver || strcmp(d->driver, "socket") == 0;
}

static int end_device(struct parser *p, struct error *error)
{
	const struct config_device *d = p->device;
	uint32_t next_line = p->line;
	struct error cause;

	for (uint32_t i = 0; i < p->setting_count; i++) {
		p->line = p->setting_lines[i];
		if (check_setting(p, i, error) < 0)
			return error_result(error);
	}
	p->line = p->key_lines[KEY_INTERFACE];
	for (const struct config_device *other = p->config->devices; other < d; other++)
		if (takes_packets(d) && takes_packets(other) &&
		    strcmp(other->interface, d->interface) == 0)
			return fail(error, EINVAL,
				    "interface: [device %s] on line %u already has %s", other->name,
				    other->line, d->interface);
	p->line = d->line;
	if (!*d->driver || (!*d->interface && takes_packets(d)))
		return fail(error, EINVAL, "[device %s] needs a line such as '%s'", d->name,
			    *d->driver ? "interface = eth0" : "driver = socket");
	if (p->host.check_device && p->host.check_device(d, &cause) < 0)
		return fail(error, EINVAL, "[device %s]: %s", d->name, cause.message);
	p->line = next_line;
	p->driver_keys = NULL;
	p->setting_count = 0;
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

static int begin_device(struct parser *p, const char *name, struct error *error)
{
	struct config *c = p->config;

	for (size_t i = 0; i < ARRAY_SIZE(built_in); i++)
		if (word_is(name, built_in[i]))
			return fail(error, EINVAL,
				    "the device '%s' is built in; set its workers under [daemon]",
				    built_in[i]);
	if (means_any(name) || word_is(name, "none"))
		return fail(error, EINVAL, "'%s' has a meaning in lists; pick another name", name);
	if (check_device_name(name, error) < 0)
		return error_result(error);
	for (uint32_t i = 0; i < c->device_count; i++)
		if (strcasecmp(c->devices[i].name, name) == 0)
			return fail(error, EINVAL, "[device %s] is already on line %u", name,
				    c->devices[i].line);
	if (c->device_count == MAX_DEVICES)
		return fail(error, EINVAL, "a file has %d devices at most", MAX_DEVICES);

	p->kind = IN_DEVICE;
	p->device = &c->devices[c->device_count++];
	p->device->line = p->line;
	p->workers = &p->device->workers;
	snprintf(p->device->name, DEVICE_NAME_ROOM, "%s", name);
	return 0;
}

static int find_id(const struct parser *p, bool group, const char *name, id_t *ret,
		   struct error *error)
{
	int (*find)(const char *, id_t *) = group ? p->host.find_group : p->host.find_user;
	const char *kind = group ? "group" : "user";
	char lower[LONGEST_NAME + 1] = "";
	uint64_t number;
	int r;

	if (strlen(name) > LONGEST_NAME)
		return fail(error, EINVAL, "a name has %d bytes at most; write the %s's number",
			    LONGEST_NAME, kind);
	if (text_to_number(name, UINT32_MAX - 1, &number)) {
		*ret = (id_t)number;
		return 0;
	}
	r = find(name, ret);
	if (r == 0)
		return 0;
	errno = -r;
	if (r != -ENOENT)
		return fail_errno(error, "cannot look up the %s '%s'", kind, name);

	for (size_t i = 0; name[i]; i++)
		lower[i] = (char)tolower((unsigned char)name[i]);
	if (strcmp(lower, name) != 0 && find(lower, ret) == 0)
		return fail(error, EINVAL, "there is no %s '%s'; did you mean '%s'?", kind, name,
			    lower);
	return fail(error, EINVAL, "there is no %s '%s'; see 'getent %s', or write one number",
		    kind, name, group ? "group" : "passwd");
}

static int begin_policy(struct parser *p, bool group, const char *name, struct error *error)
{
	struct config *c = p->config;
	const char *kind = group ? "group" : "user";
	id_t id;

	if (find_id(p, group, name, &id, error) < 0)
		return error_result(error);
	for (uint32_t i = 0; i < c->section_count; i++)
		if (c->sections[i].id == id && c->sections[i].group == group)
			return fail(error, EINVAL, "[%s] on line %u is the same %s; join the two",
				    c->sections[i].title, c->sections[i].line, kind);
	if (c->section_count == CONFIG_MAX_SECTIONS)
		return fail(error, EINVAL, "a file has %d users and groups at most",
			    CONFIG_MAX_SECTIONS);

	if (powerof2(c->section_count)) {
		void *larger = reallocarray(c->sections, MAX(c->section_count, 1),
					    2 * sizeof(*c->sections));

		if (!larger)
			return fail(error, ENOMEM, "out of memory");
		c->sections = larger;
	}
	p->kind = IN_POLICY;
	p->section = &c->sections[c->section_count++];
	*p->section = (struct config_section){ .group = group, .id = id, .line = p->line };
	snprintf(p->section->title, SECTION_ROOM, "%s %s", kind, name);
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

/* Respells `name` as its device does. */
static int link_device(const struct config *c, enum rule rule, char *name, struct error *error)
{
	struct hint hint = { .wrong = name };

	for (uint32_t i = 0; i < ARRAY_SIZE(built_in) + c->device_count; i++) {
		const char *known = i < ARRAY_SIZE(built_in)
					    ? built_in[i]
					    : c->devices[i - ARRAY_SIZE(built_in)].name;

		if (strcasecmp(name, known) == 0) {
			snprintf(name, DEVICE_NAME_ROOM, "%s", known);
			return 0;
		}
		hint_offer(&hint, known);
	}
	return fail(error, EINVAL, "%s: there is no [device %s]; %s", rule_names[rule], name,
		    hint_text(&hint));
}

static int link_devices(struct parser *p, enum rule rule, struct error *error)
{
	for (uint32_t i = 0; i < p->config->section_count; i++) {
		struct config_section *s = &p->config->sections[i];

		p->line = s->lines[rule];
		for (uint32_t j = 0; j < names_of(s, rule)->count; j++)
			if (link_device(p->config, rule, names_of(s, rule)->list[j], error) < 0)
				return error_result(error);
	}
	return 0;
}

static struct config *config_new(const char *path)
{
	struct config *config = calloc(1, sizeof(*config));

	if (config && (config->path = strdup(path)))
		return config;
	free(config);
	return NULL;
}

struct config *config_default(void)
{
	return config_new("");
}

void config_free(struct config *config)
{
	if (!config)
		return;
	free(config->sections);
	free(config->path);
	free(config);
}

int config_parse(const char *name, const char *text, size_t size, const struct config_host *host,
		 struct config **ret, struct error *error)
{
	static const struct line_handlers handlers = { on_section, on_key, on_value };
	struct parser p = { .host = *host, .key = NO_KEY };
	struct error cause;

	if (size > CONFIG_MAX_BYTES)
		return fail(error, EINVAL, "%s: the file is over 1 MiB", path_tail(name));
	p.config = config_new(name);
	if (!p.config)
		return fail(error, ENOMEM, "%s: out of memory", path_tail(name));
	host_complete(&p.host);
	p.config->picked_ports = p.host.picked_ports;

	if (lines_read(text, size, &handlers, &p, &p.line, &cause) < 0 ||
	    end_section(&p, &cause) < 0 || link_devices(&p, RULE_DEVICES, &cause) < 0 ||
	    link_devices(&p, RULE_RAW_DEVICES, &cause) < 0) {
		config_free(p.config);
		return fail(error, cause.code, "%s:%u: %s", path_tail(name), p.line, cause.message);
	}
	*ret = p.config;
	return 0;
}

int config_load(const char *path, const struct config_host *host, struct config **ret,
		struct error *error)
{
	autofree char *text = malloc(CONFIG_MAX_BYTES + 1);
	ssize_t size = text ? host_read_file(path, text, CONFIG_MAX_BYTES + 1) : -ENOMEM;

	if (size >= 0)
		return config_parse(path, text, (size_t)size, host, ret, error);
	errno = (int)-size;
	return fail_errno(error, "cannot read %s", path_tail(path));
}

static bool same_workers(const struct config_workers *a, const struct config_workers *b)
{
	return a->count == b->count && CPU_EQUAL(&a->cpus, &b->cpus);
}

bool config_needs_restart(const struct config *running, const struct config *loaded)
{
	bool same = same_workers(&running->workers, &loaded->workers) &&
		    running->has_metrics == loaded->has_metrics &&
		    memcmp(&running->metrics, &loaded->metrics, sizeof(running->metrics)) == 0 &&
		    running->device_count == loaded->device_count;

	for (uint32_t i = 0; same && i < running->device_count; i++) {
		const struct config_device *a = &running->devices[i], *b = &loaded->devices[i];

		same = strcmp(a->name, b->name) == 0 && strcmp(a->driver, b->driver) == 0 &&
		       strcmp(a->interface, b->interface) == 0 &&
		       memcmp(&a->settings, &b->settings, sizeof(a->settings)) == 0 &&
		       same_workers(&a->workers, &b->workers);
	}
	return !same;
}
