/* What the files of the benchmark `nic` share. */
#pragma once

#include <net/ethernet.h>
#include <netinet/in.h>

#include "bench.h"

void nic_xdp(const void *arg);

/* These two take a bool: whether the port is dedicated to the tenant. */
void nic_small(const void *arg);
void nic_frames(const void *arg);

/* These two take a struct matmul_case. */
void nic_matmul_latency(const void *arg);
void nic_matmul_rate(const void *arg);

/* nic_veth.c */

/* Moves this thread, and what it starts, to a new network namespace. Returns the old, or -1. */
int namespace_enter(void);
void namespace_leave(int old);

/* Both ends are up. `address` is the near one's, or 0. */
void veth_make(const char *near, const char *far, in_addr_t address);

void link_raise(const char *name);
void link_set_mtu(const char *name, uint32_t mtu);
void link_add_neighbour(const char *name, in_addr_t address, const struct ether_addr *mac);

uint32_t link_mtu(const char *name);
in_addr_t link_address(const char *name);
