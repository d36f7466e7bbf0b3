/* The client's end of the control socket. One thread at a time. */
#pragma once

#include <sys/un.h>

#include "common/error.h"
#include "proto/wire.h"

#define SOCKET_PATH_ROOM sizeof(((struct sockaddr_un *)0)->sun_path)
#define SYSTEM_SOCKET "/run/gpudx/gpudxd.sock"

struct rpc {
	int fd;
	uint64_t serial;
	struct error ended; /* why the connection is over, once it is */
};

/* The folder in which this user's own daemon listens by default. */
void rpc_private_folder(char folder[SOCKET_PATH_ROOM]);

/* Connects to `path`; given NULL, to $GPUDX_SOCKET, this user's own daemon, or the system's. */
int rpc_connect(struct rpc *rpc, const char *path, struct error *error);

/*
 * Sends a request and waits, for a bounded time, for a reply of the expected kind. An Error reply
 * becomes the return value. `ret` and `fds` may be NULL if they are not wanted.
 */
int rpc_call(struct rpc *rpc, Gpudx__V1__Request *request, Gpudx__V1__Reply__KindCase expected,
	     Gpudx__V1__Reply **ret, struct wire_fds *fds, struct error *error);

/* After a hang-up: sets `ended` from the daemon's last words, if it left any. */
void rpc_hung_up(struct rpc *rpc);

void rpc_close(struct rpc *rpc);

static inline void reply_free(Gpudx__V1__Reply **reply)
{
	if (*reply)
		gpudx__v1__reply__free_unpacked(*reply, NULL);
	*reply = NULL;
}

#define autoreply __attribute__((cleanup(reply_free)))
