/* Where a stream's packets come from: a queue's ring, or buffers that the program feeds. */
#pragma once

#include "client/client.h"
#include "client/frames/view.h"

#define SOURCE_LOANS 8

/* Packets are numbered from 0 in the order that they came: released <= taken <= claimed. */
struct source {
	struct gpudx_queue *queue; /* NULL if it is fed */
	uint64_t ring_bytes;
	uint64_t released, taken, claimed;
	uint64_t bytes;  /* taken */
	int status;      /* once no more will be claimed */
	bool is_live;    /* its packets come in real time */
	uint64_t active; /* when the latest was claimed */

	/* Packet `base` and those after it, as the CPU and the GPU address them. Either may be
	 * NULL. */
	uint64_t base;
	struct packets on_host, on_gpu;
	/* If the CPU can't: where they lie, even if that is not on the stream's GPU. */
	const uint8_t *in_gpu_memory;
	struct view view;

	/* The packets before `end` may go back once the mover has done `ticket`. */
	struct {
		uint64_t end, ticket;
	} loans[SOURCE_LOANS];
	uint32_t loan_count;

	/* Copies of packets that were taken to learn from. They come before all the rest. */
	struct {
		struct held *packets;
		size_t count, next, room;
		uint64_t bytes;
	} held;
};

/* For a GPU, it pins the ring. */
int source_open(struct source *s, struct gpudx_queue *queue, struct gpu_mover *gpu,
		struct error *error);

/* The mover has stopped. */
void source_close(struct source *s);

int source_feed(struct source *s, struct gpu_mover *gpu, struct packets packets, uint64_t count,
		struct error *error);

/* Claims up to `max` more of a queue's packets without waiting. Returns how many. */
uint64_t source_claim(struct source *s, uint64_t max, uint64_t now);

static inline uint64_t source_waiting(const struct source *s)
{
	return s->claimed - s->taken + (s->held.count - s->held.next);
}

/* Whether it would soon drop packets if none were taken. */
bool source_is_filling(const struct source *s);

/*
 * The next packet, of which there is one. Unless it is to be `whole`, it may lack `packet.host`.
 * Returns false if the GPU has failed.
 */
bool source_peek(struct gpudx_stream *stream, struct source *s, bool whole, struct arrival *ret);

/* Passes the packet that source_peek() gave. */
void source_skip(struct source *s, const struct arrival *arrival);

/* `count` packets from number `first` on, for a kernel. */
struct packets source_range(const struct source *s, uint64_t first, uint32_t count);

/* Of a claimed packet. The offset counts from the ring's data, or from packet `base`. */
uint64_t source_offset(const struct source *s, uint64_t number);
uint32_t source_size(const struct source *s, uint64_t number);

/* When a claimed packet arrived, or 0. */
uint64_t source_arrival(const struct source *s, uint64_t number);

/* Gives back the packets that the mover has finished with. */
void source_release(struct source *s, const struct mover *mover);

/* Copies the next packet that is not held yet. */
int source_hold(struct gpudx_stream *stream, struct source *s, struct error *error);

/* Forgets the held packets that have been passed. */
void source_trim_held(struct source *s);
