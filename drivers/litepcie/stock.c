/*
 * A link through LitePCIe's own kernel driver, which loops over buffers of its own. Its counts move
 * only at every 32nd buffer, so progress comes from the status register instead.
 */
#include "drivers/litepcie/stock.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#include "drivers/litepcie/link.h"
#include "drivers/litepcie/revocable.h"

#define STATUS_AT 0x14
#define SYNCHRONIZER_MODE_AT 0x04
#define SYNCHRONIZER_PPS 2
#define MOST_BUFFERS 65536

static bool read_register(const struct link *link, uint32_t address, uint32_t *ret)
{
	struct stock_register r = { .address = address };
	bool is_read = ioctl(link->fd, STOCK_REGISTER, &r) == 0;

	*ret = r.value;
	return is_read;
}

static bool write_register(const struct link *link, uint32_t address, uint32_t value)
{
	return ioctl(link->fd, STOCK_REGISTER, &(struct stock_register){ address, value, 1 }) == 0;
}

/* The status names the last buffer finished, by lap and index. So none and one both read as 0. */
static bool stock_step(struct link *link, struct gpudx_litepcie_step *step)
{
	uint64_t lap = link->stage_buffers, period = lap << 16, position, advance;
	uint32_t status;

	if (!read_register(link, link->stock.status_at, &status) || (status & 0xffff) >= lap)
		return false;
	position = (status >> 16) * lap + (status & 0xffff);
	advance = (position + period - link->stock.position) % period;
	/* Backwards: another program has restarted the channel. */
	if (advance > period / 2)
		return false;
	link->stock.position = (uint32_t)position;
	if (advance)
		link->stock.reported += advance + !link->stock.reported;
	step->done = link->stock.reported - MIN(link->stock.reported, link->stock.behind);
	step->begun = MAX(link->stock.reported, 1) + link->stock.ahead;
	return true;
}

static int identify(const struct link *link, const struct layout *layout, struct error *error)
{
	uint32_t words[IDENTIFIER_ROOM] = { 0 }, scratch = layout->base + layout->map.scratch;
	uint32_t before, after;

	for (uint32_t i = 0; i < IDENTIFIER_ROOM && (i == 0 || (uint8_t)words[i - 1]); i++)
		if (!read_register(link, layout->base + layout->identifier_at + 4 * i, &words[i]))
			return fail_errno(error, "cannot read the board's registers");
	if (layout_identify(layout, words, error) < 0)
		return error_result(error);
	if (!is_present(layout->map.scratch))
		return 0;
	if (!read_register(link, scratch, &before) || !write_register(link, scratch, ~before) ||
	    !read_register(link, scratch, &after) || !write_register(link, scratch, before) ||
	    after != ~before)
		return fail(error, ENXIO,
			    "the map does not fit the board: ctrl_scratch keeps nothing");
	return 0;
}

static int lock(const struct link *link, bool rx, struct error *error)
{
	struct stock_lock lock = { .request = { .reader = !rx, .writer = rx } };

	if (ioctl(link->fd, STOCK_LOCK, &lock) < 0)
		return fail_errno(error, "cannot lock the channel");
	if (!(rx ? lock.granted.writer : lock.granted.reader))
		return fail(error, EBUSY, "another program has the channel in this direction");
	return 0;
}

static int map_buffers(struct link *link, bool rx, uint32_t buffer_bytes, struct error *error)
{
	struct stock_buffers both = { 0 };
	const struct stock_area *area = rx ? &both.rx : &both.tx;
	void *stage;

	if (ioctl(link->fd, STOCK_BUFFERS, &both) < 0)
		return fail_errno(error, "cannot find the stock driver's buffers");
	if (area->buffer_bytes != buffer_bytes)
		return fail(error, EINVAL, "the stock driver was built for buffer=%" PRIu64,
			    area->buffer_bytes);
	if (area->buffers < 2 || area->buffers >= MOST_BUFFERS)
		return fail(error, EINVAL, "the stock driver has %" PRIu64 " buffers",
			    area->buffers);
	stage = revocable_map(link->fd, area->buffers * buffer_bytes, (long)area->offset);
	if (!stage)
		return fail_errno(error, "cannot map the stock driver's buffers");
	link->stage = stage;
	link->stage_buffers = (uint32_t)area->buffers;
	link->stage_bytes = area->buffers * buffer_bytes;
	link->buffer_bytes = link->stride = buffer_bytes;
	/* They hold the last tenant's data. */
	memset(stage, 0, link->stage_bytes);
	return 0;
}

static int set_parts(const struct link *link, const struct link_request *request,
		     struct error *error)
{
	const struct gpudx_litepcie_channel *c =
		&request->layout->map.channel[request->options.channel];
	uint32_t synchronizer = request->layout->base + c->synchronizer;
	uint32_t mode = synchronizer + SYNCHRONIZER_MODE_AT;
	uint8_t loopback = !!(request->options.flags & GPUDX_LITEPCIE_LOOPBACK);
	bool pps = request->options.flags & GPUDX_LITEPCIE_PPS;

	if (request->options.flags & GPUDX_LITEPCIE_LAST)
		return fail(error, EINVAL, "the stock driver marks no buffer as last");
	if (is_present(c->loopback) && ioctl(link->fd, STOCK_LOOPBACK, &loopback) < 0)
		return fail_errno(error, "cannot set the channel's loopback");
	if (!is_present(c->synchronizer))
		return 0;
	/* It stays open from the last tenant's pulse until its mode has been 0. */
	if (!write_register(link, synchronizer, !pps) ||
	    (request->is_alone && !write_register(link, mode, 0)) ||
	    !write_register(link, mode, pps ? SYNCHRONIZER_PPS : 0))
		return fail_errno(error, "cannot set the channel's synchronizer");
	return 0;
}

int stock_open(struct link *link, const struct link_request *request, struct channel *channel,
	       struct error *error)
{
	const struct layout *layout = request->layout;
	const struct queue_options *options = &request->options;
	enum direction direction = channel->ring.geometry.direction;
	uint32_t pending = (uint32_t)howmany(PENDING_READ_BYTES, options->buffer_bytes);
	bool rx = direction == RX;
	char node[32];

	snprintf(node, sizeof(node), STOCK_NODE "%u",
		 (uint32_t)request->keys->stock + options->channel);
	*link = (struct link){ .fd = open(node, O_RDWR | O_CLOEXEC),
			       .step = stock_step,
			       .is_looping = true };
	if (link->fd < 0)
		return fail_errno(error, "the daemon cannot open %s", node);
	link->stock.status_at = layout->base + STATUS_AT +
				layout->map.channel[options->channel].engine[engine_for(direction)];
	link->stock.behind = rx ? layout_writes_early(layout) : pending;
	link->stock.ahead = rx ? 1 : 1 + pending;

	if (identify(link, layout, error) < 0 || lock(link, rx, error) < 0 ||
	    map_buffers(link, rx, options->buffer_bytes, error) < 0 ||
	    set_parts(link, request, error) < 0)
		return error_result(error);
	if (ioctl(link->fd, rx ? STOCK_WRITER : STOCK_READER,
		  &(struct stock_engine){ .enable = 1 }) < 0)
		return fail_errno(error, "cannot start the channel");
	snprintf(channel->why, sizeof(channel->why),
		 "the stock driver loops over buffers of its own, so the daemon copies");
	return 0;
}
