/* Between struct gpudx_address, socket addresses and text. */
#pragma once

#include <arpa/inet.h>
#include <net/if.h>
#include <netinet/in.h>
#include <string.h>

#include <gpudx/packet.h>

#include "common/util.h"

#define ADDRESS_TEXT_ROOM (INET6_ADDRSTRLEN + IF_NAMESIZE + sizeof("[%]:65535"))

union sockaddr_ip {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

static inline bool address_is_v4(const struct gpudx_address *a)
{
	return memcmp(a->ip, "\0\0\0\0\0\0\0\0\0\0\xff\xff", 12) == 0;
}

/* Whatever their ports and scopes. */
static inline bool address_same_ip(const struct gpudx_address *a, const struct gpudx_address *b)
{
	return memcmp(a->ip, b->ip, sizeof(a->ip)) == 0;
}

static inline int address_family(const struct gpudx_address *a)
{
	return address_is_v4(a) ? AF_INET : AF_INET6;
}

static inline bool address_is_multicast(const struct gpudx_address *a)
{
	return address_is_v4(a) ? a->ip[12] >> 4 == 0xe : a->ip[0] == 0xff;
}

static inline bool address_is_any(const struct gpudx_address *a)
{
	static const uint8_t zeros[16];

	return address_is_v4(a) ? memcmp(a->ip + 12, zeros, 4) == 0 : memcmp(a->ip, zeros, 16) == 0;
}

static inline struct gpudx_address address_from_sockaddr(const union sockaddr_ip *s)
{
	/* The port is at the same place in both families. */
	struct gpudx_address a = { .ip = { [10] = 0xff, 0xff }, .port = ntohs(s->v4.sin_port) };

	if (s->any.sa_family == AF_INET) {
		memcpy(a.ip + 12, &s->v4.sin_addr, 4);
	} else {
		memcpy(a.ip, &s->v6.sin6_addr, 16);
		a.scope = s->v6.sin6_scope_id;
	}
	return a;
}

/* Returns the length of the result. A socket of either family takes an IPv4 one to send to. */
static inline socklen_t address_to_sockaddr(const struct gpudx_address *a, union sockaddr_ip *s)
{
	in_port_t port = htons((uint16_t)a->port);

	if (address_is_v4(a)) {
		s->v4 = (struct sockaddr_in){ .sin_family = AF_INET, .sin_port = port };
		memcpy(&s->v4.sin_addr, a->ip + 12, 4);
		return sizeof(s->v4);
	}
	s->v6 = (struct sockaddr_in6){ .sin6_family = AF_INET6,
				       .sin6_port = port,
				       .sin6_scope_id = a->scope };
	memcpy(&s->v6.sin6_addr, a->ip, 16);
	return sizeof(s->v6);
}

/* Reads "192.0.2.1", "::1" or "fe80::1%eth0". The port becomes 0. */
bool address_parse(const char *text, struct gpudx_address *ret);

/* Writes "192.0.2.1:80" or "[::1]:80", and returns `text`. */
const char *address_format(const struct gpudx_address *a, char text[ADDRESS_TEXT_ROOM]);
