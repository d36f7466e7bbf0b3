/*
 * Unix sockets that a tenant can write to. A tenant can pass a descriptor over one, and whoever
 * discards that may block for as long as the tenant likes: a lingering TCP socket is enough.
 */
#pragma once

#include "common/util.h"

/* Has the kernel refuse descriptors, where it can (Linux 6.16 and later). */
void untrusted_guard(int socket);

/* Whether reading would discard a descriptor. If not, `*bytes` may be read, up to 256. */
bool untrusted_has_descriptors(int socket, size_t *bytes);

/* Closes it, in a thread of its own unless the guard is on. */
void untrusted_close(int *socket);
