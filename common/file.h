#pragma once

#include <sys/types.h>

/* Reads the first `room` bytes at most. Returns how many, or -errno. */
ssize_t file_read(const char *path, char *buffer, size_t room);
