/* What the driver takes from a bitstream's map. */
#pragma once

#include "drivers/litepcie/keys.h"
#include "kernel/uapi.h"

#define IDENTIFIER_ROOM 256

/* The first release whose Writer reports a buffer only once all of it has left. */
#define RELEASE_WITH_TRUE_STATUS 202312
#define RELEASE_BEFORE_THAT 202308
#define RELEASE_WITH_LAST 202608 /* earlier Readers mark nothing, whatever they are told */

struct layout {
	struct gpudx_litepcie_map map;
	uint32_t base; /* of the map's addresses */
	uint32_t identifier_at;
	char identifier[IDENTIFIER_ROOM + 1];
	/* Each channel's buffering_writer_fifo_control, or GPUDX_LITEPCIE_ABSENT. */
	uint32_t buffering[GPUDX_LITEPCIE_CHANNELS];
	uint32_t unsent[GPUDX_LITEPCIE_CHANNELS]; /* likewise, buffering_reader_fifo_status */
	bool has_monitor;
	bool is_recent; /* LiteX wrote the map long after RELEASE_WITH_TRUE_STATUS */
};

int layout_load(const struct board_keys *keys, struct layout *ret, struct error *error);

/* Compares the IDENTIFIER_ROOM registers at `identifier_at` with what the map expects. */
int layout_identify(const struct layout *layout, const uint32_t *words, struct error *error);

static inline bool layout_writes_early(const struct layout *layout)
{
	return layout->map.release && layout->map.release < RELEASE_WITH_TRUE_STATUS;
}

static inline bool is_present(uint32_t offset)
{
	return offset != GPUDX_LITEPCIE_ABSENT;
}

static inline enum gpudx_litepcie_direction engine_for(enum direction direction)
{
	return direction == RX ? GPUDX_LITEPCIE_WRITER : GPUDX_LITEPCIE_READER;
}
