/* SCHEME://HOST[:PORT][/PATH][?KEY=VALUE&...], as queues are named. Drivers give it meaning. */
#pragma once

#include <gpudx/packet.h>

#include "common/error.h"

#define URL_ROOM 512
#define URL_MAX_OPTIONS 16

/* Points into itself, so do not copy one. */
struct url {
	const char *scheme; /* in lower case */
	const char *host;   /* without brackets; may be empty */
	int port;           /* or -1 */
	const char *path;   /* after the slash; may be empty */
	struct url_option {
		const char *key; /* in lower case */
		const char *value;
	} options[URL_MAX_OPTIONS];
	unsigned option_count;
	char pieces[URL_ROOM];
};

int url_parse(const char *text, struct url *url, struct error *error);

/* The URL's port and numeric host. An empty host is 0.0.0.0. */
int url_address(const struct url *url, struct gpudx_address *ret, struct error *error);

/* The same, but the host may be a name. Prefers IPv4, so that two ends agree. May block. */
int url_resolve(const struct url *url, struct gpudx_address *ret, struct error *error);

/* Writes the URL with `address` in place of its host and port. */
void url_format(const struct url *url, const struct gpudx_address *address, char text[URL_ROOM]);
