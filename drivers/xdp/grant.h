/* What the daemon and its XDP program agree on. */
#pragma once

#include <linux/types.h>

#define MAX_GRANTS 65536
#define MAX_HARDWARE_QUEUES 256

/* A destination whose datagrams leave the kernel's path. Both are in network order. */
struct grant {
	__u32 ip[4]; /* IPv4 as ::ffff:a.b.c.d */
	__u32 port;  /* a __be16, widened so that the key has no padding */
};
