/* A bare AF_XDP socket on an interface's first queue. */
#pragma once

#include <xdp/xsk.h>

#include "bench.h"

#define XSK_FRAMES 4096U
#define XSK_FRAME_BYTES 2048U

struct xsk {
	uint8_t *frames;
	struct xsk_umem *umem;
	struct xsk_socket *socket;
	struct xsk_ring_prod fill, tx;
	struct xsk_ring_cons rx, completions;
	int link;
};

void xsk_open(struct xsk *x, const char *interface);

/* Gives every frame to the kernel, and attaches the shortest program that sends all here. */
void xsk_listen(struct xsk *x, const char *interface);

void xsk_close(struct xsk *x);
