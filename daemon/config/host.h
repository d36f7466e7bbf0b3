/* What the configuration asks of the machine. */
#pragma once

#include "daemon/config/config.h"

/* Fills in the members that are zero. */
void host_complete(struct config_host *host);
