/* The TAP through which the kernel knows a port that DPDK owns. */
#pragma once

#include <net/ethernet.h>

#include "common/address.h"
#include "common/error.h"

#define MAX_PREFIXES 8

struct prefix {
	struct gpudx_address address;
	uint8_t length;
};

/* Reads a list such as "10.0.0.1/24, fd00::1/64", or NULL, and returns its length. */
int prefixes_parse(const char *text, struct prefix list[MAX_PREFIXES], struct error *error);

struct tap {
	int fd; /* -1 if the interface is of another kind */
	unsigned iface;
};

/*
 * Makes a TAP that lasts as long as the daemon, or attaches to one that exists, and brings it up
 * with no carrier. An interface of another kind is left as it is. `mtu` may be 0 to keep it.
 */
int tap_open(struct tap *tap, const char *name, uint32_t mtu, const char *addresses,
	     struct error *error);

int tap_set_mac(const struct tap *tap, const uint8_t mac[ETH_ALEN], struct error *error);
void tap_set_carrier(const struct tap *tap, bool on);

/* Of any interface. Both give -ENODEV if it is gone. */
int interface_mtu(unsigned iface);
int interface_is_running(unsigned iface);
