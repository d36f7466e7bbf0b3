/* What the files of the benchmark `nic` share. */
#pragma once

#include <netinet/in.h>

#include "bench.h"

void nic_xdp(const void *arg);

/* nic_veth.c */

/* Moves this thread, and what it starts, to a new network namespace. Returns the old, or -1. */
int namespace_enter(void);
void namespace_leave(int old);

/* Both ends are up. `address` is the near one's, or 0. */
void veth_make(const char *near, const char *far, in_addr_t address);
