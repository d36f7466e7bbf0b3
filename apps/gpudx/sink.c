#include "sink.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "apps/common/npy_header.h"

#define BUFFER_BYTES ((size_t)256 << 10)

static int open_file(struct sink *sink)
{
	const char *suffix = strrchr(sink->path, '.');
	struct stat status;

	sink->npy = suffix && strcasecmp(suffix, ".npy") == 0;
	sink->created = stat(sink->path, &status) < 0 && lstat(sink->path, &status) < 0;
	sink->fd = open(sink->path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOCTTY, 0666);
	if (sink->fd < 0 || fstat(sink->fd, &status) < 0)
		return complain("cannot write %s: %s", sink->path, strerror(errno));
	sink->regular = S_ISREG(status.st_mode);
	if (sink->npy && lseek(sink->fd, 0, SEEK_CUR) < 0)
		return complain("cannot write %s: a .npy file's header comes first and is known "
				"last, so a pipe needs another name",
				sink->path);
	return 0;
}

int sink_open(struct sink *sink, const char *path)
{
	*sink = (struct sink){ .path = path,
			       .layout = { .dtype = "|u1", .axes = 1, .row_bytes = 1 },
			       .fd = STDOUT_FILENO,
			       .buffer = malloc(BUFFER_BYTES) };
	if (!sink->buffer)
		return complain("out of memory");
	if (strcmp(path, "-") != 0)
		return open_file(sink);
	sink->path = "stdout";
	return isatty(sink->fd) ? complain("stdout is a terminal: pipe it, or name a file") : 0;
}

static size_t header_bytes(const struct sink *sink)
{
	return sink->npy ? NPY_HEADER_ROOM(sink->layout.axes) : 0;
}

static bool update_header(struct sink *sink)
{
	struct layout *layout = &sink->layout;
	char header[NPY_HEADER_ROOM(GPUDX_FRAME_MAX_AXES)];
	size_t size = header_bytes(sink);

	layout->shape[0] = (int64_t)(sink->written / layout->row_bytes);
	if (!sink->npy)
		return true;
	npy_write_header(header, size, layout->dtype, layout->shape, layout->axes);
	errno = ENOSPC; /* for a short write */
	return pwrite(sink->fd, header, size, 0) == (ssize_t)size;
}

static bool resize(struct sink *sink, uint64_t bytes)
{
	off_t end = (off_t)(header_bytes(sink) + bytes);

	return ftruncate(sink->fd, end) == 0 && lseek(sink->fd, end, SEEK_SET) == end;
}

/* Cuts the file back to whole rows. Neither that nor the header takes new space. */
static int give_up(struct sink *sink)
{
	int cause = errno;

	sink->broken = true;
	sink->written -= sink->written % sink->layout.row_bytes;
	if (sink->regular)
		resize(sink, sink->written);
	update_header(sink);
	return complain("cannot write %s: %s", sink->path, strerror(cause));
}

static int start(struct sink *sink)
{
	if (sink->started)
		return 0;
	sink->started = true;
	if (sink->regular && (ftruncate(sink->fd, 0) < 0 || !resize(sink, 0)))
		return give_up(sink);
	return update_header(sink) ? 0 : give_up(sink);
}

static int put(struct sink *sink, const uint8_t *data, size_t size)
{
	while (size) {
		ssize_t done = write(sink->fd, data, size);

		if (done < 0)
			return give_up(sink);
		sink->written += (size_t)done;
		data += done;
		size -= (size_t)done;
	}
	return update_header(sink) ? 0 : give_up(sink);
}

int sink_flush(struct sink *sink)
{
	size_t size = sink->buffered;

	sink->buffered = 0;
	return size ? put(sink, sink->buffer, size) : 0;
}

int sink_write(struct sink *sink, const void *data, size_t size)
{
	if (start(sink) < 0 || (size > BUFFER_BYTES - sink->buffered && sink_flush(sink) < 0))
		return -1;
	if (size >= BUFFER_BYTES)
		return put(sink, data, size);
	memcpy(sink->buffer + sink->buffered, data, size);
	sink->buffered += size;
	return 0;
}

int sink_write_zeros(struct sink *sink, uint64_t rows)
{
	uint64_t bytes;

	if (start(sink) < 0 || sink_flush(sink) < 0)
		return -1;
	if (__builtin_mul_overflow(rows, sink->layout.row_bytes, &bytes) ||
	    bytes > INT64_MAX / 2 - sink->written) {
		errno = EFBIG;
		return give_up(sink);
	}
	if (sink->regular) {
		if (!resize(sink, sink->written + bytes))
			return give_up(sink);
		sink->written += bytes;
		return 0;
	}

	memset(sink->buffer, 0, BUFFER_BYTES);
	for (size_t size; bytes; bytes -= size) {
		size = MIN(bytes, BUFFER_BYTES);
		if (put(sink, sink->buffer, size) < 0)
			return -1;
	}
	return 0;
}

int sink_close(struct sink *sink, bool failed)
{
	int r = 0;

	if (!sink->buffer)
		return 0;
	if (failed && !sink->started) {
		if (sink->created && sink->fd >= 0)
			unlink(sink->path);
	} else if (!sink->broken && (start(sink) < 0 || sink_flush(sink) < 0)) {
		r = -1;
	} else if (!sink->broken && !update_header(sink)) {
		r = give_up(sink);
	}
	if (sink->fd > STDOUT_FILENO && close(sink->fd) < 0 && !sink->broken)
		r = complain("cannot write %s: %s", sink->path, strerror(errno));
	free(sink->buffer);
	sink->buffer = NULL;
	return r;
}
