#include "daemon/record.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "common/shm.h"

#define MAGIC "gpudxrec"
#define LIVE_OFFSET 2048

struct header {
	char magic[8];
	uint32_t version;
	uint32_t length; /* of the facts */
	uint64_t checksum;
	uint8_t facts[LIVE_OFFSET - 24];
};

static struct header *header_of(const struct record *record)
{
	return (struct header *)record->live - 1;
}

/* FNV-1a, over the record's name too. It is there to catch accidents. */
static uint64_t checksum(const struct header *h, enum kept_kind kind, uint64_t id)
{
	uint64_t sum = 0xcbf29ce484222325 ^ id << 8 ^ kind;

	for (uint32_t i = 0; i < h->length; i++)
		sum = (sum ^ h->facts[i]) * 0x100000001b3;
	return sum;
}

static int map(struct record *record, int fd, size_t live_size, struct error *error)
{
	void *memory;
	int r = shm_map(fd, LIVE_OFFSET + live_size, &memory, error);

	if (r)
		return r;
	record->live = (struct header *)memory + 1;
	record->mapped = LIVE_OFFSET + live_size;
	record->fd = -1;
	return 0;
}

int record_new(struct record *record, size_t live_size, struct error *error)
{
	autoclose int fd = -1;
	int r;

	*record = (struct record){ 0 };
	if (!fdstore_enabled()) {
		record->live = aligned_alloc(128, round_up(live_size, 128));
		if (!record->live)
			return fail(error, ENOMEM, "the daemon is out of memory");
		memset(record->live, 0, live_size);
		return 0;
	}
	fd = shm_create("gpudx-record", LIVE_OFFSET + live_size, error);
	r = fd < 0 ? fd : map(record, fd, live_size, error);
	if (r == 0)
		record->fd = take_fd(&fd);
	return r;
}

int record_keep(struct record *record, enum kept_kind kind, uint64_t id,
		const ProtobufCMessage *facts, struct error *error)
{
	autoclose int fd = record->mapped ? take_fd(&record->fd) : -1;
	struct header *h;

	if (fd < 0)
		return 0;
	h = header_of(record);
	if (protobuf_c_message_get_packed_size(facts) > sizeof(h->facts))
		return fail(error, E2BIG, "a restart record is too long");
	memcpy(h->magic, MAGIC, sizeof(h->magic));
	h->version = RECORD_VERSION;
	h->length = (uint32_t)protobuf_c_message_pack(facts, h->facts);
	h->checksum = checksum(h, kind, id);
	return fdstore_put(&record->kept, kind, id, fd, error);
}

int record_load(struct record *record, enum kept_kind kind, uint64_t id, size_t live_size,
		const ProtobufCMessageDescriptor *type, ProtobufCMessage **facts,
		struct error *error)
{
	autoclose int fd = -1;
	struct header h;
	struct stat st;

	*record = (struct record){ 0 };
	fd = fdstore_take(&record->kept, kind, id);
	if (fd < 0)
		return fail(error, ENOENT, "its record was not kept");
	if (fstat(fd, &st) < 0 || !S_ISREG(st.st_mode) ||
	    pread(fd, &h, sizeof(h), 0) != sizeof(h) ||
	    memcmp(h.magic, MAGIC, sizeof(h.magic)) != 0)
		return fail(error, EBADMSG, "its record is damaged");
	if (h.version != RECORD_VERSION)
		return fail(error, EPROTONOSUPPORT,
			    "its record has version %u, and this daemon reads %d", h.version,
			    RECORD_VERSION);
	if ((uint64_t)st.st_size < LIVE_OFFSET + live_size || h.length > sizeof(h.facts) ||
	    h.checksum != checksum(&h, kind, id))
		return fail(error, EBADMSG, "its record is damaged");
	if (map(record, fd, live_size, error) < 0)
		return error_result(error);
	*facts = protobuf_c_message_unpack(type, NULL, h.length, h.facts);
	return *facts ? 0 : fail(error, EBADMSG, "its record is damaged");
}

void record_free(struct record *record)
{
	fdstore_forget(&record->kept);
	if (record->mapped) {
		close_fd(&record->fd);
		munmap(header_of(record), record->mapped);
	} else {
		free(record->live);
	}
	*record = (struct record){ 0 };
}
