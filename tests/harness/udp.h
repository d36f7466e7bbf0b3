/* The far end of every test: plain kernel sockets, which share no code with gpudx. */
#pragma once

#include "tests/harness/check.h"
#include "tests/harness/pattern.h"

#define ANY_PORT "udp://127.0.0.1:0"

struct gpudx_address address_of(const char *ip, uint16_t port);
#define assert_address(a, b)                                                                       \
	assert_memory_equal(((struct gpudx_address[]){ a }), ((struct gpudx_address[]){ b }),      \
			    sizeof(struct gpudx_address))

/* Binds to a free port. The socket lives until udp_close_all(). */
int udp_open(const char *ip);
void udp_close_all(void);

/* Returns 0 or -errno, and keeps nothing. */
int udp_try_bind(struct gpudx_address address);

struct gpudx_address udp_address(int fd);

/* The socket's URL with `query` appended, valid until the next call. */
const char *udp_url(int fd, const char *query);

void udp_send(int fd, struct gpudx_address to, uint32_t number, size_t size);

/* One GSO send of `count` packets numbered from `first`; the last has `last_size` bytes. */
void udp_send_train(int fd, struct gpudx_address to, uint32_t first, unsigned count, size_t size,
		    size_t last_size);

struct datagram {
	size_t size;
	size_t segment; /* on a socket with UDP_GRO: the size of a train's packets, else 0 */
	int ttl;        /* on a socket with IP_RECVTTL or IPV6_RECVHOPLIMIT */
	struct gpudx_address from;
	uint8_t data[64 * KiB];
};

/* Waits for a datagram, which is valid until the next call. */
const struct datagram *udp_recv(int fd);

/* The next datagram must be this one. */
const struct datagram *udp_expect(int fd, uint32_t number, size_t size);

bool udp_is_empty(int fd);

uint64_t realtime_ns(void);
