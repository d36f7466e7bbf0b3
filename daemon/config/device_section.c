/* [device NAME]: its driver, its interface, and the keys that the driver declares. */
#include <ctype.h>
#include <stdio.h>
#include <strings.h>

#include "daemon/config/parser.h"

static const char *const built_in[] = { DEFAULT_DEVICE, LOCAL_DEVICE };

int check_device_name(const char *name, struct error *error)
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

int begin_device(struct parser *p, const char *name, struct error *error)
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

int set_driver(struct parser *p, char *text, struct error *error)
{
	struct hint hint = { .wrong = text };

	for (const char *const *name = p->host.drivers; *name; name++) {
		if (word_is(text, *name)) {
			snprintf(p->device->driver, sizeof(p->device->driver), "%s", *name);
			return p->host.find_driver(*name, &p->driver, error);
		}
		hint_offer(&hint, *name);
	}
	return fail(error, EINVAL, "there is no driver '%.40s'; %s", text, hint_text(&hint));
}

int set_interface(struct parser *p, char *text, struct error *error)
{
	if (strlen(text) >= IF_NAMESIZE || strpbrk(text, "/:, \"'") || !text[strspn(text, ".")])
		return fail(error, EINVAL,
			    "'%.40s' is not the name of one interface; see 'ip link'", text);
	snprintf(p->device->interface, IF_NAMESIZE, "%s", text);
	return 0;
}

int begin_setting(struct parser *p, const char *name, struct error *error)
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

int set_setting(struct parser *p, char *text, struct error *error)
{
	struct setting *s = last_setting(p);

	if (strlen(text) >= sizeof(s->value))
		return fail(error, EINVAL, "a value has %zu bytes at most", sizeof(s->value) - 1);
	snprintf(s->value, sizeof(s->value), "%s", text);
	return 0;
}

/* Respells the key as its driver does. */
static int check_setting(struct parser *p, uint32_t index, struct error *error)
{
	struct setting *list = p->device->settings.list, *s = &list[index];
	const struct driver_key *k = p->driver.keys;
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

static int claim_interface(struct parser *p, struct error *error)
{
	struct config_device *d = p->device;

	if (!*d->interface)
		return fail(error, EINVAL, "[device %s] needs a line such as 'interface = eth0'",
			    d->name);
	for (const struct config_device *other = p->config->devices; other < d; other++) {
		if (other->owns_interface && strcmp(other->interface, d->interface) == 0) {
			p->line = p->key_lines[KEY_INTERFACE];
			return fail(error, EINVAL,
				    "interface: [device %s] on line %u already has %s", other->name,
				    other->line, d->interface);
		}
	}
	d->owns_interface = true;
	return 0;
}

int end_device(struct parser *p, struct error *error)
{
	const struct config_device *d = p->device;
	uint32_t next_line = p->line;
	struct error cause;

	for (uint32_t i = 0; i < p->setting_count; i++) {
		p->line = p->setting_lines[i];
		if (check_setting(p, i, error) < 0)
			return error_result(error);
	}
	p->line = d->line;
	if (!*d->driver)
		return fail(error, EINVAL, "[device %s] needs a line such as 'driver = %s'",
			    d->name, p->host.drivers[0]);
	if (p->driver.owns_interface && claim_interface(p, error) < 0)
		return error_result(error);
	if (p->host.check_device && p->host.check_device(d, &cause) < 0)
		return fail(error, EINVAL, "[device %s]: %s", d->name, cause.message);
	p->line = next_line;
	p->driver = (struct driver_syntax){ 0 };
	p->setting_count = 0;
	return 0;
}

int link_device(const struct config *c, enum rule rule, char *name, struct error *error)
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
