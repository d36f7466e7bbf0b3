/*
 * The engine behind the mock kernel: efa-model.so gives a process "efa_0" and "efa_1", for the
 * unmodified libefa. Preload it, or link it first.
 *
 *   GPUDX_EFA_MODEL   the traits of engine.h; read whenever the first device is opened
 *   GPUDX_EFA_CUT     names a file; while that exists, every link is cut
 *   GPUDX_EFA_LOG     names a file, for the counts of each queue pair's requests
 *
 * As with the kernel's driver, a completion queue in a dma-buf has no doorbell. There are no UD
 * queue pairs, completion counters or senders' addresses in completions.
 */
#pragma once

#include "tests/models/efa/engine.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The engine of the open devices, for a test that is linked to the model. */
struct efa_model *efa_model_of_devices(void);

#ifdef __cplusplus
}
#endif
