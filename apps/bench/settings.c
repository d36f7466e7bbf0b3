#include "settings.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bench.h"
#include "datatype_layouts.h"
#include "direct.h"
#include "flow.h"

struct settings settings = {
	.seconds = 0.15,
	.repeats = 3,
	.blocks = 4,
	.threads = 512,
	.window = 4 * MiB,
	.busy_poll = 1,
	.frame = 8 * MiB,
	.trials = 5,
	.tenants = 1000,
	.peers = 1,
	.dedicated = 1,
	.mtu = 9000,
	.wqe_blocks = 128,
	.wqe_threads = 256,
	.wqe_lanes = 32,
	.wqe_ring = 4096,
	.fpga_blocks = 32,
};

static const struct knob {
	const char *name;
	uint64_t *value;
	uint64_t min, max;
	const char *help;
} knobs[] = {
	{ "repeats", &settings.repeats, 1, MAX_REPEATS, "runs of each side; the median counts" },
	{ "blocks", &settings.blocks, 1, MAX_WARPS / 32, "udp-*, nic/64-*: blocks on each queue" },
	{ "threads", &settings.threads, 32, 1024,
	  "udp-*, nic/64-*: threads a block, in whole warps" },
	{ "claim", &settings.claim, 0, 32,
	  "udp-*, nic/64-*: packets that a warp takes at once; 0: 16 KiB" },
	{ "ring", &settings.ring, 0, 2 * GiB,
	  "bytes in a ring; 0: the default (udp-tx: half the window)" },
	{ "slots", &settings.slots, 0, 1 << 22, "packets in a ring; 0: the default" },
	{ "window", &settings.window, 64 * KiB, GiB,
	  "udp-*, nic/64-*: bytes sent but not yet checked, if the buffers hold them" },
	{ "queues", &settings.queues, 0, MAX_FLOWS, "udp-rx/queues, frames/torch; 0: by the CPUs" },
	{ "busy_poll", &settings.busy_poll, 0, 1, "workers never sleep, given four CPUs or more" },
	{ "clients", &settings.clients, 0, MAX_CLIENTS, "matmul/*x64: threads; 0: by the CPUs" },
	{ "serve_blocks", &settings.serve_blocks, 0, 256, "matmul: the server's; 0: its default" },
	{ "max_side", &settings.max_side, 0, 4096, "matmul: skip larger; 0: 1024 without a GPU" },
	{ "feed", &settings.feed, 0, 16 * GiB,
	  "frames: payload fed at once; 0: 4G, or 512M if pinned, or 32M without a GPU" },
	{ "frame", &settings.frame, 64 * KiB, 64 * MiB, "frames: payload in a frame" },
	{ "trials", &settings.trials, 1, 30, "frames: runs in the search for a loss-free rate" },
	{ "tenants", &settings.tenants, 10, 10000,
	  "daemon/tenants, rma/peers: compared with a tenth as many" },
	{ "shrink", &settings.shrink, 0, MAX_SHRINK,
	  "datatype: quarter the layouts this often; twice or more without a GPU" },
	{ "peers", &settings.peers, 0, 1, "datatype: time PyTorch and cudaMemcpy2D too" },
	{ "draw", &settings.draw, 0, 1000000, "datatype/random: this seed alone; 0: 1 to 20" },
	{ "fragment", &settings.fragment, 0, 4 * MiB,
	  "rma/fabric-*: bytes in a message; 0: the default" },
	{ "buffers", &settings.buffers, 0, 128, "rma/fabric-*: messages each way; 0: the default" },
	{ "typed_window", &settings.typed_window, 0, GiB,
	  "rma/typed-*: a courier's; 0: the default" },
	{ "dedicated", &settings.dedicated, 0, 1,
	  "nic/matmul-*: the server has the port to itself" },
	{ "mtu", &settings.mtu, 1500, 9000, "nic/matmul-*: the virtual link's" },
	{ "wqe_blocks", &settings.wqe_blocks, 1, 1024, "direct: blocks that post" },
	{ "wqe_threads", &settings.wqe_threads, 32, DIRECT_MOST_THREADS,
	  "direct: threads a block, in whole warps" },
	{ "wqe_lanes", &settings.wqe_lanes, 1, 32, "direct: lanes of each warp that post" },
	{ "wqe_ring", &settings.wqe_ring, 128, 32768, "direct: entries in a ring, a power of two" },
	{ "wqe_defer", &settings.wqe_defer, 0, 1, "direct: gpudx holds doorbells back" },
	{ "wqe_remote", &settings.wqe_remote, 0, 1, "direct: fence as for rings beyond PCIe" },
	{ "fpga_buffer", &settings.fpga_buffer, 0, MiB, "fpga: bytes in a buffer; 0: the case's" },
	{ "fpga_blocks", &settings.fpga_blocks, 1, MAX_WARPS / 32,
	  "fpga: blocks that check; threads, claim and ring apply too" },
	{ "fpga_threads", &settings.fpga_threads, 0, 63, "fpga: the model's; 0: by the CPUs" },
};

static bool parse_value(const struct knob *knob, const char *text)
{
	static const char suffixes[] = "KMG";
	const char *suffix;
	unsigned shift = 0;
	char *end;
	uint64_t value = strtoull(text, &end, 10);

	if (*end && (suffix = strchr(suffixes, toupper((unsigned char)*end)))) {
		shift = 10 * (unsigned)(suffix - suffixes + 1);
		end++;
	}
	if (!isdigit((unsigned char)*text) || *end || value > knob->max >> shift ||
	    value << shift < knob->min) {
		fprintf(stderr, "gpudx-bench: %s takes a number from %" PRIu64 " to %" PRIu64 "\n",
			knob->name, knob->min, knob->max);
		return false;
	}
	*knob->value = value << shift;
	return true;
}

static bool parse_item(char *item)
{
	const char *name = strsep(&item, "=");

	for (size_t i = 0; i < ARRAY_SIZE(knobs); i++)
		if (strcmp(name, knobs[i].name) == 0)
			return parse_value(&knobs[i], item ? item : "");
	fprintf(stderr, "gpudx-bench: there is no knob '%s'; --help lists them\n", name);
	return false;
}

bool settings_parse(const char *list)
{
	char *copy = strdup(list), *rest = copy;
	bool ok = copy != NULL;

	while (ok && rest)
		ok = parse_item(strsep(&rest, ","));
	free(copy);
	if (ok && (settings.threads % 32 || settings.wqe_threads % 32)) {
		fprintf(stderr, "gpudx-bench: %s takes a multiple of 32\n",
			settings.threads % 32 ? "threads" : "wqe_threads");
		return false;
	}
	if (ok && settings.fpga_buffer % 512) {
		fprintf(stderr, "gpudx-bench: fpga_buffer takes a multiple of 512\n");
		return false;
	}
	if (ok && settings.wqe_ring & (settings.wqe_ring - 1)) {
		fprintf(stderr, "gpudx-bench: wqe_ring takes a power of two\n");
		return false;
	}
	return ok;
}

void settings_print_help(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(knobs); i++)
		printf("  %-12s %-8" PRIu64 " %s\n", knobs[i].name, *knobs[i].value, knobs[i].help);
}

json_t *settings_json(void)
{
	json_t *all = json_pack("{sf}", "seconds", settings.seconds);

	for (size_t i = 0; i < ARRAY_SIZE(knobs); i++)
		json_object_set_new(all, knobs[i].name, json_integer((json_int_t)*knobs[i].value));
	return all;
}
