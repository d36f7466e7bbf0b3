/* Reading the configuration, at the start and again later. */
#pragma once

#include "daemon/tenant.h"

/* May block. */
int reload_read(const char *path, struct config **ret, struct error *error);

/* Reads the file in the thread pool, and applies it if it is good. `asker` may be NULL. */
void reload_start(struct daemon *daemon, struct tenant *asker);
