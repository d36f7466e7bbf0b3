/* The litepcie driver: fpga://NAME/CHANNEL is a DMA channel of a LitePCIe board. */
#include <pthread.h>
#include <stdio.h>
#include <syslog.h>

#include "drivers/litepcie/queue.h"

#define SHARED_FLAGS (GPUDX_LITEPCIE_LOOPBACK | GPUDX_LITEPCIE_PPS)

struct board {
	pthread_mutex_t lock; /* held while a queue opens or closes */
	struct board_keys keys;
	unsigned queues;
	struct layout layout; /* loaded by the first queue, so a new bitstream needs no restart */
	struct holder {
		uid_t user;
		const struct fpga_queue *queues[2];
	} holders[GPUDX_LITEPCIE_CHANNELS];
};

static bool is_stock(const struct board *board)
{
	return board->keys.stock >= 0;
}

static void litepcie_describe(struct device *device)
{
	struct board_keys keys = keys_of(device);
	struct board *board = device->state = calloc(1, sizeof(*board));

	if (board) {
		pthread_mutex_init(&board->lock, NULL);
		board->keys = keys;
	}
	snprintf(device->description, sizeof(device->description), "a LitePCIe board at %.32s",
		 keys.stock < 0 ? keys.pci : device_setting(device, "stock"));
}

static bool litepcie_claims(const struct device *device, const struct url *url,
			    enum direction direction)
{
	(void)direction;
	return strcasecmp(url->host, device->name) == 0;
}

static bool litepcie_may_reach_gpus(const struct device *device, enum direction direction,
				    struct error *why)
{
	(void)direction, (void)why;
	return !device_setting(device, "stock");
}

static void announce(const struct device *device, const struct layout *l)
{
	static const char *const interrupts[] = { "polled", "MSI", "multi-vector MSI", "MSI-X" };
	const struct gpudx_litepcie_channel *first = l->map.channel;

	device->log(LOG_INFO, "device %s: %u channels, %u-bit addresses, %s%s%s%s%s%s",
		    device->name, l->map.channels, l->map.address_bits,
		    interrupts[l->map.interrupts], is_present(first->loopback) ? ", loopback" : "",
		    is_present(first->synchronizer) ? ", synchronizer" : "",
		    is_present(l->buffering[0]) ? ", buffering" : "",
		    l->has_monitor ? ", monitor" : "",
		    layout_writes_early(l) ? "; taken for a release before 2023.12" : "");
}

static int load(const struct device *device, struct board *board, struct error *error)
{
	struct layout layout;
	int r = layout_load(&board->keys, &layout, error);

	if (r == 0 && !layout.map.release)
		r = is_stock(board) ? !layout.is_recent
				    : module_probe_writer(&board->keys, &layout, error);
	if (r < 0)
		return r;
	if (r)
		layout.map.release = RELEASE_BEFORE_THAT;
	if (memcmp(&layout.map, &board->layout.map, sizeof(layout.map)) != 0)
		announce(device, &layout);
	board->layout = layout;
	return 0;
}

static int check_channel(const struct board *board, const struct queue_options *options,
			 enum direction direction, uid_t user, struct error *error)
{
	const struct gpudx_litepcie_channel *c = &board->layout.map.channel[options->channel];
	const struct holder *holder = &board->holders[options->channel];

	if (options->channel >= board->layout.map.channels)
		return fail(error, ENODEV, "the bitstream's channels are 0 to %u, not %u",
			    board->layout.map.channels - 1, options->channel);
	if (!is_present(c->engine[engine_for(direction)]))
		return fail(error, ENODEV, "channel %u has no %s", options->channel,
			    direction == RX ? "Writer, so it only sends"
					    : "Reader, so it only receives");
	if (options->flags & GPUDX_LITEPCIE_LOOPBACK && !is_present(c->loopback))
		return fail(error, EINVAL, "channel %u has no loopback", options->channel);
	if (options->flags & GPUDX_LITEPCIE_PPS && !is_present(c->synchronizer))
		return fail(error, EINVAL, "channel %u has no synchronizer", options->channel);
	if (options->flags & GPUDX_LITEPCIE_LAST && board->layout.map.release &&
	    board->layout.map.release < RELEASE_WITH_LAST)
		return fail(error, EINVAL, "`last` needs a bitstream of LitePCIe 2026.08 or later");
	if (holder->queues[direction])
		return fail(error, EADDRINUSE, "channel %u has its %s queue already",
			    options->channel, direction_name(direction));
	/* The loopback, or the design itself, may carry one direction's data to the other. */
	if (holder->queues[!direction] && holder->user != user)
		return fail(error, EADDRINUSE, "another user has channel %u", options->channel);
	return 0;
}

