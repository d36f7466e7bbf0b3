// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
/*
 * The board as a whole: checking a map, stopping, and interrupts.
 *
 * A map may be wrong, and a descriptor written one register off is DMA to anywhere. So a map only
 * says where blocks begin, each on LiteX's grid and in a block of its own, and each must behave as
 * it is said to before it is used.
 */
#include "registers.h"

/* Longer than a request takes to cross any working PCIe fabric. */
#define FLIGHT_US 1000
#define IDLE_TRIES 100
/* One lane of the first generation. */
#define SLOWEST_BYTES_PER_US 200

static bool is_present(__u32 offset)
{
	return offset != GPUDX_LITEPCIE_ABSENT;
}

static __u32 block_of(__u32 offset)
{
	return offset - offset % BLOCK_BYTES;
}

/* The blocks that a map has named so far. */
struct claims {
	__u32 blocks[GPUDX_LITEPCIE_CHANNELS + 2];
	__u32 count;
};

static int claim(const struct core *core, struct claims *claims, __u32 offset, __u32 within,
		 const char **why)
{
	const struct core_range *table = &core->msix_table;
	__u64 block = block_of(offset);

	if (offset - block != within)
		return refuse(why, -EINVAL, "a register is not where LiteX puts it in its block");
	if (block + BLOCK_BYTES > core->bar_bytes)
		return refuse(why, -EINVAL, "a block lies outside BAR0");
	if (block < table->offset + table->bytes && table->offset < block + BLOCK_BYTES)
		return refuse(why, -EINVAL, "a block lies over the MSI-X table");
	for (__u32 i = 0; i < claims->count; i++)
		if (claims->blocks[i] == block)
			return refuse(why, -EINVAL, "two blocks have one address");
	claims->blocks[claims->count++] = block;
	return 0;
}

static bool is_part(const struct gpudx_litepcie_channel *channel, __u32 offset)
{
	__u32 writer = channel->engine[GPUDX_LITEPCIE_WRITER];

	if (!is_present(offset))
		return true;
	return is_present(writer) && is_present(channel->engine[GPUDX_LITEPCIE_READER]) &&
	       offset % 4 == 0 && offset >= writer + DMA_PARTS && offset < writer + DMA_PARTS_END;
}

static int check_channel(const struct core *core, struct claims *claims,
			 const struct gpudx_litepcie_channel *channel, const char **why)
{
	__u32 writer = channel->engine[GPUDX_LITEPCIE_WRITER];
	__u32 reader = channel->engine[GPUDX_LITEPCIE_READER];
	int err = 0;

	if (is_present(writer) || is_present(reader))
		err = claim(core, claims, is_present(writer) ? writer : reader, 0, why);
	if (err)
		return err;
	if (is_present(writer) && is_present(reader) && reader != writer + DMA_BYTES)
		return refuse(why, -EINVAL, "a channel's reader does not follow its writer");
	if (!is_part(channel, channel->loopback) || !is_part(channel, channel->synchronizer) ||
	    !is_part(channel, channel->status))
		return refuse(why, -EINVAL, "an optional part lies outside its channel");
	for (int i = 0; i < 2; i++)
		if (is_present(channel->interrupt[i]) && channel->interrupt[i] >= 32)
			return refuse(why, -EINVAL, "an interrupt's number is over 31");
	return 0;
}

static int check_map(const struct core *core, const struct gpudx_litepcie_map *map,
		     const char **why)
{
	struct claims claims = { .count = 0 };
	int err = 0;

	if (map->address_bits != 32 && map->address_bits != 64)
		return refuse(why, -EINVAL, "addresses have neither 32 nor 64 bits");
	if (map->channels == 0 || map->channels > GPUDX_LITEPCIE_CHANNELS)
		return refuse(why, -EINVAL, "there must be from 1 to 16 channels");
	if (map->release && map->release < 202208)
		return refuse(why, -EINVAL, "releases before 2022.08 have other registers");
	if (map->interrupts > GPUDX_LITEPCIE_MSIX ||
	    (map->interrupts != GPUDX_LITEPCIE_POLLED && !is_present(map->msi)))
		return refuse(why, -EINVAL, "the interrupt controller is unknown or missing");

	if (is_present(map->scratch))
		err = claim(core, &claims, map->scratch, CTRL_SCRATCH, why);
	if (!err && is_present(map->msi))
		err = claim(core, &claims, map->msi, 0, why);
	for (__u32 i = 0; !err && i < map->channels; i++)
		err = check_channel(core, &claims, &map->channel[i], why);
	return err;
}

