/* Reading the configuration again while the daemon runs. */
#pragma once

#include "daemon/tenant.h"

/* Reads the file in the thread pool, and applies it if it is good. `asker` may be NULL. */
void reload_start(struct daemon *daemon, struct tenant *asker);
