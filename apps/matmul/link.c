#include "link.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/udp.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "fail.h"

#define HEADER sizeof(struct matmul_header)
#define MIN_DATAGRAM (HEADER + sizeof(float) * MATMUL_MIN_CHUNK)
#define MAX_TRAIN 65507
#define MAX_SEGMENTS 64
#define BUFFER_BYTES (4 << 20)

static int resolve(const char *url, struct addrinfo **ret)
{
	const struct addrinfo hints = { .ai_socktype = SOCK_DGRAM, .ai_flags = AI_NUMERICSERV };
	const char *host, *colon = strrchr(url, ':');
	char name[NI_MAXHOST];
	size_t length;
	long port;
	int r;

	if (strncmp(url, "udp://", 6) != 0 || colon <= url + 6)
		return matmul_fail(-EINVAL, "bad URL '%s': write udp://HOST:PORT", url);
	port = strtol(colon + 1, NULL, 10);
	if (colon[1 + strspn(colon + 1, "0123456789")] || port < 1 || port > 65535)
		return matmul_fail(-EINVAL, "bad URL '%s': end it with a port from 1 to 65535",
				   url);

	host = url + 6;
	length = (size_t)(colon - host);
	if (host[0] == '[' && colon[-1] == ']') {
		host++;
		length -= 2;
	}
	if (length >= sizeof(name))
		return matmul_fail(-EINVAL, "bad URL: the host name is too long");
	memcpy(name, host, length);
	name[length] = '\0';

	r = getaddrinfo(name, colon + 1, &hints, ret);
	if (r)
		return matmul_fail(-EHOSTUNREACH, "cannot resolve '%s': %s", name, gai_strerror(r));
	return 0;
}

static int get_option(int fd, int level, int name, int otherwise)
{
	int value;

	return getsockopt(fd, level, name, &value, &(socklen_t){ sizeof(value) }) ? otherwise
										  : value;
}

static bool set_option(int fd, int level, int name, int value)
{
	return setsockopt(fd, level, name, &value, sizeof(value)) == 0;
}

static void tune(struct link *link, int family, const struct matmul_options *options)
{
	int fd = link->fd;
	uint32_t datagram = options->datagram;

	if (!set_option(fd, SOL_SOCKET, SO_RCVBUFFORCE, BUFFER_BYTES))
		set_option(fd, SOL_SOCKET, SO_RCVBUF, BUFFER_BYTES);
	if (!set_option(fd, SOL_SOCKET, SO_SNDBUFFORCE, BUFFER_BYTES))
		set_option(fd, SOL_SOCKET, SO_SNDBUF, BUFFER_BYTES);
	/* The kernel doubles the figure, and may charge a datagram twice its size. */
	link->room = (uint32_t)get_option(fd, SOL_SOCKET, SO_RCVBUF, 0) / 2;

	if (!options->no_offload) {
		link->gso = set_option(fd, SOL_UDP, UDP_SEGMENT, 0);
		set_option(fd, SOL_UDP, UDP_GRO, 1);
	}
	if (datagram == 0) {
		int fits = family == AF_INET ? get_option(fd, IPPROTO_IP, IP_MTU, 1500) - 28
					     : get_option(fd, IPPROTO_IPV6, IPV6_MTU, 1280) - 48;

		datagram = fits > (int)MIN_DATAGRAM ? (uint32_t)fits : MIN_DATAGRAM;
	}
	link->chunk = matmul_min((datagram - HEADER) / 16 * 4, MATMUL_MAX_CHUNK);
}

