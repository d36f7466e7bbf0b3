/* [user NAME] and [group NAME]: whom a section names, and its rules. */
#include <ctype.h>
#include <stdio.h>

#include "common/text.h"
#include "daemon/config/parser.h"
#include "daemon/config/values.h"

#define LONGEST_NAME 64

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

int begin_policy(struct parser *p, bool group, const char *name, struct error *error)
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

int set_limit(struct parser *p, char *text, struct error *error)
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

int add_ports(struct parser *p, char *text, struct error *error)
{
	struct ports *ports = ports_of(p);

	if (ports->count == MAX_PORT_RANGES)
		return fail(error, EINVAL, "a list has %d ranges at most", MAX_PORT_RANGES);
	return value_ports(text, &ports->list[ports->count++], error);
}

int add_destination(struct parser *p, char *text, struct error *error)
{
	struct destinations *d = &p->section->rules.destinations;

	if (d->count == MAX_DESTINATIONS)
		return fail(error, EINVAL, "a list has %d prefixes at most", MAX_DESTINATIONS);
	return value_destination(text, &d->list[d->count++], error);
}

static struct device_names *names_of(struct config_section *s, unsigned rule)
{
	return rule == RULE_DEVICES ? &s->rules.devices : &s->rules.raw_devices;
}

/* The device's own section may come later, so link_devices() finishes this. */
int add_device_name(struct parser *p, char *text, struct error *error)
{
	struct device_names *names = names_of(p->section, p->key);

	if (names->count == ARRAY_SIZE(names->list))
		return fail(error, EINVAL, "a list has %zu devices at most",
			    ARRAY_SIZE(names->list));
	snprintf(names->list[names->count++], DEVICE_NAME_ROOM, "%s", text);
	return check_device_name(text, error);
}

void allow_any(struct parser *p)
{
	if (p->key == RULE_PORTS || p->key == RULE_FANOUT_PORTS)
		*ports_of(p) = (struct ports){ 1, { { 1, UINT16_MAX } } };
	else if (p->key == RULE_DESTINATIONS)
		p->section->rules.destinations.any = true;
	else
		names_of(p->section, p->key)->any = true;
}

int link_devices(struct parser *p, enum rule rule, struct error *error)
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