/* Which bits of `pattern` a register keeps. It is left as it was. */
static __u32 bits_kept(struct core *core, __u32 offset, __u32 pattern)
{
	__u32 before = core_read(core, offset);
	__u32 kept;

	core_write(core, offset, pattern);
	kept = core_read(core, offset);
	core_write(core, offset, before);
	return kept;
}

int core_halt(struct core *core, __u32 channel, __u32 direction, __u32 longest)
{
	__u32 base = core->map.channel[channel].engine[direction];
	__u32 stopped = core->side[channel][direction].has_idle_bit ? DMA_ENABLE_IDLE : 0;
	__u32 enable;

	core_write(core, base + DMA_LOOP, 0);
	core_write(core, base + DMA_RESET, 1);
	/*
	 * A reader that is disabled with its list of pending reads full never empties that list, so
	 * it first gets the time to finish its descriptor.
	 */
	if (direction == GPUDX_LITEPCIE_READER && longest) {
		core_read(core, base + DMA_LEVEL);
		core->ops->pause(core, FLIGHT_US + longest / SLOWEST_BYTES_PER_US);
	}
	core_write(core, base + DMA_ENABLE, 0);
	core_write(core, base + DMA_RESET, 1);

	for (int tries = 0; (enable = core_read(core, base + DMA_ENABLE)) != stopped; tries++) {
		if (enable == NO_ANSWER)
			return -ENODEV;
		if (!stopped && enable == DMA_ENABLE_IDLE)
			break;
		if (tries == IDLE_TRIES)
			return -ETIMEDOUT;
		core->ops->pause(core, FLIGHT_US);
	}
	/*
	 * Idle says only that the last request has left the engine. The answer to our next read
	 * drives writes to the host ahead of it; the pause is for reads, and for writes to a peer.
	 */
	core->ops->pause(core, FLIGHT_US);
	return core_read(core, base + DMA_LEVEL) == NO_ANSWER ? -ENODEV : 0;
}

/* Stops a direction, and learns its depth and its age. */
static int probe_side(struct core *core, __u32 channel, __u32 direction, const char **why)
{
	static const char stranger[] = "what the map calls a DMA channel does not behave as one";
	struct core_side *side = &core->side[channel][direction];
	__u32 base = core->map.channel[channel].engine[direction];
	__u32 enable;

	*side = (struct core_side){ .depth = 0 };
	if (!is_present(base))
		return 0;

	/* Most other blocks give themselves away before anything is written. */
	enable = core_read(core, base + DMA_ENABLE);
	if (enable > (DMA_ENABLE_RUN | DMA_ENABLE_IDLE) || core_read(core, base + DMA_LOOP) > 1)
		return refuse(why, -ENXIO, stranger);
	if (core_halt(core, channel, direction,
		      enable & DMA_ENABLE_RUN ? GPUDX_LITEPCIE_MAX_BUFFER : 0))
		return refuse(why, -ENXIO, "a DMA channel does not stop");
	side->has_idle_bit = core_read(core, base + DMA_ENABLE) == DMA_ENABLE_IDLE;

	if (core_read(core, base + DMA_LEVEL) != 0)
		return refuse(why, -ENXIO, stranger);
	for (int i = 0; i < GPUDX_LITEPCIE_DEPTH; i++)
		core_write(core, base + DMA_ADDRESS_HIGH, 0);
	side->depth = core_read(core, base + DMA_LEVEL);
	core_write(core, base + DMA_RESET, 1);
	if (side->depth < 2 || side->depth > GPUDX_LITEPCIE_DEPTH ||
	    core_read(core, base + DMA_LEVEL) != 0)
		return refuse(why, -ENXIO, stranger);
	return 0;
}

