/* A peer that knows only libibverbs and the blobs as docs/rma.md gives them. */
#pragma once

#include <infiniband/verbs.h>

#define BLOB_BYTES 256

struct plain {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr; /* with all rights */
	uint8_t *bytes;
	uint8_t address[BLOB_BYTES], their_address[BLOB_BYTES];
};

/* The first byte of a region at the other side. */
struct plain_target {
	uint64_t address;
	uint32_t rkey;
};

/* These fail the test if they fail. */
void plain_open(struct plain *p, const char *device, size_t size);
void plain_connect(struct plain *p, const uint8_t address[BLOB_BYTES]);
void plain_close(struct plain *p);

/* A key that claims all rights to all of `bytes`. */
void plain_export(const struct plain *p, uint32_t rkey, uint8_t key[BLOB_BYTES]);
struct plain_target plain_import(const uint8_t key[BLOB_BYTES]);

/* Changes a little-endian field of a blob, and mends the checksum. */
void plain_set(uint8_t blob[BLOB_BYTES], size_t at, size_t size, uint64_t value);

/* Writes, reads or adds `size`, with the start of `bytes` as its own side, and waits. */
enum ibv_wc_status plain_do(struct plain *p, enum ibv_wr_opcode opcode, struct plain_target target,
			    uint64_t offset, uint32_t size);
