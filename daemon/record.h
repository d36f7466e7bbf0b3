/*
 * What the next daemon must know about one object, in a memfd of the descriptor store that no
 * tenant ever sees: a header, facts that never change (state.proto) under a checksum, and at 2048 a
 * live part, a plain struct that is changed in place and checked by whoever loads it.
 *
 * An object's record is stored after its other descriptors and forgotten before them, so the object
 * is either whole or absent. With no store there is only the live part, on the heap.
 */
#pragma once

#include "daemon/fdstore.h"
#include "daemon/state.pb-c.h"

/* Covers the header, the live structs and the names in the store. */
#define RECORD_VERSION 1

struct record {
	void *live;
	size_t mapped; /* 0 if it is on the heap */
	int fd;        /* if mapped: open until it is kept */
	struct kept kept;
};

/* The live part starts as zeros. */
int record_new(struct record *record, size_t live_size, struct error *error);

int record_keep(struct record *record, enum kept_kind kind, uint64_t id,
		const ProtobufCMessage *facts, struct error *error);

/* Free the facts with protobuf_c_message_free_unpacked(), and the record even if this fails. */
int record_load(struct record *record, enum kept_kind kind, uint64_t id, size_t live_size,
		const ProtobufCMessageDescriptor *type, ProtobufCMessage **facts,
		struct error *error);

/* Forgets it too. Harmless on a record of zeros. */
void record_free(struct record *record);
