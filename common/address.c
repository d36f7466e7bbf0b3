#include "common/address.h"

#include <stdio.h>

#include "common/text.h"

bool address_parse(const char *text, struct gpudx_address *ret)
{
	union sockaddr_ip s = { .v6 = { .sin6_family = AF_INET6 } };
	const char *zone = strchrnul(text, '%');
	char ip[INET6_ADDRSTRLEN];
	uint64_t scope = 0;

	if ((size_t)(zone - text) >= sizeof(ip))
		return false;
	snprintf(ip, sizeof(ip), "%.*s", (int)(zone - text), text);
	if (*zone && !text_to_number(zone + 1, UINT32_MAX, &scope)) {
		scope = if_nametoindex(zone + 1);
		if (scope == 0)
			return false;
	}

	if (inet_pton(AF_INET6, ip, &s.v6.sin6_addr) == 1)
		s.v6.sin6_scope_id = (uint32_t)scope;
	else if (!*zone && inet_pton(AF_INET, ip, &s.v4.sin_addr) == 1)
		s.any.sa_family = AF_INET;
	else
		return false;
	*ret = address_from_sockaddr(&s);
	return true;
}

const char *address_format(const struct gpudx_address *a, char text[ADDRESS_TEXT_ROOM])
{
	uint16_t port = (uint16_t)a->port;
	char ip[INET6_ADDRSTRLEN];

	if (address_is_v4(a)) {
		inet_ntop(AF_INET, a->ip + 12, ip, sizeof(ip));
		snprintf(text, ADDRESS_TEXT_ROOM, "%s:%u", ip, port);
		return text;
	}
	inet_ntop(AF_INET6, a->ip, ip, sizeof(ip));
	if (a->scope)
		snprintf(text, ADDRESS_TEXT_ROOM, "[%s%%%u]:%u", ip, a->scope, port);
	else
		snprintf(text, ADDRESS_TEXT_ROOM, "[%s]:%u", ip, port);
	return text;
}