/*
 * The status part writes to any address once bit 0 of its control is set, and it lies among the
 * switches. Each of its registers keeps bit 4, and no switch does.
 */
static bool is_switch(struct core *core, __u32 offset)
{
	return core_read(core, offset) <= 3 && bits_kept(core, offset, 1U << 4) == 0;
}

static int probe_channel(struct core *core, __u32 number, const char **why)
{
	const struct gpudx_litepcie_channel *channel = &core->map.channel[number];
	int err;

	err = probe_side(core, number, GPUDX_LITEPCIE_WRITER, why);
	if (!err)
		err = probe_side(core, number, GPUDX_LITEPCIE_READER, why);
	if (err)
		return err;

	if (is_present(channel->status))
		core_write(core, channel->status, 0);
	if (is_present(channel->loopback) && !is_switch(core, channel->loopback))
		return refuse(why, -ENXIO, "what the map calls a loopback does not behave as one");
	if (is_present(channel->synchronizer) &&
	    !(is_switch(core, channel->synchronizer) &&
	      is_switch(core, channel->synchronizer + SYNCHRONIZER_MODE)))
		return refuse(why, -ENXIO,
			      "what the map calls a synchronizer does not behave as one");
	return 0;
}

int core_configure(struct core *core, const struct gpudx_litepcie_map *map, const char **why)
{
	const __u32 pattern = 0xa5c3963c;
	int err = check_map(core, map, why);

	if (err)
		return err;
	if (is_present(map->scratch) && bits_kept(core, map->scratch, pattern) != pattern)
		return refuse(why, -ENXIO, "the scratch register does not keep what is written");

	core->map = *map;
	for (__u32 i = 0; i < map->channels; i++) {
		err = probe_channel(core, i, why);
		if (err) {
			core->map.channels = 0;
			return err;
		}
	}
	core->armed = 0;
	if (is_present(map->msi))
		core_write(core, map->msi, 0);
	return 0;
}

void core_set_parts(struct core *core, __u32 number)
{
	const struct gpudx_litepcie_channel *channel = &core->map.channel[number];
	__u32 flags = core->side[number][0].flags | core->side[number][1].flags;
	bool waits = flags & GPUDX_LITEPCIE_PPS;

	if (is_present(channel->loopback))
		core_write(core, channel->loopback, !!(flags & GPUDX_LITEPCIE_LOOPBACK));
	if (is_present(channel->synchronizer)) {
		core_write(core, channel->synchronizer,
			   !waits && (core->side[number][0].is_taken ||
				      core->side[number][1].is_taken));
		core_write(core, channel->synchronizer + SYNCHRONIZER_MODE,
			   waits ? SYNCHRONIZER_MODE_PPS : 0);
	}
}

static void set_armed(struct core *core, __u32 armed)
{
	if (armed == core->armed)
		return;
	core->armed = armed;
	core_write(core, core->map.msi, armed);
}

void engine_arm(struct engine *engine)
{
	set_armed(engine->core, engine->core->armed | engine->source);
}

void engine_disarm(struct engine *engine)
{
	set_armed(engine->core, engine->core->armed & ~engine->source);
}

__u32 core_interrupt(struct core *core, __u32 vector, __u32 vectors)
{
	__u32 sources = 0;

	/* Granted too few vectors, a device drops the high bits of a source's number. */
	for (__u32 source = vector; source < 32; source += vectors)
		sources |= 1U << source;
	sources &= core->armed;

	/* A lone suspect needs no read. Disabling a source clears its pending bit too. */
	if (core->map.interrupts == GPUDX_LITEPCIE_MSI && (sources & (sources - 1)))
		sources &= core_read(core, core->map.msi + MSI_VECTOR);
	set_armed(core, core->armed & ~sources);
	return sources;
}
