/* What the daemon tells systemd. All of it is harmless without systemd. */
#pragma once

#include "daemon/daemon.h"

/* Starts the status line and the watchdog. */
void service_start(struct daemon *daemon);

void service_ready(const struct daemon *daemon);
void service_reloading(void);
void service_stopping(void);
