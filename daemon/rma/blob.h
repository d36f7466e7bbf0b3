/* Addresses and keys as applications carry them. docs/rma.md has the format. */
#pragma once

#include <gpudx/rma.h>

#include "drivers/rma/rma.h"

void blob_write_address(struct gpudx_blob *blob, const char *driver,
			const struct rma_contact *contact);

/* `pair` is the peer as the key's owner has it. */
void blob_write_key(struct gpudx_blob *blob, const char *driver, const struct rma_peer *pair,
		    const struct rma_key *key);

/*
 * These take any bytes. They fail with EBADMSG for what is not a whole blob, EPROTONOSUPPORT for
 * another version or driver, EINVAL for the other kind, and EKEYREJECTED for another pair's key.
 */
int blob_read_address(const void *bytes, size_t size, const char *driver, struct rma_contact *ret,
		      struct error *error);

/* `pair` is the peer as the importer has it. */
int blob_read_key(const void *bytes, size_t size, const char *driver, const struct rma_peer *pair,
		  struct rma_key *ret, struct error *error);
