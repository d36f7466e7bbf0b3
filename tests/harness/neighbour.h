/* A numbered stream on the daemon's only worker, which must lose nothing during a test. */
#pragma once

#include "tests/harness/host.h"

int neighbour_setup(void **state);
int neighbour_teardown(void **state);

#define neighbour_test(name)                                                                       \
	cmocka_unit_test_setup_teardown(name, neighbour_setup, neighbour_teardown)

struct gpudx_queue *neighbour_rx(void);

/* Sends one packet and checks that it arrives. Any thread may call it. */
bool pass_one(struct gpudx_queue *tx, struct gpudx_queue *rx, uint32_t number);
