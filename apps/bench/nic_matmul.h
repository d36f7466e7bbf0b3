/* The other servers of nic/matmul-*. */
#pragma once

#include "matmul.h"
#include "nic_cable.h"

#define MAX_IN_FLIGHT 64

/* Up to this side, products are batched, and their answers are known beforehand. */
#define SMALL_SIDE 64

/*
 * Serves on the cable's near port. The floor neither reassembles nor multiplies: it looks a small
 * answer up, and sends zeros for a large one.
 */
struct nic_rival *nic_rival_start(const struct cable *cable, const struct problems *problems,
				  unsigned in_flight, bool is_floor);
uint64_t nic_rival_cpu_ns(const struct nic_rival *rival);
void nic_rival_stop(struct nic_rival *rival);
