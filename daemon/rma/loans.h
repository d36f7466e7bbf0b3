/*
 * Exports that their peer, a tenant of this daemon, maps. The importer writes the address in its
 * table of mappings, and only the daemon writes `last`, which turns the entry on and off. So an
 * export that ends while it is being mapped never comes on.
 *
 * These run in the thread pool, for any two tenants at once. A loan is only ever a short cut: if
 * one cannot be made, the proxy carries the operations.
 */
#pragma once

#include "daemon/rma/rma.h"

struct loaned {
	int fd; /* the caller's to close */
	uint64_t bytes;
	bool is_on_gpu, is_on_other_gpu;
};

/* For an export. */
void loan_offer(struct handle *h);

/* False unless the key's export is live, is for this pair, and is memory that the queue maps. */
bool loan_take(struct handle *import, const struct rma_key *key, struct loaned *ret);

/* Turns an import's mapping on, if its export is still there. */
void loan_begin(struct handle *h);

/* For any handle. When it returns, the mappings are off. */
void loan_end(struct handle *handle);
