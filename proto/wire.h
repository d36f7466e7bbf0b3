/* One protobuf message a datagram, with descriptors beside it. */
#pragma once

#include "common/util.h"
#include "proto/gpudx.pb-c.h"

#define WIRE_MAX_MESSAGE (64 * KiB)
#define WIRE_MAX_FDS 3

struct wire_fds {
	int fd[WIRE_MAX_FDS];
	unsigned count;
};

/* Never blocks and never raises SIGPIPE. `fds` may be NULL. Returns 0 or -errno. */
int wire_send(int socket, const ProtobufCMessage *message, const struct wire_fds *fds);

/*
 * Never blocks. With `fds` NULL, a message must come without descriptors. Free the message with
 * protobuf_c_message_free_unpacked(). Returns 0, or:
 *   -EAGAIN      nothing is waiting
 *   -ECONNRESET  the peer has gone
 *   -EMSGSIZE    the message is over WIRE_MAX_MESSAGE
 *   -EMFILE      it came with descriptors that were not wanted, or for which there is no room
 *   -EBADMSG     it is not a message of that type
 */
int wire_recv(int socket, const ProtobufCMessageDescriptor *type, ProtobufCMessage **ret,
	      struct wire_fds *fds);

/* Closes those that were not taken with take_fd(). */
void wire_fds_close(struct wire_fds *fds);

#define autofds __attribute__((cleanup(wire_fds_close)))
