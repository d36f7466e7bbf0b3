/* What the configuration asks of the machine. */
#pragma once

#include "daemon/config/config.h"

/* Fills in the members that are zero. */
void host_complete(struct config_host *host);

/* Reads at most `room` bytes of a file, and returns their number or -errno. */
ssize_t host_read_file(const char *path, char *buffer, size_t room);
