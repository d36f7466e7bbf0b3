/* The control socket. */
#pragma once

#include "daemon/daemon.h"

/* Takes a socket that was passed in; else listens at `path`, $GPUDX_SOCKET or the default place. */
int listener_start(struct daemon *daemon, const char *path, struct error *error);

/* Removes the socket, unless systemd holds it. Harmless if it never started. */
void listener_stop(struct daemon *daemon);
