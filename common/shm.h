/* Host memory that is shared by passing a descriptor. */
#pragma once

#include "common/error.h"

/* Returns a memfd whose size nobody can change, so that nobody can make a mapping of it fault. */
int shm_create(const char *name, uint64_t size, struct error *error);

/* Maps it for reading and writing. A child process does not inherit the mapping. */
int shm_map(int fd, uint64_t size, void **ret, struct error *error);

/* Takes the page faults now, and so keeps them off the data path. */
int shm_populate(void *memory, uint64_t size, struct error *error);
