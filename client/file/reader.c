#include "client/file/reader.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static ssize_t read_more(struct reader *r, void *to, size_t room)
{
	ssize_t got = r->failed ? r->failed : r->read(r, to, room);

	if (got < 0)
		r->failed = (int)got;
	return got;
}

static bool grow(struct reader *r, size_t room)
{
	uint8_t *buffer = room > r->room ? realloc(r->buffer, room) : r->buffer;

	if (!buffer) {
		r->failed = -ENOMEM;
		return false;
	}
	r->buffer = buffer;
	r->room = MAX(r->room, room);
	return true;
}

size_t reader_peek(struct reader *r, size_t size)
{
	if (r->end - r->start >= size)
		return size;
	if (!grow(r, round_up(size, READER_CHUNK) + READER_CHUNK))
		return r->end - r->start;
	memmove(r->buffer, reader_data(r), r->end - r->start);
	r->end -= r->start;
	r->start = 0;
	while (r->end < size) {
		ssize_t got = read_more(r, r->buffer + r->end, READER_CHUNK);

		if (got <= 0)
			return r->end;
		r->end += (size_t)got;
	}
	return size;
}

ssize_t reader_read(struct reader *r, void *to, size_t room)
{
	size_t buffered = MIN(room, r->end - r->start);
	ssize_t got;

	if (buffered) {
		memcpy(to, reader_data(r), buffered);
		reader_consume(r, buffered);
		return (ssize_t)buffered;
	}
	got = read_more(r, to, room);
	r->offset += (uint64_t)MAX(got, 0);
	return got;
}

#define MAGIC(bytes) bytes, sizeof(bytes) - 1

static const char *look_alike(struct reader *r)
{
	static const struct {
		const char *magic;
		size_t size;
		const char *what;
	} kinds[] = {
		{ MAGIC("\x1f\x8b\x08"),
		  "gzip data: unpack it, or pipe zcat into file:/dev/stdin" },
		{ MAGIC("\x28\xb5\x2f\xfd"), "zstd data: unpack it first" },
		{ MAGIC("\xfd\x37zXZ"), "xz data: unpack it first" },
		{ MAGIC("BZh"), "bzip2 data: unpack it first" },
		{ MAGIC("\x04\x22\x4d\x18"), "LZ4 data: unpack it first" },
		{ MAGIC("PK\x03\x04"), "a zip archive: unpack it first" },
		{ MAGIC("\x93NUMPY"), "a NumPy array" },
		{ MAGIC("\x89HDF"), "HDF5" },
		{ MAGIC("\x89PNG"), "a PNG picture" },
		{ MAGIC("\177ELF"), "a program" },
		{ MAGIC("\xed\xde\xad\xab"), "Mark 5B" },
		{ MAGIC("snoop\0"), "a snoop capture: convert it with editcap" },
		{ MAGIC("version https://git-lfs"), "a Git LFS pointer: run git lfs pull" },
	};
	size_t size = reader_peek(r, 32);

	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
		if (size >= kinds[i].size &&
		    memcmp(reader_data(r), kinds[i].magic, kinds[i].size) == 0)
			return kinds[i].what;
	return NULL;
}

static int refuse(struct reader *r, const char *what)
{
	size_t size = reader_peek(r, 64), text = 0;
	const uint8_t *data = reader_data(r);
	char start[3 * 8 + 1] = "";

	if (size == 0)
		return fail(&r->ending, EBADMSG, "%s is empty", r->name);
	while (text < size && data[text] < 0x80 && (isprint(data[text]) || isspace(data[text])))
		text++;
	if (what || text == size)
		return fail(&r->ending, EBADMSG, "%s is not pcap, pcapng or VDIF; it looks like %s",
			    r->name, what ? what : "text");
	for (size_t i = 0; i < MIN(size, 8); i++)
		snprintf(start + 3 * i, sizeof(start) - 3 * i, " %02x", data[i]);
	return fail(&r->ending, EBADMSG, "%s is not pcap, pcapng or VDIF; it starts with%s",
		    r->name, start);
}

/* To a parser, a failed read looks like the end of the file. */
static int blame_read(struct reader *r, int result)
{
	char buffer[64];

	if (!r->failed)
		return result;
	return fail(&r->ending, EIO, "cannot read %s at byte %" PRIu64 ": %s", r->name,
		    r->offset + r->end - r->start, strerror_r(-r->failed, buffer, sizeof(buffer)));
}

static int recognise(struct reader *r)
{
	const char *other;

	if (r->raw_bytes)
		return 0;
	if (capture_recognise(r))
		return capture_begin(r);
	/* VDIF has no magic number, so it comes after all that do. */
	other = look_alike(r);
	if (other || !vdif_file_recognise(r))
		return refuse(r, other);
	if (r->flows.choice_count)
		return fail(&r->ending, ENOMSG, "%s is raw VDIF, which has no flows to choose from",
			    r->name);
	return 0;
}

int reader_begin(struct reader *r)
{
	if (!grow(r, 2 * READER_CHUNK))
		return fail_errno(&r->ending, "cannot read %s", r->name);
	return blame_read(r, recognise(r));
}

int reader_run(struct reader *r)
{
	if (r->raw_bytes)
		return blame_read(r, raw_file_run(r));
	return blame_read(r, r->capture ? capture_run(r) : vdif_file_run(r));
}

void reader_free(struct reader *r)
{
	capture_free(r->capture);
	free(r->buffer);
}
