/*
 * Kernels carry the headers' inline code for good, so what that packs into a word of shared memory
 * may not change. This prints a sample of each such word.
 */
#include <inttypes.h>
#include <stdio.h>

#include <gpudx/detail/efa.h>
#include <gpudx/detail/rma_ring.h>
#include <gpudx/detail/walk.h>

static void show(const char *subject, const char *name, uint64_t value)
{
	printf("%s: %s=%#" PRIx64 "\n", subject, name, value);
}

static void show_rings(void)
{
	show("ring", "slot", gpudx_ring_slot(4, 0x12345));
	show("ring", "lap", gpudx_ring_lap(4, 0x12345));
	show("ring", "word", gpudx_word(0x12, 0x3456, 0x789abcde));
	show("ring", "claim", gpudx_claim_state(0x1234, 0x56));
}

static void show_slot(const char *subject, struct gpudx_rma_request request, uint32_t flags)
{
	struct gpudx_rma_slot slot;

	gpudx_rma_cut(&request, flags, &slot);
	show(subject, "head", slot.head);
	show(subject, "local", slot.local);
	show(subject, "remote", slot.remote);
	show(subject, "signal", slot.signal);
}

static void show_rma(void)
{
	static _Alignas(128) char memory[1 << 16];
	const struct gpudx_rma_descriptor q = { .slot_bits = 4,
						.channels = memory,
						.channel_bytes = sizeof(memory) / 2 };
	const uint64_t place = 0x123456789abcdef0;

	show_slot("rma put", (struct gpudx_rma_request){ GPUDX_OP_PUT, 1, 2, 3, 4, 5 },
		  GPUDX_DEFER);
	show_slot("rma add", (struct gpudx_rma_request){ GPUDX_OP_PUT, 0, 0, 0, 4, ~place }, 0);
	show("rma", "tag", GPUDX_RMA_TAG(4, 0x10));
	show("rma", "index", GPUDX_PLACE_INDEX(place));
	show("rma", "offset", GPUDX_PLACE_OFFSET(place));
	show("rma", "slot_at", (uint64_t)((char *)gpudx_rma_slot_of(&q, 1, 0x13) - memory));
	show("rma", "payload_at", (uint64_t)(gpudx_rma_payload_of(&q, 1, 0x13) - memory));
}

static void show_raw(void)
{
	static struct gpudx_raw_queue q;

	show("raw", "set", GPUDX_RAW_SET(0x12, 0x34));
	show("raw", "failure", GPUDX_RAW_FAILURE(0x12, 0x34));
#define SHOW_INDEX(name) show("efa", #name, (uint64_t)((char *)GPUDX_EFA_##name(&q) - (char *)&q))
	SHOW_INDEX(ADMITTED);
	SHOW_INDEX(NUMBERED);
	SHOW_INDEX(RETIRED);
	SHOW_INDEX(ERROR);
	SHOW_INDEX(WRITTEN);
	SHOW_INDEX(RUNG);
	SHOW_INDEX(REAPED);
	SHOW_INDEX(DONE);
}

static void show_nodes(void)
{
	static const struct gpudx_node n[8] = { { .kind = GPUDX_NODE_MIXED, .count = 3 } };

#define SHOW_TABLE(name) show("node", #name, (uint64_t)((char *)gpudx_node_##name(n) - (char *)n))
	SHOW_TABLE(displacements);
	SHOW_TABLE(starts);
	SHOW_TABLE(children);
	SHOW_TABLE(hints);
}

int main(void)
{
	show_rings();
	show_rma();
	show_raw();
	show_nodes();
	return 0;
}
