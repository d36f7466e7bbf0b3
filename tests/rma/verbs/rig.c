#include "tests/rma/verbs/rig.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "tests/harness/pattern.h"

#define STRETCH (64 * KiB) /* the longest pattern */

struct nic_model *nic;
const struct cuda_model *gpus;

int rig_start(void **state)
{
	const char *path = getenv("GPUDX_NIC_MODEL");
	autoclose int fd = path ? open(path, O_RDWR | O_CLOEXEC) : -1;

	(void)state;
	nic = mmap(NULL, sizeof(*nic), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (nic == MAP_FAILED)
		failf("GPUDX_NIC_MODEL names no file of a running model: %m");
	gpus = load_cuda_model();
	gpus->run_kernels(true);
	return 0;
}

int rig_setup(void **state)
{
	(void)state;
	gpus->set_device(0);
	memset(&nic->count, 0, sizeof(nic->count));
	assert_ok(gpudx_connect(NULL, &tenant));
	return 0;
}

int rig_teardown(void **state)
{
	(void)state;
	nic->is_deaf = nic->is_frozen = false;
	gpudx_disconnect(tenant);
	await(nic->open_devices == 0);
	assert_int_equal(nic->registrations, 0);
	return 0;
}

struct gpudx_queue *open_on(const char *url, unsigned traits, uint32_t timeout_ms)
{
	struct gpudx_rma_options options = { .size = sizeof(options),
					     .memory = GPUDX_MEMORY_HOST,
					     .peer_timeout_ns = timeout_ms * GPUDX_MS };
	struct gpudx_queue *q;

	nic->traits = traits;
	assert_ok(gpudx_rma_open(tenant, url, &options, &q));
	return q;
}

struct area attach(struct gpudx_queue *q, enum gpudx_memory memory, size_t size)
{
	struct area area;

	assert_ok(gpudx_region_create(tenant, memory, size, &area.region));
	area.bytes = memset(gpudx_region_data(area.region), 0, size);
	assert_ok(gpudx_rma_attach(q, area.region, &area.place));
	return area;
}

void fill(uint8_t *bytes, uint32_t number, size_t size)
{
	for (size_t at = 0; at < size; at += STRETCH)
		pattern_fill(bytes + at, number + (uint32_t)at, MIN(size - at, STRETCH));
}

bool is_filled(const uint8_t *bytes, uint32_t number, size_t size)
{
	for (size_t at = 0; at < size; at += STRETCH)
		if (!pattern_matches(bytes + at, number + (uint32_t)at, MIN(size - at, STRETCH)))
			return false;
	return true;
}

bool is_zero(const void *bytes, size_t size)
{
	const uint8_t *b = bytes;

	return b[0] == 0 && memcmp(b, b + 1, size - 1) == 0;
}