static int open_link(struct channel *channel, uid_t user, struct error *error)
{
	struct fpga_queue *q = channel->state;
	struct board *board = q->board;
	struct holder *holder = &board->holders[q->options.channel];
	enum direction direction = channel->ring.geometry.direction;
	struct link_request request = { .keys = &board->keys, .layout = &board->layout };
	int r = check_channel(board, &q->options, direction, user, error);

	if (r == 0 && direction == RX)
		r = fpga_rx_plan(channel, layout_writes_early(&board->layout), error);
	else if (r == 0)
		r = fpga_tx_plan(channel, board->keys.word_bytes, error);
	if (r < 0)
		return r;

	request.options = q->options;
	request.is_alone = !holder->queues[!direction];
	/* Our module does this by itself. */
	if (is_stock(board) && !request.is_alone)
		request.options.flags |= holder->queues[!direction]->options.flags & SHARED_FLAGS;
	r = (is_stock(board) ? stock_open : module_open)(&q->link, &request, channel, error);
	if (r < 0) {
		link_close(&q->link);
		return r;
	}
	holder->user = user;
	holder->queues[direction] = q;
	board->queues++;
	return 0;
}

static int find_options(const struct device *device, struct channel *channel,
			const struct channel_request *request, struct error *error)
{
	struct fpga_queue *q = channel->state;
	const struct url *url = request->url;
	int at;

	if (!url) {
		q->options = ((const struct fpga_queue *)request->from->state)->options;
		memcpy(channel->url, request->from->url, sizeof(channel->url));
		return 0;
	}
	if (!litepcie_claims(device, url, TX))
		return fail(error, EINVAL, "`from` is a queue of another board, '%s'",
			    device->name);
	if (options_parse(url, channel->ring.geometry.direction, q->board->keys.word_bytes,
			  &q->options, error) < 0)
		return error_result(error);
	if (is_stock(q->board))
		q->options.flags |= GPUDX_LITEPCIE_LOOP;

	at = snprintf(channel->url, URL_ROOM, "fpga://%s/%u", device->name, q->options.channel);
	for (unsigned i = 0; i < url->option_count && at < URL_ROOM; i++)
		at += snprintf(channel->url + at, (size_t)(URL_ROOM - at), "%c%s=%s", i ? '&' : '?',
			       url->options[i].key, url->options[i].value);
	return 0;
}

static int open_queue(struct device *device, struct channel *channel,
		      const struct channel_request *request, struct error *error)
{
	struct fpga_queue *q = channel->state;
	struct board *board = q->board;
	int r = find_options(device, channel, request, error);

	if (r < 0)
		return r;
	if (channel->gpu_data && q->options.flags & GPUDX_LITEPCIE_LOOP)
		return fail(error, EOPNOTSUPP, "loop mode is staged");
	pthread_mutex_lock(&board->lock);
	r = board->queues ? 0 : load(device, board, error);
	if (r == 0)
		r = open_link(channel, request->user, error);
	pthread_mutex_unlock(&board->lock);
	return r;
}

static int litepcie_open(struct device *device, struct channel *channel,
			 const struct channel_request *request, struct error *error)
{
	struct fpga_queue *q = device->state ? calloc(1, sizeof(*q)) : NULL;
	bool rx = channel->ring.geometry.direction == RX;
	uint32_t buffers;
	int r;

	if (!q)
		return fail(error, ENOMEM, "the daemon is out of memory");
	q->board = device->state;
	channel->state = q;
	r = open_queue(device, channel, request, error);
	if (r < 0) {
		free(q);
		return r;
	}
	channel->fd = rx ? q->link.fd : -1;
	channel->direct = !q->link.stage && (channel->gpu_data || !request->is_for_gpu);
	if (rx) {
		buffers = q->link.stage ? q->link.stage_buffers : MIN(q->link.room, q->rx.buffers);
		channel->burst_bytes =
			(uint64_t)buffers * q->link.buffer_bytes + q->link.fifo_bytes;
	}
	return 0;
}

static void litepcie_close(struct channel *channel)
{
	struct fpga_queue *q = channel->state;
	struct board *board = q->board;

	pthread_mutex_lock(&board->lock);
	link_close(&q->link);
	board->holders[q->options.channel].queues[channel->ring.geometry.direction] = NULL;
	board->queues--;
	pthread_mutex_unlock(&board->lock);
	free(q);
}

const struct driver litepcie_driver = {
	.name = "litepcie",
	.scheme = "fpga",
	.tx_alignment = LINK_ALIGNMENT,
	.stage_bytes = STAGE_BYTES,
	.keys = litepcie_keys,
	.check = keys_check,
	.describe = litepcie_describe,
	.claims = litepcie_claims,
	.may_reach_gpus = litepcie_may_reach_gpus,
	.open = litepcie_open,
	.close = litepcie_close,
	.poll = { [RX] = fpga_rx_poll, [TX] = fpga_tx_poll },
};
