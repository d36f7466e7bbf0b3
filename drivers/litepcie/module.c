/* A link through the kernel module gpudx-litepcie. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "drivers/litepcie/link.h"
#include "drivers/litepcie/revocable.h"

#define FEWEST_STAGED 4
#define ENABLE_IS_IDLE 2U
#define FIFO_DEPTH_MASK 0xffffffU
#define WRITER_FIFO_BYTES 2048
#define PROBE_US 1000

static int refusal(const char *what, const char why[GPUDX_LITEPCIE_WHY], struct error *error)
{
	int code = errno;

	return fail(error, code, "%s: %.*s", what, GPUDX_LITEPCIE_WHY, *why ? why : strerror(code));
}

static int read_registers(const struct link *link, uint32_t offset, uint32_t *values,
			  uint32_t count, struct error *error)
{
	struct gpudx_litepcie_read read = { (uintptr_t)values, offset, count, 0 };

	memset(values, 0, count * sizeof(*values));
	if (ioctl(link->fd, GPUDX_LITEPCIE_READ, &read) == 0)
		return 0;
	if (errno == ERANGE)
		return fail(error, ENXIO, "the map is not this board's: it has 0x%x, beyond BAR0",
			    offset);
	return fail_errno(error, "cannot read the board's registers");
}

static bool module_step(struct link *link, struct gpudx_litepcie_step *step)
{
	bool is_there = ioctl(link->fd, GPUDX_LITEPCIE_STEP, step) == 0;

	link->room = step->room;
	return is_there;
}

int module_holds_unsent(const struct link *link)
{
	struct error unused;
	uint32_t level;

	if (!is_present(link->unsent_at))
		return 0;
	if (read_registers(link, link->unsent_at, &level, 1, &unused) < 0 || level == UINT32_MAX)
		return -EIO;
	return (level & FIFO_DEPTH_MASK) != 0;
}

static int attach(struct link *link, const struct board_keys *keys, const struct layout *layout,
		  struct error *error)
{
	struct gpudx_litepcie_configure configure = { .map = layout->map };
	uint32_t identifier[IDENTIFIER_ROOM];
	char node[64];

	snprintf(node, sizeof(node), GPUDX_LITEPCIE_NODE "%s", keys->pci);
	*link = (struct link){ .fd = open(node, O_RDWR | O_CLOEXEC), .step = module_step };
	if (link->fd < 0 && errno == ENOENT)
		return fail(error, ENODEV, "there is no %s: bind the module %s to the board", node,
			    GPUDX_LITEPCIE_NAME);
	if (link->fd < 0)
		return fail_errno(error, "the daemon cannot open %s", node);
	if (read_registers(link, layout->identifier_at, identifier, IDENTIFIER_ROOM, error) < 0 ||
	    layout_identify(layout, identifier, error) < 0)
		return error_result(error);
	if (ioctl(link->fd, GPUDX_LITEPCIE_CONFIGURE, &configure) < 0)
		return refusal("the map does not fit the board", configure.why, error);
	link->interrupts = configure.interrupts != GPUDX_LITEPCIE_POLLED;
	return 0;
}

static int import(struct link *link, struct gpudx_litepcie_import region, const char *what,
		  struct error *error)
{
	if (ioctl(link->fd, GPUDX_LITEPCIE_IMPORT, &region) == 0)
		return 0;
	return refusal(what, region.why, error);
}

static int import_gpu(struct link *link, const struct memory *gpu, struct error *error)
{
	autoclose int fd = memory_dma_buf(gpu, gpu->size, error);
	struct gpudx_litepcie_import region = { .source = GPUDX_LITEPCIE_DMA_BUF,
						.fd = fd,
						.bytes = gpu->size };

	if (fd >= 0 && import(link, region, "the board cannot reach the GPU", error) == 0)
		return 0;
	error->code = EOPNOTSUPP;
	return -EOPNOTSUPP;
}

static int import_ring(struct link *link, const struct ring *ring, struct error *error)
{
	uint64_t page = (uint64_t)getpagesize(), data = (uintptr_t)ring->shared.data;
	struct gpudx_litepcie_import region = {
		.source = GPUDX_LITEPCIE_PAGES,
		.address = data - data % page,
		.bytes = round_up(data % page + ring->geometry.data_bytes, page),
	};

	link->data_offset = data % page;
	return import(link, region, "the board cannot reach the ring", error);
}

static int import_stage(struct link *link, struct error *error)
{
	struct gpudx_litepcie_import region = { .source = GPUDX_LITEPCIE_OWN };
	void *stage;

	link->stage_buffers = (uint32_t)MIN(STAGE_BYTES / link->stride, GPUDX_LITEPCIE_DEPTH);
	region.bytes =
		round_up((uint64_t)link->stage_buffers * link->stride, (uint64_t)getpagesize());
	if (import(link, region, "there is no memory that the board reaches", error) < 0)
		return error_result(error);
	stage = mmap(NULL, region.bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE,
		     link->fd, 0);
	if (stage == MAP_FAILED)
		return fail_errno(error, "cannot map the board's buffers");
	link->stage = stage;
	link->stage_bytes = region.bytes;
	return 0;
}

static int import_best(struct link *link, struct channel *channel, struct error *error)
{
	struct error why;

	/* The board would write over a packet that the tenant still holds. */
	if (link->is_looping)
		error_set(&why, EOPNOTSUPP, "in loop mode the board never waits for a buffer");
	else if (channel->gpu_data)
		return import_gpu(link, channel->gpu_data, error);
	else if (import_ring(link, &channel->ring, &why) == 0)
		return 0;
	snprintf(channel->why, sizeof(channel->why), "%.160s, so the daemon copies", why.message);
	return import_stage(link, error);
}

