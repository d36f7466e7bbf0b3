#include "drivers/litepcie/layout.h"

#include <stdio.h>

#include "drivers/litepcie/map.h"

/* What a map lacks is -1, and so becomes GPUDX_LITEPCIE_ABSENT. */
static uint32_t part_of(const struct map *map, const char *dma, unsigned channel, const char *name)
{
	return (uint32_t)map_register(map, "%s%u_%s", dma, channel, name);
}

static uint32_t source_of(const struct map *map, const char *dma, unsigned channel,
			  const char *engine)
{
	int64_t number = map_number(map, "%s%u_%s_interrupt", dma, channel, engine);

	if (number < 0)
		number = map_number(map, "pcie_dma%u_%s_interrupt", channel, engine);
	return (uint32_t)number;
}

/* The module knows an engine's registers by their distance from the first. */
static int check_engine(const struct map *map, const char *dma, unsigned channel,
			const char *engine, uint32_t enable, struct error *error)
{
	static const struct {
		const char *name;
		uint32_t at;
	} registers[] = { { "value", 0x04 },       { "we", 0x0c },    { "loop_prog_n", 0x10 },
			  { "loop_status", 0x14 }, { "level", 0x18 }, { "reset", 0x1c } };

	for (size_t i = 0; is_present(enable) && i < ARRAY_SIZE(registers); i++)
		if (map_register(map, "%s%u_%s_table_%s", dma, channel, engine,
				 registers[i].name) != (int64_t)enable + registers[i].at)
			return fail(error, EINVAL,
				    "%s%u_%s_table_%s is missing, or not where LitePCIe has it",
				    dma, channel, engine, registers[i].name);
	return 0;
}

static int find_channels(const struct map *map, const char *dma, struct layout *l,
			 struct error *error)
{
	int64_t listed = map_number(map, "dma_channels");

	for (unsigned i = 0; i < GPUDX_LITEPCIE_CHANNELS; i++) {
		struct gpudx_litepcie_channel c = {
			.engine = { part_of(map, dma, i, "writer_enable"),
				    part_of(map, dma, i, "reader_enable") },
			.interrupt = { source_of(map, dma, i, "writer"),
				       source_of(map, dma, i, "reader") },
			.loopback = part_of(map, dma, i, "loopback_enable"),
			.synchronizer = part_of(map, dma, i, "synchronizer_bypass"),
			.status = part_of(map, dma, i, "status_control"),
		};

		if (!is_present(c.engine[0]) && !is_present(c.engine[1]))
			break;
		if (check_engine(map, dma, i, "writer", c.engine[0], error) < 0 ||
		    check_engine(map, dma, i, "reader", c.engine[1], error) < 0)
			return error_result(error);
		l->map.channel[l->map.channels++] = c;
		l->buffering[i] = part_of(map, dma, i, "buffering_writer_fifo_control");
		l->unsent[i] = part_of(map, dma, i, "buffering_reader_fifo_status");
		l->has_monitor |= is_present(part_of(map, dma, i, "writer_monitor_overflows"));
	}
	if (!l->map.channels)
		return fail(error, EINVAL,
			    "it has no block %s0: set dma_name if the design renames it", dma);
	if (listed > l->map.channels)
		return fail(error, EINVAL, "it lists %u channels, and describes %u of at most %d",
			    (uint32_t)listed, l->map.channels, GPUDX_LITEPCIE_CHANNELS);
	return 0;
}

static enum gpudx_litepcie_interrupts interrupts_of(const struct map *map, const char *msi)
{
	if (map_register(map, "%s_enable", msi) < 0)
		return GPUDX_LITEPCIE_POLLED;
	if (map_register(map, "%s_clear", msi) >= 0)
		return GPUDX_LITEPCIE_MSI;
	return map_register(map, "%s_pba", msi) >= 0 ? GPUDX_LITEPCIE_MSIX
						     : GPUDX_LITEPCIE_MSI_MULTI;
}

static int take(const struct map *map, const struct board_keys *keys, struct layout *l,
		struct error *error)
{
	const char *identifier = map_text(map, "config_identifier");
	int64_t bits = map_number(map, "dma_addr_width");

	memset(l, 0, sizeof(*l));
	l->base = map_base(map);
	l->identifier_at = (uint32_t)map_block(map, "identifier_mem");
	if (!identifier || !*identifier || !is_present(l->identifier_at))
		return fail(error, EINVAL,
			    "it has no identifier to check the board by: give the SoC an `ident`");
	snprintf(l->identifier, sizeof(l->identifier), "%s", identifier);
	if (bits >= 0 && bits != 32 && bits != 64)
		return fail(error, EINVAL, "its dma_addr_width is neither 32 nor 64");
	l->is_recent = map_text(map, "config_csr_ordering_big") != NULL;

	l->map.address_bits = bits == 64 ? 64 : 32;
	l->map.release = keys->release;
	l->map.scratch = (uint32_t)map_register(map, "ctrl_scratch");
	l->map.msi = (uint32_t)map_register(map, "%s_enable", keys->msi_name);
	l->map.interrupts =
		keys->is_polled ? GPUDX_LITEPCIE_POLLED : interrupts_of(map, keys->msi_name);
	return find_channels(map, keys->dma_name, l, error);
}

int layout_load(const struct board_keys *keys, struct layout *ret, struct error *error)
{
	struct error cause;
	struct map *map;
	int r = map_load(keys->map, &map, error);

	if (r < 0)
		return r;
	r = take(map, keys, ret, &cause);
	map_free(map);
	return r < 0 ? fail(error, -r, "the map %s will not do: %s", keys->map, cause.message) : 0;
}

int layout_identify(const struct layout *layout, const uint32_t *words, struct error *error)
{
	char found[IDENTIFIER_ROOM + 1] = "";

	if (words[0] == UINT32_MAX)
		return fail(error, ENODEV,
			    "the board does not answer: after loading a bitstream, rescan the bus");
	for (size_t i = 0; i < IDENTIFIER_ROOM; i++)
		found[i] = (char)words[i];
	/* LiteX writes a map's text in lower case. */
	if (strcasecmp(found, layout->identifier) != 0)
		return fail(error, ENXIO,
			    "the map is stale: it is for '%.120s', and the board is '%.120s'",
			    layout->identifier, found);
	return 0;
}
