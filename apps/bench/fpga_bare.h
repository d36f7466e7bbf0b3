/* The model of a board with no driver in front of it. The tests' litepcie-bare.so has this. */
#pragma once

#include <stdint.h>

/* Buffer N of channel 0's counter goes to place N % `buffers` of `memory`. */
struct bare_board {
	uint8_t *memory; /* aligned to a page */
	uint32_t buffer_bytes, buffers;
	uint32_t threads;
	uint32_t stop;
	_Alignas(128) uint64_t written;
	_Alignas(128) uint64_t allowed; /* the model waits before this buffer */
};

/* A thread's function, for a struct bare_board. It returns once `stop` is set. */
__attribute__((visibility("default"))) void *bare_board_run(void *argument);
