/* Two daemons on loopback, with a tenant each. */
#include <inttypes.h>
#include <limits.h>

#include "process.h"
#include "rma_fabric.h"
#include "role.h"
#include "runner.h"

static void write_config(const char *path)
{
	FILE *file = fopen(path, "we");

	if (!file)
		fail("cannot write %s", path);
	fprintf(file, "[device net]\ndriver = fabric\naddress = 127.0.0.1\n");
	if (settings.fragment)
		fprintf(file, "fragment_kib = %" PRIu64 "\n", settings.fragment / KiB);
	if (settings.buffers)
		fprintf(file, "buffers = %" PRIu64 "\n", settings.buffers);
	must(fclose(file), path);
}

bool fabric_ends_open(struct fabric_end ends[2], enum gpudx_memory memory, uint32_t flags)
{
	struct gpudx_rma_options options = { .size = sizeof(options),
					     .memory = memory,
					     .flags = flags };
	char config[PATH_MAX], socket[PATH_MAX];

	if (!bare_fabric_load()) {
		report_skipped("it needs libfabric, when built and when run");
		return false;
	}
	snprintf(config, sizeof(config), "%s/fabric.conf", scratch_folder());
	write_config(config);
	for (unsigned i = 0; i < 2; i++) {
		struct fabric_end *e = &ends[i];
		struct gpudx_region *region;
		char *usual;

		snprintf(socket, sizeof(socket), "%s/fabric-%u.sock", scratch_folder(), i);
		e->daemon = daemon_start_apart(socket, config, FABRIC_SEAT(i));
		usual = variable_set("GPUDX_SOCKET", socket);
		e->tenant = tenant_connect();
		variable_restore("GPUDX_SOCKET", usual);
		must_gpudx(gpudx_rma_open(e->tenant, "rma://net", &options, &e->q),
			   "opening a queue");
		must_gpudx(gpudx_region_create(e->tenant, memory, FABRIC_REGION_BYTES, &region),
			   "making a region");
		must_gpudx(gpudx_rma_attach(e->q, region, &e->mine), "attaching");
		e->data = gpudx_region_data(region);
	}
	return true;
}

void fabric_ends_pair(struct fabric_end ends[2])
{
	struct gpudx_blob addresses[2], keys[2];

	for (unsigned i = 0; i < 2; i++)
		must_gpudx(gpudx_rma_offer(ends[i].q, &ends[i].peer, &addresses[i]), "offering");
	for (unsigned i = 0; i < 2; i++) {
		must_gpudx(gpudx_rma_connect(ends[i].q, ends[i].peer, &addresses[!i]),
			   "connecting");
		must_gpudx(gpudx_rma_export(ends[i].q, ends[i].mine, ends[i].peer, GPUDX_RMA_ALL,
					    &keys[i], NULL),
			   "exporting");
	}
	for (unsigned i = 0; i < 2; i++)
		must_gpudx(gpudx_rma_import(ends[i].q, ends[i].peer, &keys[!i], &ends[i].theirs),
			   "importing");
}

void fabric_ends_close(struct fabric_end ends[2])
{
	for (unsigned i = 0; i < 2; i++) {
		gpudx_queue_close(ends[i].q);
		gpudx_disconnect(ends[i].tenant);
	}
	for (unsigned i = 0; i < 2; i++)
		program_stop(ends[i].daemon, "gpudxd");
}

void fabric_fill(uint64_t *words, uint64_t seed)
{
	for (size_t i = 0; i < FABRIC_REGION_BYTES / sizeof(*words); i++)
		words[i] = (i + seed + 1) * UINT64_C(0x9e3779b97f4a7c15);
}
