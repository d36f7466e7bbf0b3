/* DPDK's environment layer, as a guest in the daemon. */
#pragma once

#include <rte_lcore.h>

#include "drivers/driver.h"

/* On the control thread, before any other call. The first device's `arguments` hold for all. */
int eal_prepare(const struct device *device, const char *arguments, struct error *error);

/* Starts it, or tells how that went. It blocks. */
int eal_start(struct error *error);

bool eal_has_hugepages(void);

/*
 * DPDK returns little more than -1, and logs the cause. So this fails with the message, and with
 * the errors that DPDK has logged on this thread since eal_forget().
 */
int eal_fail(struct error *error, int code, const char *format, ...) PRINTF_LIKE(3, 4);
void eal_forget(void);

/* Keeps this thread's errors out of the log, around calls that may well fail. */
void eal_hush(bool on);

void eal_register_thread(void);

/* Before a burst: a thread that DPDK does not know has no cache of mbufs. */
static inline void eal_enter(void)
{
	if (rte_lcore_id() == LCORE_ID_ANY)
		eal_register_thread();
}
