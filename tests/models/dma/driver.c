/*
 * A gpudxd whose UDP device reaches GPU memory, with no NIC. The socket driver works on a private
 * twin of the tenant's ring, and a DMA engine moves payloads between the two.
 */
#include <stdio.h>

#include "drivers/plugin.h"
#include "drivers/socket/socket.h"
#include "tests/models/dma/engine.h"

/* As a NIC leaves them before each payload, which is then aligned to 2 bytes only. */
#define HEADERS 42
#define LANE_UNIT (64 * KiB)

extern const struct driver socket_driver;

struct twin {
	struct channel channel;
	struct ring_saved saved;
	struct engine engine;
	uint64_t fetched; /* tx: the next slot to read from the GPU */
	void *control;
};

static struct twin *twin_of(const struct channel *channel)
{
	return channel && channel->gpu_data ? channel->state : NULL;
}

static void copy_counter(uint64_t *to, const uint64_t *from)
{
	gpudx_dev_store64(to, counter_read(from));
}

static void copy_counts(struct ring *ring, const struct ring *twin)
{
	copy_counter(&ring->counters.packets, &twin->counters.packets);
	copy_counter(&ring->counters.bytes, &twin->counters.bytes);
}

static int receive(struct channel *channel)
{
	struct twin *t = channel->state;
	struct ring *ring = &channel->ring, *twin = &t->channel.ring;
	uint64_t released = ring->head;
	int r = ring_rx_reclaim(ring);

	for (; released < ring->head; released++)
		twin->shared.done[ring_slot(twin, released)] = ring_lap(twin, released);
	r = r < 0 ? r : socket_rx_poll(&t->channel);
	if (r < 0 || twin->tail == ring->tail)
		return r;

	engine_begin(&t->engine);
	for (uint64_t p = ring->tail; p < twin->tail; p++) {
		uint64_t word = twin->shared.words[ring_slot(twin, p)];

		engine_write(&t->engine, (uint32_t)word + HEADERS, gpudx_word_size(word));
	}
	if (!engine_finish(&t->engine))
		return -EIO;
	for (uint64_t p = ring->tail; p < twin->tail; p++) {
		uint64_t word = twin->shared.words[ring_slot(twin, p)];

		ring_rx_fill(ring, p, (uint32_t)word + HEADERS, gpudx_word_size(word),
			     &twin->shared.meta[ring_slot(twin, p)]);
	}
	copy_counts(ring, twin);
	ring_rx_publish(ring, twin->tail);
	return r;
}

/* The socket driver judges the twin's copy of each word. */
static bool fetch(struct channel *channel)
{
	struct twin *t = channel->state;
	struct ring *ring = &channel->ring, *twin = &t->channel.ring;
	uint64_t first = t->fetched;

	for (; t->fetched - ring->head < ring_slots(ring); t->fetched++) {
		uint32_t slot = ring_slot(ring, t->fetched);
		uint64_t word = gpudx_sys_load_acquire64(&ring->shared.words[slot]);

		if (gpudx_word_lap(word) != ring_lap(ring, t->fetched))
			break;
		if (t->fetched == first)
			engine_begin(&t->engine);
		engine_read(&t->engine, (uint64_t)slot * ring->geometry.stride,
			    MIN(gpudx_word_size(word), ring->geometry.max_packet));
		twin->shared.meta[slot] = ring->shared.meta[slot];
		twin->shared.words[slot] = word;
	}
	return t->fetched == first || engine_finish(&t->engine);
}

static int transmit(struct channel *channel)
{
	struct twin *t = channel->state;
	struct ring *twin = &t->channel.ring;
	int r;

	t->channel.budget = channel->budget;
	t->channel.destinations = channel->destinations;
	r = fetch(channel) ? socket_tx_poll(&t->channel) : -EIO;
	if (twin->head != channel->ring.head) {
		copy_counts(&channel->ring, twin);
		ring_tx_complete(&channel->ring, twin->head);
	}
	return r;
}

