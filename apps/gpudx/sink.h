/* Where --out goes: rows of one shape, after a .npy header if the name asks for one. */
#ifndef GPUDX_SINK_H
#define GPUDX_SINK_H

#include "commands.h"

struct layout {
	char dtype[9];
	unsigned axes;
	int64_t shape[GPUDX_FRAME_MAX_AXES]; /* shape[0] counts the rows */
	size_t row_bytes;
};

struct sink {
	const char *path;
	struct layout layout; /* bytes, unless it is set before the first write */

	int fd;
	bool npy, regular, created, started, broken;
	uint64_t written; /* after the header */
	uint8_t *buffer;
	size_t buffered;
};

/* "-" is stdout. A file keeps what it holds until the first write. */
int sink_open(struct sink *sink, const char *path);

int sink_write(struct sink *sink, const void *data, size_t size);

/* A hole, where the file can have one. */
int sink_write_zeros(struct sink *sink, uint64_t rows);

/* The file is valid after each flush, and after a failure has the whole rows that were written. */
int sink_flush(struct sink *sink);

/* If the run `failed` before any write, the file is left as it was. */
int sink_close(struct sink *sink, bool failed);

#endif
