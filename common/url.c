#include "common/url.h"

#include <netdb.h>
#include <stdio.h>

#include "common/address.h"
#include "common/text.h"

#define EXAMPLE "udp://0.0.0.0:4991"

/* Leaves room for the longest address to replace the shortest host. */
#define MAX_LENGTH (URL_ROOM - ADDRESS_TEXT_ROOM - 1)

static const char *lower(char *text)
{
	for (char *c = text; *c; c++)
		if (*c >= 'A' && *c <= 'Z')
			*c += 'a' - 'A';
	return text;
}

static int parse_authority(struct url *url, char *text, struct error *error)
{
	uint64_t number;
	char *port;

	if (*text == '[') {
		char *rest = text_cut(++text, ']');

		if (!rest || (*rest && *rest != ':'))
			return fail(error, EINVAL, "write an IPv6 address as in udp://[::1]:5000");
		port = *rest ? rest + 1 : NULL;
	} else {
		port = text_cut(text, ':');
		if (port && strchr(port, ':'))
			return fail(error, EINVAL,
				    "put an IPv6 address in brackets, as in udp://[::1]:5000");
	}
	url->host = text;
	if (port && !text_to_number(port, UINT16_MAX, &number))
		return fail(error, EINVAL, "the port must be a number from 0 to 65535, not '%s'",
			    port);
	url->port = port ? (int)number : -1;
	return 0;
}

static int parse_options(struct url *url, char *text, struct error *error)
{
	for (char *key = strsep(&text, "&"); key; key = strsep(&text, "&")) {
		const char *value = text_cut(key, '=');

		if (!*key && !value)
			continue;
		if (!*key || !value || !*value)
			return fail(error, EINVAL, "write the option '%s' as KEY=VALUE", key);
		if (url->option_count == URL_MAX_OPTIONS)
			return fail(error, EINVAL, "a URL has at most %d options", URL_MAX_OPTIONS);
		lower(key);
		for (unsigned i = 0; i < url->option_count; i++)
			if (strcmp(url->options[i].key, key) == 0)
				return fail(error, EINVAL, "the option '%s' is given twice", key);
		url->options[url->option_count++] = (struct url_option){ key, value };
	}
	return 0;
}

int url_parse(const char *text, struct url *url, struct error *error)
{
	static const char blanks[] = " \t\r\n";
	char *rest, *options;
	size_t length;
	int r;

	text += strspn(text, blanks);
	length = strlen(text);
	while (length && strchr(blanks, text[length - 1]))
		length--;
	if (length > MAX_LENGTH)
		return fail(error, EINVAL, "a URL has at most %zu bytes", MAX_LENGTH);

	*url = (struct url){ 0 };
	memcpy(url->pieces, text, length);
	for (size_t i = 0; i < length; i++)
		if ((uint8_t)text[i] <= ' ' || (uint8_t)text[i] > '~')
			return fail(error, EINVAL, "a URL is ASCII with no spaces, unlike '%s'",
				    url->pieces);
	rest = strstr(url->pieces, "://");
	if (!rest || rest == url->pieces)
		return fail(error, EINVAL, "'%s' is not a URL: write it as in " EXAMPLE,
			    url->pieces);
	*rest = '\0';
	rest += 3;
	url->scheme = lower(url->pieces);
	options = text_cut(rest, '?');
	url->path = text_cut(rest, '/');
	if (!url->path)
		url->path = "";

	r = parse_authority(url, rest, error);
	return r < 0 ? r : parse_options(url, options, error);
}

int url_address(const struct url *url, struct gpudx_address *ret, struct error *error)
{
	if (url->port < 0)
		return fail(error, EINVAL, "the URL needs a port, as in " EXAMPLE);
	if (!address_parse(*url->host ? url->host : "0.0.0.0", ret))
		return fail(error, EINVAL, "'%s' is not an IPv4 or IPv6 address", url->host);
	ret->port = (uint16_t)url->port;
	return 0;
}

int url_resolve(const struct url *url, struct gpudx_address *ret, struct error *error)
{
	bool numeric = strchr(url->host, ':') || !url->host[strspn(url->host, "0123456789.")];
	struct addrinfo hints = { .ai_socktype = SOCK_DGRAM }, *found, *best;
	union sockaddr_ip s = { 0 };
	int r;

	if (numeric || url->port < 0)
		return url_address(url, ret, error);
	r = getaddrinfo(url->host, NULL, &hints, &found);
	if (r != 0)
		return fail(error, EINVAL, "cannot find the host '%s': %s", url->host,
			    gai_strerror(r));
	best = found;
	for (struct addrinfo *a = found->ai_next; a && best->ai_family != AF_INET; a = a->ai_next)
		if (a->ai_family == AF_INET)
			best = a;
	memcpy(&s, best->ai_addr, MIN(best->ai_addrlen, sizeof(s)));
	freeaddrinfo(found);
	*ret = address_from_sockaddr(&s);
	ret->port = (uint16_t)url->port;
	return 0;
}

void url_format(const struct url *url, const struct gpudx_address *address, char text[URL_ROOM])
{
	char authority[ADDRESS_TEXT_ROOM];
	int at = snprintf(text, URL_ROOM, "%s://%s%s%s", url->scheme,
			  address_format(address, authority), *url->path ? "/" : "", url->path);

	for (unsigned i = 0; i < url->option_count && at < URL_ROOM; i++)
		at += snprintf(text + at, (size_t)(URL_ROOM - at), "%c%s=%s", i ? '&' : '?',
			       url->options[i].key, url->options[i].value);
}