static int start(struct link *link, const struct queue_options *options, enum direction direction,
		 struct error *error)
{
	for (;;) {
		struct gpudx_litepcie_start s = {
			.channel = options->channel,
			.direction = engine_for(direction),
			.flags = options->flags,
			.buffer_bytes = link->buffer_bytes,
			.stride = link->is_looping ? link->stride : 0,
			.buffers = link->is_looping ? link->stage_buffers : 0,
		};

		if (ioctl(link->fd, GPUDX_LITEPCIE_START, &s) == 0) {
			link->room = MIN(s.depth, GPUDX_LITEPCIE_DEPTH);
			return 0;
		}
		/* Only the module knows the table's depth, and how the pages lie on the bus. */
		if (errno != E2BIG)
			return refusal("cannot start the channel", s.why, error);
		if (s.buffers / 2 < FEWEST_STAGED)
			return refusal(direction == TX && !link->is_looping ? "lower max_packet"
									    : "lower `buffer`",
				       s.why, error);
		link->stage_buffers /= 2;
	}
}

int module_open(struct link *link, const struct link_request *request, struct channel *channel,
		struct error *error)
{
	const struct queue_options *options = &request->options;
	const struct gpudx_litepcie_map *map = &request->layout->map;
	uint32_t buffering = request->layout->buffering[options->channel], fifo = 0;
	enum direction direction = channel->ring.geometry.direction;
	int r = attach(link, request->keys, request->layout, error);

	if (r == 0 && is_present(buffering))
		r = read_registers(link, buffering, &fifo, 1, error);
	if (r < 0)
		return r;
	link->fifo_bytes = WRITER_FIFO_BYTES + (fifo & FIFO_DEPTH_MASK);
	link->unsent_at = options->flags & GPUDX_LITEPCIE_LOOPBACK
				  ? GPUDX_LITEPCIE_ABSENT
				  : request->layout->unsent[options->channel];
	link->interrupts &=
		is_present(map->channel[options->channel].interrupt[engine_for(direction)]);
	link->is_looping = options->flags & GPUDX_LITEPCIE_LOOP;
	link->buffer_bytes = options->buffer_bytes;
	link->stride = (uint32_t)round_up(options->buffer_bytes, LINK_ALIGNMENT);
	r = import_best(link, channel, error);
	channel->stage_bytes = link->stage_bytes;
	if (r == 0)
		r = start(link, options, direction, error);
	if (r == 0 && direction == TX && link->is_looping &&
	    link->stage_buffers < 2 * howmany(PENDING_READ_BYTES, link->stride) + FEWEST_STAGED)
		return fail(error, EINVAL, "a loop of %u such buffers is too short to refill",
			    link->stage_buffers);
	return r;
}

/* Looped back to a Reader that is off, a Writer gets no data. An early one reports all the same. */
static int starve_writer(struct link *link, uint32_t channel, struct error *error)
{
	struct queue_options options = { .channel = channel, .flags = GPUDX_LITEPCIE_LOOPBACK };
	struct gpudx_litepcie_buffer packet = { .bytes = GPUDX_LITEPCIE_ALIGN };
	struct gpudx_litepcie_step push = { .buffers = (uintptr_t)&packet, .count = 1 },
				   look = { 0 };

	link->buffer_bytes = packet.bytes;
	link->stride = LINK_ALIGNMENT;
	if (import_stage(link, error) < 0 || start(link, &options, RX, error) < 0)
		return error_result(error);
	if (!module_step(link, &push) || usleep(PROBE_US) < 0 || !module_step(link, &look))
		return fail_errno(error, "cannot try the board's Writer");
	return look.done > 0;
}

static int probe(struct link *link, const struct layout *layout, struct error *error)
{
	for (uint32_t i = 0; i < layout->map.channels; i++) {
		const struct gpudx_litepcie_channel *c = &layout->map.channel[i];
		uint32_t enable;

		if (!is_present(c->engine[GPUDX_LITEPCIE_WRITER]))
			continue;
		if (read_registers(link, c->engine[GPUDX_LITEPCIE_WRITER], &enable, 1, error) < 0)
			return error_result(error);
		/* That bit is older than the true status. */
		if (!(enable & ENABLE_IS_IDLE))
			return 1;
		if (is_present(c->loopback))
			return starve_writer(link, i, error);
	}
	return !layout->is_recent;
}

int module_probe_writer(const struct board_keys *keys, const struct layout *layout,
			struct error *error)
{
	struct link link;
	int r = attach(&link, keys, layout, error);

	if (r == 0)
		r = probe(&link, layout, error);
	link_close(&link);
	return r;
}

void link_close(struct link *link)
{
	if (link->stage)
		revocable_unmap(link->stage, link->stage_bytes);
	link->stage = NULL;
	close_fd(&link->fd);
}
