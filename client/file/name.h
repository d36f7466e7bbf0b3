/* file:PATH[?flow=... or ?raw=...], where PATH is whatever a person would type. */
#pragma once

#include <limits.h>

#include "common/error.h"

struct file_name {
	char path[PATH_MAX];
	const char *flow, *raw; /* within the URL, or NULL */
};

/*
 * `text` follows "file:". A path means itself if such a file exists. Only otherwise are a query,
 * %XX and a leading ~/ read, so no name needs escaping.
 */
int file_name_parse(const char *text, struct file_name *ret, struct error *error);
