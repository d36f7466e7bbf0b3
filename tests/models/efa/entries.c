/* The bytes of the rings, after rdma-core's efa_io_defs.h. The host must be little-endian. */
#include <assert.h>
#include <inttypes.h>
#include <string.h>

#include "tests/models/efa/objects.h"

struct send_entry {
	uint16_t id;
	uint8_t operation : 4, has_immediate : 1, is_inline : 1, is_extended : 1, is_header : 1;
	uint8_t phase : 1, reserved_a : 1, is_first : 1, is_last : 1, wants_completion : 1,
		reserved_b : 3;
	uint16_t target, length;
	uint32_t immediate;
	uint16_t ah;
	uint16_t hints : 2, reserved_c : 14;
	uint32_t queue_key;
	uint8_t reserved_d[6];
	uint16_t id_rest[3];
	union {
		struct buffer buffers[2];
		uint8_t bytes[96];
	};
};

struct receive_entry {
	uint64_t address;
	uint16_t id, size;
	uint32_t key : 24, reserved : 6, is_first : 1, is_last : 1;
};

struct completion_entry {
	uint16_t id;
	uint8_t status;
	uint8_t phase : 1, queue : 2, has_immediate : 1, operation : 3, is_unsolicited : 1;
	uint16_t qp;
	union {
		uint16_t id_rest[3];
		struct {
			uint16_t size, sender_ah, sender_qp;
		};
	};
	uint32_t immediate;
	uint16_t size_rest;
	uint8_t unused[14];
};

static_assert(sizeof(struct send_entry) == 128 && offsetof(struct send_entry, bytes) == 32, "");
static_assert(sizeof(struct receive_entry) == 16 && sizeof(struct completion_entry) == 32, "");

#define REQUIRE(condition, otherwise)                                                              \
	do {                                                                                       \
		if (!(condition))                                                                  \
			efa_breach("entry %" PRIu64 " of queue pair %u %s", (uint64_t)index,       \
				   qp->number, otherwise);                                         \
	} while (0)

static const uint64_t *slot_of(const struct efa_model_qp *qp, uint64_t index)
{
	const char *ring = qp->setup.ring;

	return (const uint64_t *)(ring + (index & (qp->setup.depth - 1)) * qp->setup.entry_bytes);
}

static bool phase_of(const struct efa_model_qp *qp, uint64_t index)
{
	return index & qp->setup.depth;
}

bool efa_is_written(const struct efa_model_qp *qp, uint64_t index)
{
	uint64_t word = __atomic_load_n(slot_of(qp, index), __ATOMIC_ACQUIRE);
	struct send_entry entry;

	memcpy(&entry, &word, sizeof(word));
	return entry.is_header && entry.phase == phase_of(qp, index);
}

static bool is_zero(const uint8_t *bytes, size_t size)
{
	static const uint8_t zeros[sizeof(struct send_entry)];

	return memcmp(bytes, zeros, size) == 0;
}

/* Returns how many bytes after the header have a meaning. */
static size_t decode_payload(const struct efa_model_qp *qp, uint64_t index,
			     const struct send_entry *entry, struct request *request)
{
	const struct efa_model_traits *traits = &qp->pd->model->traits;
	bool is_wide = qp->setup.entry_bytes == 128, is_rdma = entry->operation != SEND;
	size_t start = is_rdma ? sizeof(struct buffer) : 0, size;

	if (entry->is_inline) {
		REQUIRE(entry->operation != READ, "is an inline read");
		REQUIRE(!is_rdma || is_wide, "is an inline write, which needs entries of 128 B");
		REQUIRE(entry->length <= (is_wide ? traits->max_inline_wide : traits->max_inline),
			"has more inline bytes than the device takes");
		request->size = size = entry->length;
		memcpy(request->data, entry->bytes + start, size);
	} else {
		REQUIRE(is_rdma ? entry->length == 1 : entry->length <= MOST_PARTS,
			"has a wrong number of buffers");
		request->part_count = (uint8_t)entry->length;
		size = entry->length * sizeof(struct buffer);
		memcpy(request->parts, entry->bytes + start, size);
		for (unsigned i = 0; i < request->part_count; i++) {
			REQUIRE(request->parts[i].key >> 24 == 0,
				"has a local key of over 24 bits");
			request->size += request->parts[i].size;
		}
	}
	if (is_rdma) {
		request->remote = entry->buffers[0];
		REQUIRE(request->remote.size == request->size,
			"has different local and remote lengths");
	}
	return start + size;
}