static void free_twin(struct twin *t)
{
	engine_close(&t->engine);
	free(t->control);
	free(t);
}

static int make_twin(struct channel *channel, struct error *error)
{
	struct ring_geometry geometry = channel->ring.geometry;
	struct twin *t = channel->state = calloc(1, sizeof(*t));
	int r;

	if (!t || !(t->control = calloc(1, geometry.size)) || channel->ring.shared.data)
		abort();
	r = engine_open(&t->engine, channel->gpu_data, error);
	if (r < 0)
		return r;
	if (geometry.direction == RX)
		geometry.data_bytes = MIN(geometry.data_bytes, channel->gpu_data->size - LANE_UNIT);
	t->channel = *channel;
	t->channel.gpu_data = NULL;
	t->channel.state = NULL;
	ring_init(&t->channel.ring, &geometry, t->control, &t->saved, -1);
	t->channel.ring.shared.data = t->engine.host + (geometry.direction == RX ? HEADERS : 0);
	t->fetched = t->channel.ring.head;
	return 0;
}

static struct channel_request for_socket(const struct channel_request *request)
{
	struct channel_request copy = *request;

	if (twin_of(request->from))
		copy.from = &twin_of(request->from)->channel;
	return copy;
}

static int dma_open(struct device *device, struct channel *channel,
		    const struct channel_request *request, struct error *error)
{
	struct channel_request inner = for_socket(request);
	struct twin *t;
	int r;

	if (!channel->gpu_data) {
		r = socket_driver.open(device, channel, &inner, error);
		if (request->is_for_gpu)
			channel->why[0] = '\0';
		return r;
	}
	r = make_twin(channel, error);
	t = channel->state;
	if (r == 0)
		r = socket_driver.open(device, &t->channel, &inner, error);
	if (r < 0) {
		free_twin(t);
		return r;
	}
	channel->poll = channel->ring.geometry.direction == RX ? receive : transmit;
	channel->fd = t->channel.fd;
	channel->kept_fd = t->channel.kept_fd;
	channel->local = t->channel.local;
	channel->burst_bytes = t->channel.burst_bytes;
	channel->direct = true;
	memcpy(channel->url, t->channel.url, sizeof(channel->url));
	return 0;
}

static int dma_resume(struct device *device, struct channel *channel,
		      const struct channel_request *request, struct error *error)
{
	return socket_driver.resume(device, channel, request, error);
}

static void dma_refresh(struct channel *channel)
{
	struct twin *t = twin_of(channel);

	socket_driver.refresh(t ? &t->channel : channel);
	for (size_t i = 0; t && i < DROP_CAUSES; i++)
		copy_counter(&channel->ring.counters.drops[i], &t->channel.ring.counters.drops[i]);
}

static void dma_close(struct channel *channel)
{
	struct twin *t = twin_of(channel);

	socket_driver.close(t ? &t->channel : channel);
	if (t)
		free_twin(t);
}

static bool dma_may_reach_gpus(const struct device *device, enum direction direction,
			       struct error *why)
{
	(void)device, (void)direction;
	if (!engine_exists())
		error_set(why, EOPNOTSUPP, "the device has no DMA engine");
	return engine_exists();
}

static void dma_describe(struct device *device)
{
	snprintf(device->description, sizeof(device->description), "UDP sockets, and a DMA engine");
}

static const struct driver dma_driver = {
	.name = "dma",
	.scheme = "udp",
	.default_device = "kernel",
	.describe = dma_describe,
	.may_reach_gpus = dma_may_reach_gpus,
	.open = dma_open,
	.close = dma_close,
	.resume = dma_resume,
	.poll = { [RX] = socket_rx_poll, [TX] = socket_tx_poll },
	.refresh = dma_refresh,
};

/* In place of drivers/table.c. */
const struct driver *const drivers[] = { &dma_driver, NULL };
const char *const driver_names[] = { "dma", NULL };
