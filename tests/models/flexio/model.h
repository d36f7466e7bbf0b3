/*
 * A stand-in for FlexIO, on the model of a ConnectX. Preload flexio-model.so after mlx5-model.so.
 *
 * A DPA process is a child process, native or emulated, which shares only its heap and its windows
 * with the host, each at another address. A window of one page is cached, so that the program sees
 * and shows nothing there without its fences. A broken rule aborts the host, with a sentence.
 *
 *   GPUDX_FLEXIO_PROGRAM    the DPA program, linked with device.c; without it there is no DPA
 *   GPUDX_FLEXIO_EMULATOR   what runs it, if it is not native
 */
#pragma once

#include <stdint.h>

#define HEAP_ADDRESS UINT64_C(0x2000000000)
#define HEAP_BYTES (UINT64_C(1) << 30)
#define WINDOW_ID 0x1d
#define ACTIVATION_ID 0xac7
#define BREACH_STATUS 70

/* The child's descriptors. */
#define HOST_FD 0
#define HEAP_FD 1

struct message {
	enum {
		CALL,   /* to the child: the RPC's argument, and the handler's */
		RING,   /* to the host: a queue pair, and its next index */
		WINDOW, /* out: a key and an address; back: an offset, a size and a memfd */
	} kind;
	uint64_t first, second;
};
