#include "client/file/name.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

/* The value, if `query` starts with `key`. */
static const char *value_of(const char *query, const char *key)
{
	return strncasecmp(query, key, strlen(key)) == 0 ? query + strlen(key) : NULL;
}

static bool exists(const char *path)
{
	return access(path, F_OK) == 0;
}

/* Skips the "//" of file:///abs, file://localhost/abs and file://relative. */
static const char *skip_authority(const char *text)
{
	if (strncasecmp(text, "//localhost/", strlen("//localhost/")) == 0)
		return text + strlen("//localhost");
	return strncmp(text, "//", 2) == 0 ? text + 2 : text;
}

static void unescape(const char *from, char *to)
{
	for (; *from; from++) {
		char byte = 0;

		if (from[0] == '%' && isxdigit((uint8_t)from[1]) && isxdigit((uint8_t)from[2]))
			byte = (char)strtol((char[]){ from[1], from[2], 0 }, NULL, 16);
		if (byte)
			from += 2;
		else
			byte = *from;
		*to++ = byte;
	}
	*to = '\0';
}

/* Rewrites the path if that is what it takes to find a file. */
static bool find(char path[PATH_MAX])
{
	const char *home = secure_getenv("HOME");
	char other[PATH_MAX];

	if (exists(path))
		return true;
	/* A shell leaves the tilde of file:~/x alone. */
	if (!home || strncmp(path, "~/", 2) != 0 ||
	    snprintf(other, sizeof(other), "%s%s", home, path + 1) >= PATH_MAX)
		unescape(path, other);
	if (!exists(other))
		return false;
	memcpy(path, other, strlen(other) + 1);
	return true;
}

int file_name_parse(const char *text, struct file_name *ret, struct error *error)
{
	const char *query;

	text = skip_authority(text);
	if (snprintf(ret->path, sizeof(ret->path), "%s", text) >= PATH_MAX)
		return fail(error, ENAMETOOLONG, "a file: URL has at most %d bytes", PATH_MAX - 1);
	ret->flow = ret->raw = NULL;
	query = strrchr(text, '?');
	if (!find(ret->path) && query && strchr(query, '=')) {
		ret->flow = value_of(query, "?flow=");
		ret->raw = value_of(query, "?raw=");
		if (!ret->flow && !ret->raw)
			return fail(error, EINVAL,
				    "a file takes only the option flow= or raw=, not '%s'",
				    query + 1);
		ret->path[query - text] = '\0';
		find(ret->path);
	}
	if (!*ret->path)
		return fail(error, EINVAL, "the URL names no file: write file:PATH");
	return 0;
}
