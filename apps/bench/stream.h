/* The CPU's side of a flow: bare writers and readers, and the measurement. */
#pragma once

#include <pthread.h>

#include "bench.h"
#include "flow.h"

struct stream_shape {
	uint32_t size;
	bool offload; /* GSO and GRO */
};

struct stream {
	struct flow *flow;
	struct stream_shape shape;
	unsigned segments; /* packets a message */
	unsigned messages; /* messages a system call */
	unsigned counters; /* entries of flow->checked in use */
	uint8_t *pool;     /* the writer's: flow->period packets */
	uint8_t *expected; /* the reader's copy */
	int write_fd, read_fd;
	struct gpudx_queue *queue; /* stands in for one of the two */
	pthread_t writer, reader;
	uint32_t drained; /* tells the reader to end */
} __attribute__((aligned(128)));

/* The window of the `window` knob, cut to what a socket buffer holds for certain. */
uint32_t stream_window(struct stream_shape shape, uint64_t buffer_bytes);

void stream_open(struct stream *stream, struct stream_shape shape, uint32_t window);

/* Also closes the queue. */
void stream_close(struct stream *stream);

/* Threads, which take a stream. The first reader checks numbers alone, the second every byte. */
void *stream_write(void *arg);
void *stream_skim(void *stream);
void *stream_read(void *stream);

/* Waits until packets before `end` fit the window. Returns false once the writer should end. */
bool stream_wait_window(struct stream *stream, uint32_t end, uint32_t *limit);

/* Fails the case unless this is packet `number`. */
void stream_check(const struct stream *stream, uint32_t number, const uint8_t *data, uint32_t size);

/* Lets running streams warm up and run, tells the writers to end, and returns packets a second. */
double streams_measure(struct stream *streams, unsigned count);

/* Once the writer has ended: waits until all that it sent was found right, and returns how many. */
uint32_t stream_drain(struct stream *stream);

/* A run between bare sockets. Pair i sits in seats 2i and 2i + 1, the reader first if `swap`. */
double streams_run_bare(struct stream_shape shape, unsigned count, uint32_t window,
			void *(*reader)(void *), bool swap);

/* Small packets are counted, and large ones weighed. */
const char *stream_unit(struct stream_shape shape);
double stream_figure(struct stream_shape shape, double packets_per_second);

/* How many packets a warp takes at once. */
unsigned stream_claim(struct stream_shape shape);
