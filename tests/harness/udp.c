#include "tests/harness/udp.h"

#include <arpa/inet.h>
#include <netinet/udp.h>
#include <poll.h>

union socket_address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

static const uint8_t v4_prefix[12] = { [10] = 0xff, 0xff };
static int sockets[128];
static unsigned socket_count;

struct gpudx_address address_of(const char *ip, uint16_t port)
{
	struct gpudx_address address = { .port = port };

	memcpy(address.ip, v4_prefix, sizeof(v4_prefix));
	assert_true(inet_pton(AF_INET, ip, address.ip + 12) || inet_pton(AF_INET6, ip, address.ip));
	return address;
}

static union socket_address to_socket(struct gpudx_address address)
{
	union socket_address s = { .v6 = { .sin6_port = htons(address.port) } };

	if (memcmp(address.ip, v4_prefix, sizeof(v4_prefix)) == 0) {
		s.v4.sin_family = AF_INET;
		memcpy(&s.v4.sin_addr, address.ip + 12, 4);
	} else {
		s.v6.sin6_family = AF_INET6;
		s.v6.sin6_scope_id = address.scope;
		memcpy(&s.v6.sin6_addr, address.ip, 16);
	}
	return s;
}

static struct gpudx_address from_socket(const union socket_address *s)
{
	struct gpudx_address address = address_of("0.0.0.0", ntohs(s->v4.sin_port));

	if (s->any.sa_family == AF_INET) {
		memcpy(address.ip + 12, &s->v4.sin_addr, 4);
	} else {
		memcpy(address.ip, &s->v6.sin6_addr, 16);
		address.scope = s->v6.sin6_scope_id;
	}
	return address;
}

static int bound_socket(struct gpudx_address address)
{
	union socket_address s = to_socket(address);
	autoclose int fd = socket(s.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	return fd < 0 || bind(fd, &s.any, sizeof(s)) < 0 ? -errno : take_fd(&fd);
}

int udp_try_bind(struct gpudx_address address)
{
	autoclose int fd = bound_socket(address);

	return MIN(fd, 0);
}

int udp_open(const char *ip)
{
	int fd = bound_socket(address_of(ip, 0)), room = 8 * MiB;

	if (fd < 0)
		failf("cannot bind to %s: %s", ip, strerror(-fd));
	/* Tests keep within the 416 KiB that anyone gets by default. */
	assert_errno_ok(setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &room, sizeof(room)));
	assert_true(socket_count < ARRAY_SIZE(sockets));
	return sockets[socket_count++] = fd;
}

void udp_close_all(void)
{
	while (socket_count)
		close(sockets[--socket_count]);
}

struct gpudx_address udp_address(int fd)
{
	union socket_address s = { 0 };

	assert_errno_ok(getsockname(fd, &s.any, &(socklen_t){ sizeof(s) }));
	return from_socket(&s);
}

const char *udp_url(int fd, const char *query)
{
	static char url[128];
	union socket_address s = to_socket(udp_address(fd));
	char ip[INET6_ADDRSTRLEN];

	if (s.any.sa_family == AF_INET)
		snprintf(url, sizeof(url), "udp://%s:%u%s",
			 inet_ntop(AF_INET, &s.v4.sin_addr, ip, sizeof(ip)), ntohs(s.v4.sin_port),
			 query);
	else
		snprintf(url, sizeof(url), "udp://[%s]:%u%s",
			 inet_ntop(AF_INET6, &s.v6.sin6_addr, ip, sizeof(ip)),
			 ntohs(s.v6.sin6_port), query);
	return url;
}

void udp_send_train(int fd, struct gpudx_address to, uint32_t first, unsigned count, size_t size,
		    size_t last_size)
{
	static uint8_t data[64 * KiB];
	union socket_address s = to_socket(to);
	size_t total = (count - 1) * size + last_size;
	int segment = count > 1 ? (int)size : 0;

	if (total > sizeof(data))
		failf("no train has %zu bytes", total);
	for (unsigned i = 0; i < count; i++)
		pattern_fill(data + i * size, first + i, i + 1 < count ? size : last_size);
	assert_errno_ok(setsockopt(fd, SOL_UDP, UDP_SEGMENT, &segment, sizeof(segment)));
	assert_errno_ok(sendto(fd, data, total, 0, &s.any, sizeof(s)));
}

void udp_send(int fd, struct gpudx_address to, uint32_t number, size_t size)
{
	udp_send_train(fd, to, number, 1, size, size);
}

static bool is_readable(int fd, uint64_t timeout_ns)
{
	return poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, (int)(timeout_ns / GPUDX_MS)) == 1;
}

bool udp_is_empty(int fd)
{
	return !is_readable(fd, 0);
}

const struct datagram *udp_recv(int fd)
{
	static struct datagram d;
	struct cmsghdr control[8];
	union socket_address from;
	struct msghdr message = {
		.msg_name = &from,
		.msg_namelen = sizeof(from),
		.msg_iov = &(struct iovec){ d.data, sizeof(d.data) },
		.msg_iovlen = 1,
		.msg_control = control,
		.msg_controllen = sizeof(control),
	};
	ssize_t size;

	if (!is_readable(fd, PATIENCE))
		failf("no datagram came to %s", udp_url(fd, ""));
	assert_errno_ok(size = recvmsg(fd, &message, MSG_DONTWAIT));
	d.size = (size_t)size;
	d.from = from_socket(&from);
	d.segment = 0;
	d.ttl = 0;
	for (struct cmsghdr *c = CMSG_FIRSTHDR(&message); c; c = CMSG_NXTHDR(&message, c)) {
		int value;

		memcpy(&value, CMSG_DATA(c), sizeof(value));
		if (c->cmsg_level == SOL_UDP)
			d.segment = (size_t)value;
		else
			d.ttl = value;
	}
	return &d;
}

const struct datagram *udp_expect(int fd, uint32_t number, size_t size)
{
	const struct datagram *d = udp_recv(fd);

	if (d->size != size || !pattern_matches(d->data, number, size))
		failf("expected packet %u of %zu bytes, got packet %u of %zu", number, size,
		      pattern_number(d->data), d->size);
	return d;
}

uint64_t realtime_ns(void)
{
	struct timespec t;

	clock_gettime(CLOCK_REALTIME, &t);
	return (uint64_t)t.tv_sec * GPUDX_SECOND + (uint64_t)t.tv_nsec;
}
