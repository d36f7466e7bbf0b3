/* The kernels of test-gpu. They move bytes and report; the host alone judges. */
#pragma once

#include <gpudx/packet.h>

#define MOST_PACKETS 12000
#define PACKET_ROOM 1504
#define BLOCK_THREADS 96
#define MOST_BLOCKS 64
#define SEND_BATCH 40 /* more than a warp, and not a whole number of them */
#define COPY_CASES 256
#define COPY_GUARD 32
#define COPY_ROOM 8448

struct record {
	struct gpudx_packet held;   /* as the thread that holds it saw it */
	struct gpudx_packet shared; /* as the scope's last thread saw it */
	uint32_t ready;
	uint8_t data[PACKET_ROOM];
};

/* Pinned host memory that both sides use. */
struct board {
	uint32_t started;                            /* the kernel has begun */
	uint32_t quit;                               /* SCATTER and IDLE should end */
	uint32_t may_send;                           /* SCATTER sends the records below this */
	int32_t status[MOST_BLOCKS * BLOCK_THREADS]; /* what ended each thread */
	struct record records[MOST_PACKETS + 1];
	uint8_t from[COPY_CASES][COPY_ROOM] __attribute__((aligned(16)));
	uint8_t to[COPY_CASES][COPY_ROOM];
};

enum kernel {
	GATHER,   /* receives into the records, until a wait fails */
	SCATTER,  /* sends `count` records, with the size and peer in `held` */
	ECHO,     /* answers each packet with itself, `count` ns after it, until a wait fails */
	HOARD_RX, /* receives without giving back, until a wait fails */
	HOARD_TX, /* the same with reserving */
	COPY,     /* block i copies `count` bytes, from alignment i / 16 to alignment i % 16 */
	ADD,      /* adds its index to each of `count` words at `words` */
	IDLE,     /* stays resident */
};

enum scope {
	THREAD,
	WARP,
	BLOCK,
};

struct job {
	enum kernel kernel;
	enum scope scope;
	unsigned blocks;
	uint32_t count;
	uint64_t timeout_ns; /* of each wait */
	struct gpudx_descriptor rx, tx;
	uint32_t *words;
	struct board *board;
	uint32_t *ticket; /* a counter in GPU memory, zero at the start */
};

#ifdef __cplusplus
extern "C" {
#endif

/* Runs the kernel to its end, on a stream of its own. Returns NULL, or CUDA's error. */
const char *run_kernel(const struct job *job);

#ifdef __cplusplus
}
#endif
