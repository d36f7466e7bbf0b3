/* Faults, as people and metrics hear of them. */
#pragma once

#include "dataplane/rma/proxy.h"
#include <gpudx/packet.h>

#define FAULT_CAUSES 10
#define FAULT_TEXT_ROOM 256

/*
 * An RMA queue keeps a struct counters too: `packets` are its operations, and `drops` are its
 * faults by cause, and then the operations that they discarded.
 */
#define DISCARDED FAULT_CAUSES

/* From 0 to FAULT_CAUSES - 1. Restart records hold these numbers. */
unsigned fault_cause(enum rma_fault code);
const char *fault_cause_name(unsigned cause);

/* `host` is that of the fault's peer, or zeros. */
void fault_describe(const struct proxy_fault *fault, const struct gpudx_address *host,
		    char text[FAULT_TEXT_ROOM]);
