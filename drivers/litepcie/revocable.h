/*
 * A mapping that its kernel driver may take away at any moment, as the stock one does when a board
 * is removed. A touch would then kill the daemon with SIGBUS; instead it finds zeroed memory.
 */
#pragma once

#include <stddef.h>

/* Shared, and for reading and writing. Returns NULL with errno. */
void *revocable_map(int fd, size_t bytes, long offset);

/* Takes any other mapping too. */
void revocable_unmap(void *start, size_t bytes);
