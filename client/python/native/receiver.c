#include "client/python/native/receiver.h"

#include <pthread.h>
#include <stdio.h>
#include <strings.h>

#include <gpudx/detail/sync.h>

struct receiver {
	pthread_mutex_t turnstile, lock;
	struct gpudx_tenant *tenant;
	struct gpudx_stream *stream;
	struct gpudx_queue *queues[RECEIVER_MAX_QUEUES];
	struct gpudx_queue_stats queue_stats[RECEIVER_MAX_QUEUES];
	unsigned count;
	struct receiver_stats stats;

	uint64_t idle_ns;
	uint64_t packets_seen, quiet_since;
};

/* A reader that lets go and comes straight back would starve a waiter at a single mutex. */
static void lock(struct receiver *rx)
{
	pthread_mutex_lock(&rx->turnstile);
	pthread_mutex_lock(&rx->lock);
	pthread_mutex_unlock(&rx->turnstile);
}

static void unlock(struct receiver *rx)
{
	pthread_mutex_unlock(&rx->lock);
}

struct receiver *receiver_new(void)
{
	struct receiver *rx = malloc(sizeof(*rx));

	if (rx)
		*rx = (struct receiver){ .turnstile = PTHREAD_MUTEX_INITIALIZER,
					 .lock = PTHREAD_MUTEX_INITIALIZER };
	return rx;
}

static int add_queue(struct receiver *rx, const char *url, const struct receiver_options *options)
{
	bool is_file = strncasecmp(url, "file:", 5) == 0;
	int r;

	if (!is_file && !rx->tenant && (r = gpudx_connect(options->name, &rx->tenant)) < 0)
		return r;
	r = gpudx_rx_open(is_file ? NULL : rx->tenant, url, &options->queue,
			  &rx->queues[rx->count]);
	if (r == 0)
		rx->count++;
	return r;
}

int receiver_open(struct receiver *rx, const struct receiver_options *options)
{
	int r = 0;

	rx->idle_ns = options->idle_ns;
	for (unsigned i = 0; r == 0 && i < options->count; i++)
		r = add_queue(rx, options->urls[i], options);
	if (r == 0)
		r = gpudx_stream_open(rx->queues, rx->count, &options->stream, &rx->stream);
	if (r == 0 && options->fed.count)
		r = gpudx_stream_feed(rx->stream, options->fed.packets, options->fed.size,
				      options->fed.stride, options->fed.count);
	if (r == 0 && options->limit)
		gpudx_stream_finish(rx->stream, options->limit);
	return r;
}

int receiver_get_info(struct receiver *rx, unsigned queue, struct gpudx_queue_info *info)
{
	return gpudx_queue_get_info(rx->queues[queue], info);
}

static void update_stats(struct receiver *rx)
{
	struct gpudx_queue_stats sum = { 0 };

	rx->stats.stream.size = sizeof(rx->stats.stream);
	if (!rx->stream || gpudx_stream_get_stats(rx->stream, &rx->stats.stream) < 0)
		return;
	snprintf(rx->stats.format, sizeof(rx->stats.format), "%s", rx->stats.stream.format);
	for (unsigned i = 0; i < rx->count; i++) {
		struct gpudx_queue_stats *queue = &rx->queue_stats[i];

		queue->size = sizeof(*queue);
		gpudx_queue_get_stats(rx->queues[i], queue);
		sum.packets += queue->packets;
		sum.dropped += queue->dropped;
		sum.dropped_ring_full += queue->dropped_ring_full;
		sum.dropped_kernel += queue->dropped_kernel;
		sum.dropped_too_large += queue->dropped_too_large;
		sum.dropped_truncated += queue->dropped_truncated;
		sum.dropped_fragments += queue->dropped_fragments;
		sum.dropped_malformed += queue->dropped_malformed;
	}
	rx->stats.queues = sum;
}

/* Asked only after a wait in vain, so a slow reader is never taken for a silent sender. */
static bool has_gone_idle(struct receiver *rx)
{
	struct gpudx_stream_stats stats = { .size = sizeof(stats) };

	if (!rx->idle_ns || gpudx_stream_get_stats(rx->stream, &stats) < 0 || !stats.packets)
		return false;
	if (stats.packets != rx->packets_seen) {
		rx->packets_seen = stats.packets;
		rx->quiet_since = gpudx_now();
	}
	if (gpudx_now() - rx->quiet_since < rx->idle_ns)
		return false;
	/* A stream that waits for the GPU to give frames back leaves its packets in the queues. */
	update_stats(rx);
	return rx->stats.queues.packets <= stats.packets;
}

int receiver_next(struct receiver *rx, const struct gpudx_frame **ret, uint64_t timeout_ns)
{
	int r;

	lock(rx);
	r = rx->stream ? gpudx_stream_next(rx->stream, ret, timeout_ns) : -ENODATA;
	if (r == -EAGAIN || (r == -ETIMEDOUT && has_gone_idle(rx))) {
		gpudx_stream_finish(rx->stream, 0);
		r = gpudx_stream_next(rx->stream, ret, timeout_ns);
	}
	unlock(rx);
	return r;
}

void receiver_get_stats(struct receiver *rx, struct receiver_stats *ret)
{
	lock(rx);
	update_stats(rx);
	*ret = rx->stats;
	unlock(rx);
}

void receiver_close(struct receiver *rx)
{
	lock(rx);
	update_stats(rx);
	gpudx_stream_close(rx->stream);
	while (rx->count)
		gpudx_queue_close(rx->queues[--rx->count]);
	gpudx_disconnect(rx->tenant);
	rx->stream = NULL;
	rx->tenant = NULL;
	unlock(rx);
}

void receiver_free(struct receiver *rx)
{
	if (rx)
		receiver_close(rx);
	free(rx);
}
