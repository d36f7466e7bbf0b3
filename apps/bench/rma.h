/* The cases of the rma benchmark. */
#pragma once

void rma_descriptors(unsigned blocks);
void rma_round_trip(const void *arg);
void rma_local_put(const void *arg);