int link_open(struct link *link, const char *url, const struct matmul_options *options)
{
	struct addrinfo *address = NULL;
	int r;

	link->fd = -1;
	if (options->datagram && options->datagram < MIN_DATAGRAM)
		return matmul_fail(-EINVAL, "datagrams must hold at least %zu bytes", MIN_DATAGRAM);
	r = resolve(url, &address);
	if (!address)
		return r;

	link->fd = socket(address->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (link->fd < 0 || connect(link->fd, address->ai_addr, address->ai_addrlen) < 0)
		r = matmul_fail(-errno, "cannot reach %s: %s", url, strerror(errno));
	else
		tune(link, address->ai_family, options);
	freeaddrinfo(address);
	return r;
}

static void note_error(struct link *link, int error)
{
	/* These cost a datagram at most, which the protocol makes good. */
	if (error == EINTR || error == EAGAIN || error == ENOBUFS || error == EMSGSIZE)
		return;
	if (!link->error)
		link->error = -error;
}

void link_queue(struct link *link, const struct matmul_header *header, struct iovec first,
		struct iovec second)
{
	unsigned i;

	if (link->queued == LINK_OUT)
		link_flush(link);
	i = link->queued++;
	link->headers[i] = *header;
	link->parts[i][0] = (struct iovec){ &link->headers[i], HEADER };
	link->parts[i][1] = first;
	link->parts[i][2] = second;
}

static size_t queued_size(const struct link *link, unsigned i)
{
	return HEADER + link->parts[i][1].iov_len + link->parts[i][2].iov_len;
}

/* Describes the longest train from datagram `first` on, and returns its length. */
static unsigned make_train(struct link *link, unsigned first, struct msghdr *message,
			   union link_control *control)
{
	size_t segment = queued_size(link, first), total = segment;
	unsigned n = 1;

	while (link->gso && first + n < link->queued && n < MAX_SEGMENTS && total == n * segment) {
		size_t next = queued_size(link, first + n);

		if (next > segment || total + next > MAX_TRAIN)
			break;
		total += next;
		n++;
	}
	*message = (struct msghdr){ .msg_iov = link->parts[first], .msg_iovlen = (size_t)3 * n };
	if (n > 1) {
		struct cmsghdr *c;

		*control = (union link_control){ 0 };
		message->msg_control = control;
		message->msg_controllen = CMSG_SPACE(sizeof(uint16_t));
		c = CMSG_FIRSTHDR(message);
		c->cmsg_level = SOL_UDP;
		c->cmsg_type = UDP_SEGMENT;
		c->cmsg_len = CMSG_LEN(sizeof(uint16_t));
		memcpy(CMSG_DATA(c), &(uint16_t){ (uint16_t)segment }, sizeof(uint16_t));
	}
	return n;
}

void link_flush(struct link *link)
{
	struct mmsghdr messages[LINK_OUT];
	union link_control controls[LINK_OUT];
	unsigned done = 0;

	while (done < link->queued && !link->error) {
		unsigned count = 0;
		int sent;

		for (unsigned i = done; i < link->queued; count++)
			i += make_train(link, i, &messages[count].msg_hdr, &controls[count]);
		sent = sendmmsg(link->fd, messages, count, 0);
		if (sent < 0 && messages[0].msg_hdr.msg_control &&
		    (errno == EINVAL || errno == EIO || errno == EMSGSIZE)) {
			/* The segments exceed the MTU, or the device cannot checksum them. */
			link->gso = false;
		} else if (sent < 0 && errno != EINTR) {
			note_error(link, errno);
			done++;
		}
		for (int i = 0; i < sent && i < (int)count; i++)
			done += messages[i].msg_hdr.msg_iovlen / 3;
	}
	link->queued = 0;
}

void link_poll(struct link *link, uint64_t timeout_ns)
{
	struct timespec timeout = { (time_t)(timeout_ns / 1000000000), timeout_ns % 1000000000 };

	ppoll(&(struct pollfd){ link->fd, POLLIN, 0 }, 1, &timeout, NULL);
}

static size_t segment_size(struct mmsghdr *message)
{
	struct cmsghdr *c = CMSG_FIRSTHDR(&message->msg_hdr);
	int size = 0;

	if (c && c->cmsg_level == SOL_UDP && c->cmsg_type == UDP_GRO)
		memcpy(&size, CMSG_DATA(c), sizeof(size));
	return size > 0 ? (size_t)size : message->msg_len;
}

/* After a wrong guess, makes the message whole again in `buffer`. */
static bool guessed_right(const struct link_guess *guess, struct mmsghdr *message, uint8_t *buffer)
{
	size_t size = message->msg_len;
	struct matmul_header h;

	if (size <= HEADER)
		return false;
	memcpy(&h, buffer, HEADER);
	if (h.type == MATMUL_ANSWER && h.id == guess->id && h.index == guess->index &&
	    size == HEADER + guess->place.iov_len && segment_size(message) >= size)
		return true;
	memcpy(buffer + HEADER, guess->place.iov_base,
	       matmul_min(size - HEADER, guess->place.iov_len));
	return false;
}

bool link_receive(struct link *link, const struct link_guess *guesses, unsigned guessed,
		  link_handler *handle, void *context)
{
	struct mmsghdr messages[LINK_IN];
	union link_control controls[LINK_IN];
	struct iovec parts[LINK_IN][3];
	/* A lone answer should not wait while the kernel looks for a second. */
	unsigned room = link->was_empty ? 1 : LINK_IN;
	bool placed[LINK_IN];
	int count;

	for (unsigned i = 0; i < room; i++) {
		parts[i][0] = (struct iovec){ link->in[i], sizeof(link->in[i]) };
		if (i < guessed) {
			size_t end = HEADER + guesses[i].place.iov_len;

			parts[i][0].iov_len = HEADER;
			parts[i][1] = guesses[i].place;
			parts[i][2] =
				(struct iovec){ link->in[i] + end, sizeof(link->in[i]) - end };
		}
		messages[i].msg_hdr = (struct msghdr){ .msg_iov = parts[i],
						       .msg_iovlen = i < guessed ? 3 : 1,
						       .msg_control = &controls[i],
						       .msg_controllen = sizeof(controls[i]) };
	}
	count = recvmmsg(link->fd, messages, room, MSG_DONTWAIT, NULL);
	link->was_empty = count <= 0;
	if (count < 0)
		note_error(link, errno);

	/* Rescue every stray first: handling one may write to the place that another occupies. */
	for (int i = 0; i < count; i++)
		placed[i] =
			i < (int)guessed && guessed_right(&guesses[i], &messages[i], link->in[i]);

	for (int i = 0; i < count; i++) {
		size_t segment = segment_size(&messages[i]), total = messages[i].msg_len;

		for (size_t at = 0; segment >= HEADER && at + HEADER <= total; at += segment) {
			const uint8_t *datagram = link->in[i] + at;
			struct matmul_header h;

			memcpy(&h, datagram, HEADER);
			handle(context, &h,
			       placed[i] ? guesses[i].place.iov_base : datagram + HEADER,
			       matmul_min(segment, total - at) - HEADER);
		}
	}
	return count < (int)room;
}
