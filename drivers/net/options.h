/* What a udp:// URL says. */
#pragma once

#include "common/url.h"
#include "dataplane/counters.h"

enum fanout {
	FANOUT_OFF,
	FANOUT_USER, /* fanout=on */
	FANOUT_ALL,  /* the daemon has checked that policy lets this user ask */
};

struct udp_options {
	struct gpudx_address address; /* rx: to listen on; tx: to send to, or port 0 for none */
	struct gpudx_address source;  /* the one sender of a multicast group, if has_source */
	bool has_source;
	unsigned iface;     /* an interface index, or 0 */
	int ttl;            /* or -1 */
	enum fanout fanout; /* off for a multicast group, which the kernel fans out */
	bool share;
	bool offload; /* GRO on rx, GSO on tx */
};

/* `url` may be NULL for tx. */
int udp_options_parse(const struct url *url, enum direction direction, struct udp_options *ret,
		      struct error *error);
