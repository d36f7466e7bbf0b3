/* The control socket. */
#pragma once

#include "daemon/daemon.h"

/* Takes a socket that was passed in; else listens at `path`, $GPUDX_SOCKET or the default place. */
int listener_start(struct daemon *daemon, const char *path, struct error *error);

/* Removes the socket, unless systemd holds it. Harmless if it never started. */
void listener_stop(struct daemon *daemon);

/*
 * Has the kernel refuse descriptors sent to a Unix socket of ours (Linux 6.16 and later). Even to
 * discard one is a risk: closing it can block.
 */
static inline void refuse_descriptors(int socket)
{
	const int so_passrights = 83;

	setsockopt(socket, SOL_SOCKET, so_passrights, &(int){ 0 }, sizeof(int));
}
