#include "dataplane/frames/layout.h"

#include <inttypes.h>

#include "dataplane/frames/holes.h"

#define MAX_FRAME_PAYLOAD (256 * MiB) /* so that a bit's position fits 32 bits */
#define MAX_POOL_FRAMES 65536
#define SPARE_FRAMES 2 /* beside the window: one to open, and one on loan */

#define DEFAULT_PAYLOAD MiB
#define DEFAULT_MAX_STEPS 1024
#define DEFAULT_MAX_NS (GPUDX_SECOND / 4)
#define DEFAULT_WINDOW 4
#define DEFAULT_WINDOW_PACKETS 512
#define DEFAULT_TIMESTAMP_PACKETS 2048

static uint64_t steps_to_wrap(const struct geometry *g)
{
	return (UINT64_MAX >> (64 - g->counter_bits)) / g->period + 1;
}

static uint32_t default_steps(const struct geometry *g)
{
	uint64_t most = DEFAULT_PAYLOAD / ((uint64_t)g->cell_bytes * g->channels);
	uint32_t steps = 1;

	if (g->step_ns)
		most = MIN(most, DEFAULT_MAX_NS / g->step_ns);
	if (g->counter_bits < 64)
		most = MIN(most, steps_to_wrap(g) / 4 / DEFAULT_WINDOW);
	while (!g->one_step_frames && 2 * (uint64_t)steps <= MIN(most, DEFAULT_MAX_STEPS))
		steps *= 2;
	return steps;
}

static uint32_t default_window(const struct geometry *g, uint32_t steps, uint32_t pool_frames)
{
	uint64_t packets = (uint64_t)steps * g->channels * packets_in_cell(g);
	uint64_t window = DEFAULT_WINDOW_PACKETS / packets;

	if (g->counter_bits < 64)
		window = MIN(window, steps_to_wrap(g) / 4 / steps);
	return (uint32_t)MAX(MIN(MAX(window, DEFAULT_WINDOW), pool_frames / 2), 2);
}

static struct grid grid_of(const struct geometry *g, uint32_t steps, enum gpudx_sample type)
{
	struct grid grid = { .steps = steps,
			     .channels = g->channels,
			     .cell_bytes = g->cell_bytes,
			     .grain = g->grain,
			     .cell_grains = (g->cell_bytes + g->grain - 1) / g->grain,
			     .bits = type == GPUDX_SAMPLE_RAW ? 8 : g->coding.bits,
			     .sample_bytes = sample_size(type) };

	grid.step_grains = grid.cell_grains * g->channels;
	grid.frame_grains = grid.step_grains * steps;
	grid.frame_bytes = grid_converted(&grid, g->cell_bytes * g->channels * steps);
	return grid;
}

static struct gpudx_frame blank_of(const struct geometry *g, const struct grid *grid,
				   enum gpudx_sample type)
{
	static const char *const dtypes[] = { "|u1", "|i1", "<i2", "<f2", "<V2", "<f4" };
	struct gpudx_frame frame = { .bytes = grid->frame_bytes,
				     .shape = { g->channels, grid->steps, g->cell_bytes },
				     .axes = 3,
				     .dtype = dtypes[type],
				     .channels = g->channels,
				     .steps = grid->steps,
				     .parts = (g->cell_bytes + g->part_bytes - 1) / g->part_bytes,
				     .channel_ids = g->channel_ids };

	if (type == GPUDX_SAMPLE_RAW && !g->raw_dtype[0])
		return frame;
	for (uint32_t i = 0; i < g->axes; i++)
		frame.shape[1 + i] = g->shape[i];
	frame.shape[1] *= grid->steps;
	frame.axes = 1 + g->axes;
	if (type == GPUDX_SAMPLE_RAW)
		frame.dtype = g->raw_dtype;
	else if (g->is_complex && type == GPUDX_SAMPLE_F32)
		frame.dtype = "<c8";
	else if (g->is_complex)
		frame.shape[frame.axes++] = 2;
	return frame;
}

static int lay_out(const struct geometry *g, const struct gpudx_stream_options *options,
		   uint32_t steps, struct layout *ret, struct error *error)
{
	uint64_t step_bytes = (uint64_t)g->cell_bytes * g->channels, needed, each;

	if (step_bytes > MAX_FRAME_PAYLOAD / steps)
		return fail(
			error, EINVAL,
			"a frame of %u steps, each %u channels of %u bytes, is over the limit of "
			"256 MiB",
			steps, g->channels, g->cell_bytes);
	ret->grid = grid_of(g, steps, options->convert);
	ret->blank = blank_of(g, &ret->grid, options->convert);
	each = ret->grid.frame_bytes;
	ret->pool_frames = (uint32_t)MIN(options->pool_bytes / each, MAX_POOL_FRAMES);
	ret->window =
		options->window ? options->window : default_window(g, steps, ret->pool_frames);
	needed = (uint64_t)ret->window + SPARE_FRAMES;
	if (needed > ret->pool_frames)
		return fail(error, EINVAL,
			    "a window of %u frames of %" PRIu64 " bytes needs a pool of %" PRIu64
			    " bytes, not %" PRIu64 ": raise pool_bytes, or lower steps or window",
			    ret->window, each, needed * each, options->pool_bytes);
	return 0;
}

/*
 * A frame is one cell, with room for many payloads. Its grain is the fewest bytes of whole samples.
 */
static int lay_out_by_timestamp(const struct geometry *packet,
				const struct gpudx_stream_options *options, struct layout *ret,
				struct error *error)
{
	struct gpudx_stream_options single = *options;
	uint32_t packets = options->steps ? options->steps : DEFAULT_TIMESTAMP_PACKETS;
	uint64_t room = options->steps ? (uint64_t)packets * packet->cell_bytes
				       : MAX((uint64_t)packets * packet->packet_bytes, 256 * KiB);
	uint32_t bits = options->convert ? packet->coding.bits << packet->is_complex : 8;
	struct geometry g = *packet;
	int r;

	for (g.grain = 1; g.grain * 8 % bits; g.grain++)
		;
	g.cell_bytes = (uint32_t)round_up(MIN(MAX(room, packet->cell_bytes), 2 * GiB), g.grain);
	g.part_bytes = g.cell_bytes;
	g.axes = 1;
	g.shape[0] = (int64_t)g.cell_bytes * 8 / bits;
	g.raw_dtype[0] = '\0';
	single.window = 1;
	r = lay_out(&g, &single, 1, ret, error);
	if (r < 0)
		return r;
	ret->blank.parts = MIN(packets, g.cell_bytes);
	if (!options->convert) {
		ret->blank.shape[1] = g.cell_bytes;
		ret->blank.axes = 2;
	}
	return 0;
}

int layout_frames(const struct geometry *g, const struct gpudx_stream_options *options,
		  uint64_t steps, struct layout *ret, struct error *error)
{
	if (g->by_timestamp)
		return lay_out_by_timestamp(g, options, ret, error);
	return lay_out(g, options,
		       options->steps ? options->steps : (uint32_t)MIN(default_steps(g), steps),
		       ret, error);
}

int layout_packets(const struct geometry *g, const struct gpudx_stream_options *options,
		   struct layout *ret, struct error *error)
{
	struct gpudx_stream_options raw = { .window = options->window, .pool_bytes = GiB };
	int r = lay_out(g, &raw, 1, ret, error);

	if (r == 0)
		ret->pool_frames = ret->window + SPARE_FRAMES;
	return r;
}
