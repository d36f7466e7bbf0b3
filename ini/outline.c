#include "ini/outline.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "common/file.h"
#include "ini/lines.h"
#include "ini/words.h"

struct outline {
	const char *driver;
	struct outline_device *devices, current;
	int count, max;
	bool in_device;
};

const char *outline_value(const struct outline_device *device, const char *key)
{
	for (unsigned i = 0; i < device->count; i++)
		if (strcmp(device->lines[i].key, key) == 0)
			return device->lines[i].value;
	return NULL;
}

static void end_section(struct outline *o)
{
	const char *driver = outline_value(&o->current, "driver");

	if (driver && word_is(driver, o->driver) && o->count < o->max)
		o->devices[o->count++] = o->current;
	o->current = (struct outline_device){ 0 };
}

static int on_section(void *outline, char *title, struct error *error)
{
	struct outline *o = outline;
	char *gap = title + strcspn(title, " :");

	(void)error;
	end_section(o);
	snprintf(o->current.name, sizeof(o->current.name), "%s",
		 word_trim(gap + strspn(gap, " :")));
	*gap = '\0';
	o->in_device = word_is(title, "device");
	return 0;
}

static int on_key(void *outline, const char *key, struct error *error)
{
	struct outline *o = outline;
	char *to;

	if (!o->in_device)
		return 0;
	if (o->current.count == OUTLINE_KEYS || strlen(key) >= sizeof(o->current.lines->key))
		return fail(error, EINVAL, "a device has no room for the key '%.40s'", key);
	for (to = o->current.lines[o->current.count++].key; *key; key++)
		*to++ = (char)(*key == '-' || *key == ' ' ? '_' : tolower((unsigned char)*key));
	return 0;
}

static int on_value(void *outline, char *text, struct error *error)
{
	struct outline *o = outline;
	size_t room = sizeof(o->current.lines->value), used;
	char *value;

	if (!o->in_device)
		return 0;
	value = o->current.lines[o->current.count - 1].value;
	used = strlen(value);
	if ((size_t)snprintf(value + used, room - used, "%s%s", used ? " " : "", text) >=
	    room - used)
		return fail(error, EINVAL, "the value is over %zu bytes", room - 1);
	return 0;
}

int outline_read(const char *path, const char *driver, struct outline_device *devices, int max,
		 char *why, size_t room)
{
	static const struct line_handlers handlers = { on_section, on_key, on_value };
	autofree char *text = malloc(CONFIG_MAX_BYTES + 1);
	ssize_t size = text ? file_read(path, text, CONFIG_MAX_BYTES + 1) : -ENOMEM;
	struct outline o = { .driver = driver, .devices = devices, .max = max };
	struct error error;
	uint32_t line;

	if (size > (ssize_t)CONFIG_MAX_BYTES)
		size = -EFBIG;
	if (size < 0) {
		snprintf(why, room, "cannot read %s: %s", path_tail(path), strerror((int)-size));
		return (int)size;
	}
	if (lines_read(text, (size_t)size, &handlers, &o, &line, &error) < 0) {
		snprintf(why, room, "%s:%u: %s", path_tail(path), line, error.message);
		return -error.code;
	}
	end_section(&o);
	return o.count;
}
