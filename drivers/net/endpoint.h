/* A UDP socket, which an rx channel shares with the tx channels that send from it. */
#pragma once

#include <linux/sock_diag.h>
#include <sys/types.h>

#include "common/list.h"
#include "drivers/net/options.h"

struct endpoint {
	int fd;
	struct gpudx_address local;
	bool bound;
	bool connected;
	/* Under the lock in endpoint.c. */
	unsigned references;
	uid_t user;
	struct list shared_link;
};

/* Binds, and joins the group of a multicast address. */
int endpoint_listen(const struct udp_options *options, uid_t user, struct endpoint **ret,
		    struct error *error);

/* Makes a socket that is connected to the destination, or, given `from`, borrows that one. */
int endpoint_for_sending(const struct udp_options *options, struct endpoint *from,
			 struct endpoint **ret, struct error *error);

/* Takes over a socket of an earlier daemon, or, given `from`, borrows that one. */
int endpoint_resume(int fd, struct endpoint *from, uid_t user, struct endpoint **ret,
		    struct error *error);

void endpoint_put(struct endpoint *endpoint);

/* Returns whether the kernel took it. */
bool endpoint_set(const struct endpoint *endpoint, int level, int option, int value);

/* How much the receive buffer holds. */
uint64_t endpoint_burst_bytes(const struct endpoint *endpoint);

/* The buffer's state, and its count of overflows. Each returns whether the kernel told. */
bool endpoint_meminfo(const struct endpoint *endpoint, uint32_t info[SK_MEMINFO_VARS]);
bool endpoint_drops(const struct endpoint *endpoint, uint32_t *ret);

/* Discards queued ICMP reports, which would otherwise fill the receive buffer. */
void endpoint_drain_errors(const struct endpoint *endpoint);