void efa_decode(const struct efa_model_qp *qp, uint64_t index, struct request *ret)
{
	struct send_entry entry = { 0 };

	memcpy(&entry, slot_of(qp, index), qp->setup.entry_bytes);
	REQUIRE(entry.is_header, "was rung but has no header");
	REQUIRE(entry.phase == phase_of(qp, index), "has the wrong phase");
	REQUIRE(entry.is_first && entry.is_last, "is not marked first and last");
	REQUIRE(entry.wants_completion, "asks for no completion");
	REQUIRE(!entry.is_extended && !entry.reserved_a && !entry.reserved_b && !entry.reserved_c &&
			is_zero(entry.reserved_d, sizeof(entry.reserved_d)),
		"has a reserved bit set");
	REQUIRE(!entry.has_immediate || entry.operation != READ, "is a read with an immediate");

	*ret = (struct request){
		.id = entry.id,
		.index = index,
		.immediate = entry.immediate,
		.queue_key = entry.queue_key,
		.target = entry.target,
		.ah = entry.ah,
		.operation = entry.operation,
		.is_inline = entry.is_inline,
		.has_immediate = entry.has_immediate,
	};
	for (unsigned i = 0; i < 3; i++)
		ret->id |= (uint64_t)entry.id_rest[i] << (16 + 16 * i);
	REQUIRE(qp->setup.has_wide_ids || ret->id <= UINT16_MAX, "has an id of over 16 bits");
	if (entry.operation > WRITE)
		return;

	size_t used = decode_payload(qp, index, &entry, ret);
	REQUIRE(is_zero(entry.bytes + used, sizeof(entry.bytes) - used),
		"has unused bytes that are not zero");
}

bool efa_decode_receive(const struct efa_model_qp *qp, uint32_t index, bool is_first,
			struct buffer *ret, uint16_t *ret_id)
{
	const struct receive_entry *ring = qp->setup.receive_ring;
	struct receive_entry entry = ring[index & (qp->setup.receive_depth - 1)];

	REQUIRE(!entry.reserved, "has a reserved bit set, in the receive ring");
	REQUIRE(entry.is_first == is_first, "is wrongly marked first, in the receive ring");
	*ret = (struct buffer){ entry.size, entry.key, entry.address };
	if (is_first)
		*ret_id = entry.id;
	return entry.is_last;
}

void efa_encode(void *entry, uint32_t entry_bytes, bool phase, const struct completion *completion)
{
	struct completion_entry made = {
		.id = (uint16_t)completion->id,
		.status = completion->status,
		.phase = phase,
		.queue = completion->is_receive ? 2 : 1,
		.has_immediate = completion->has_immediate,
		.operation = completion->operation,
		.is_unsolicited = completion->is_unsolicited,
		.qp = completion->qp,
	};
	uint64_t words[4], *to = entry;

	if (completion->is_receive) {
		made.size = (uint16_t)completion->size;
		made.size_rest = (uint16_t)(completion->size >> 16);
		made.sender_ah = completion->sender_ah;
		made.sender_qp = completion->sender_qp;
		made.immediate = completion->immediate;
	} else {
		for (unsigned i = 0; i < 3; i++)
			made.id_rest[i] = (uint16_t)(completion->id >> (16 + 16 * i));
	}
	memcpy(words, &made, sizeof(words));
	for (unsigned i = 1; i < entry_bytes / sizeof(*to); i++)
		__atomic_store_n(&to[i], words[i], __ATOMIC_RELAXED);
	/* The word with the phase goes last. */
	__atomic_store_n(to, words[0], __ATOMIC_RELEASE);
}
