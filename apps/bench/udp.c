#include "udp.h"

#include <netinet/in.h>
#include <netinet/udp.h>
#include <unistd.h>

static struct sockaddr_in loopback(uint16_t port)
{
	return (struct sockaddr_in){ .sin_family = AF_INET,
				     .sin_port = htons(port),
				     .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
}

static int set_option(int fd, int level, int name, int value)
{
	return setsockopt(fd, level, name, &value, sizeof(value));
}

int udp_open(void)
{
	int fd = (int)must(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "socket");
	struct sockaddr_in address = loopback(0);

	if (set_option(fd, SOL_SOCKET, SO_RCVBUFFORCE, 32 * MiB) < 0)
		must(set_option(fd, SOL_SOCKET, SO_RCVBUF, 32 * MiB), "SO_RCVBUF");
	must(bind(fd, (struct sockaddr *)&address, sizeof(address)), "binding to loopback");
	return fd;
}

uint16_t udp_port(int fd)
{
	struct sockaddr_in address = { 0 };
	socklen_t size = sizeof(address);

	must(getsockname(fd, (struct sockaddr *)&address, &size), "getsockname");
	return ntohs(address.sin_port);
}

void udp_connect(int fd, uint16_t port)
{
	struct sockaddr_in address = loopback(port);

	must(connect(fd, (struct sockaddr *)&address, sizeof(address)), "connect");
}

void udp_enable_gro(int fd)
{
	must(set_option(fd, SOL_UDP, UDP_GRO, 1), "UDP_GRO");
}

void udp_enable_gso(int fd, unsigned segment_size)
{
	must(set_option(fd, SOL_UDP, UDP_SEGMENT, (int)segment_size), "UDP_SEGMENT");
}

uint64_t udp_buffer_bytes(void)
{
	int fd = udp_open(), doubled;
	socklen_t size = sizeof(doubled);

	must(getsockopt(fd, SOL_SOCKET, SO_RCVBUF, &doubled, &size), "SO_RCVBUF");
	close(fd);
	return (uint64_t)doubled / 2;
}

void udp_lay_out(struct mmsghdr *messages, struct iovec *parts, unsigned count, uint8_t *buffer,
		 size_t size)
{
	for (unsigned i = 0; i < count; i++) {
		parts[i] = (struct iovec){ buffer + i * size, size };
		messages[i] =
			(struct mmsghdr){ .msg_hdr = { .msg_iov = &parts[i], .msg_iovlen = 1 } };
	}
}

void udp_send_all(int fd, struct mmsghdr *messages, unsigned count)
{
	for (unsigned sent = 0; sent < count;)
		sent += (unsigned)must(sendmmsg(fd, messages + sent, count - sent, 0), "sendmmsg");
}

unsigned udp_poll(int fd, struct mmsghdr *messages, unsigned max)
{
	int count = recvmmsg(fd, messages, max, MSG_DONTWAIT, NULL);

	return count < 0 && errno == EAGAIN ? 0 : (unsigned)must(count, "recvmmsg");
}
