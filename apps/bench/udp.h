/* Bare loopback sockets, for clients, floors and baselines. */
#pragma once

#include <sys/socket.h>

#include "bench.h"

#define UDP_MAX_SEGMENTS 64 /* in one GSO send */

/* A socket on a free port, with as large a buffer as the daemon asks for. */
int udp_open(void);

uint16_t udp_port(int fd);
void udp_connect(int fd, uint16_t port);
void udp_enable_gro(int fd);
void udp_enable_gso(int fd, unsigned segment_size);

/* The buffer that udp_open() gets. The kernel allows as much again for its overheads. */
uint64_t udp_buffer_bytes(void);

/* Gives each of `count` messages the next `size` bytes of `buffer`. */
void udp_lay_out(struct mmsghdr *messages, struct iovec *parts, unsigned count, uint8_t *buffer,
		 size_t size);

/* Sends every message, or fails the case. */
void udp_send_all(int fd, struct mmsghdr *messages, unsigned count);

/* Takes up to `max` messages without waiting, and returns how many. */
unsigned udp_poll(int fd, struct mmsghdr *messages, unsigned max);
