#include "daemon/untrusted.h"

#include <pthread.h>
#include <sys/socket.h>

#ifndef SO_PASSRIGHTS
#define SO_PASSRIGHTS 83
#endif

void untrusted_guard(int socket)
{
	setsockopt(socket, SOL_SOCKET, SO_PASSRIGHTS, &(int){ 0 }, sizeof(int));
}

bool untrusted_has_descriptors(int socket, size_t *bytes)
{
	char buffer[256];
	struct iovec iov = { buffer, sizeof(buffer) };
	struct msghdr header = { .msg_iov = &iov, .msg_iovlen = 1 };
	ssize_t size = recvmsg(socket, &header, MSG_PEEK | MSG_DONTWAIT);

	*bytes = size > 0 ? (size_t)size : 0;
	return size >= 0 && header.msg_flags & MSG_CTRUNC;
}

static void *close_slowly(void *socket)
{
	close((int)(intptr_t)socket);
	return NULL;
}

void untrusted_close(int *socket)
{
	pthread_attr_t attributes;
	pthread_t thread;
	int passes = 1;

	if (*socket < 0)
		return;
	getsockopt(*socket, SOL_SOCKET, SO_PASSRIGHTS, &passes, &(socklen_t){ sizeof(passes) });
	pthread_attr_init(&attributes);
	pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
	if (passes &&
	    pthread_create(&thread, &attributes, close_slowly, (void *)(intptr_t)*socket) == 0)
		*socket = -1;
	pthread_attr_destroy(&attributes);
	close_fd(socket);
}
