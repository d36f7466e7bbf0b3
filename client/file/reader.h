/*
 * Turns the bytes of a capture or a VDIF file into packets. It knows nothing of rings or threads.
 */
#pragma once

#include <gpudx/detail/ring.h>

#include "client/file/flows.h"

#define READER_MAX_PACKET (4 * MiB)
#define READER_CHUNK (128 * KiB) /* read at a time, and so still in the cache when it is parsed */

struct capture;

struct reader {
	/* The owner's to set, with the rest zeroed. Both return a negative errno value to end. */
	ssize_t (*read)(struct reader *reader, void *to, size_t room);
	int (*deliver)(struct reader *reader, const void *data, uint32_t size,
		       const struct gpudx_ring_meta *meta);
	uint32_t max_packet; /* from 64 KiB to READER_MAX_PACKET */
	uint32_t raw_bytes;  /* if not 0, the file is bare bytes, for packets of this size */
	char name[128];      /* for messages */
	struct flows flows;

	uint64_t truncated, fragments; /* datagrams dropped; any thread may read these */
	struct error ending;

	uint8_t *buffer;
	size_t room;
	size_t start, end;       /* of what is buffered and not yet consumed */
	uint64_t offset;         /* of `start`, in the file */
	int failed;              /* why reading cannot go on, if negative */
	struct capture *capture; /* or NULL, for VDIF */
};

/* Tells what kind of file this is. A failure is in `ending`. */
int reader_begin(struct reader *reader);

/* Delivers every packet. Returns -ENODATA, or a failure; either is in `ending`. */
int reader_run(struct reader *reader);

void reader_free(struct reader *reader);

/* For each kind of file. */

/* Buffers `size` bytes at reader_data(), or as many as the file has left. Returns how many. */
size_t reader_peek(struct reader *reader, size_t size);

static inline const uint8_t *reader_data(const struct reader *reader)
{
	return reader->buffer + reader->start;
}

static inline void reader_consume(struct reader *reader, size_t size)
{
	reader->start += size;
	reader->offset += size;
}

/* As read(), but gives a negative errno value. */
ssize_t reader_read(struct reader *reader, void *to, size_t room);

bool capture_recognise(struct reader *reader);
int capture_begin(struct reader *reader);
int capture_run(struct reader *reader);
void capture_free(struct capture *capture);

int raw_file_run(struct reader *reader);

bool vdif_file_recognise(struct reader *reader);
int vdif_file_run(struct reader *reader);
