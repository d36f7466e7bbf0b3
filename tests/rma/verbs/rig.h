/*
 * What the verbs tests share. They run in a guest with the Soft-RoCE links rxe0 and rxe1, as
 * tenants of a daemon that has tests/models/nic preloaded and the devices that test_verbs.py gives.
 */
#pragma once

#include <gpudx/rma.h>

#include "tests/harness/daemon.h"
#include "tests/models/cuda/model.h"
#include "tests/models/nic/nic.h"

#define BRIEF_TIMEOUT_MS 800
#define PATIENT_TIMEOUT_MS 20000

extern struct nic_model *nic;
extern const struct cuda_model *gpus;

/* A region, attached to a queue. The CPU may use `bytes` wherever they lie. */
struct area {
	struct gpudx_region *region;
	uint8_t *bytes;
	gpudx_place place;
};

int rig_start(void **state);
int rig_setup(void **state);
/* Checks that the daemon gives back all that it had from the NIC. */
int rig_teardown(void **state);

#define rig_test(name) cmocka_unit_test_setup_teardown(name, rig_setup, rig_teardown)

struct gpudx_queue *open_on(const char *url, unsigned traits, uint32_t timeout_ms);

/* The memory is zeroed. */
struct area attach(struct gpudx_queue *q, enum gpudx_memory memory, size_t size);

static inline uint64_t word_at(const struct area *area, size_t offset)
{
	return __atomic_load_n((uint64_t *)(area->bytes + offset), __ATOMIC_ACQUIRE);
}

/* Numbered patterns of any length. */
void fill(uint8_t *bytes, uint32_t number, size_t size);
bool is_filled(const uint8_t *bytes, uint32_t number, size_t size);
bool is_zero(const void *bytes, size_t size);
