/* The pins of design.py's designs. pins.cpp and Verilator make a shared library with this face. */
#pragma once

#include <stdint.h>

#define PINNED_CHANNELS 4

/* Part of a TLP: two dwords, the earlier in the low half. */
struct beat {
	uint64_t dat;
	uint8_t valid, first, last, be;
};

/* Down is toward the board. The user logic's pins have a bit for each channel. */
struct pins_in {
	struct beat down;
	uint64_t source_data[PINNED_CHANNELS];
	uint32_t first_status;
	uint16_t max_payload, max_request;
	uint8_t power_on, up_ready, msi_ready;
	uint8_t source_valid, source_last, sink_ready;
};

struct pins_out {
	struct beat up;
	uint64_t sink_data[PINNED_CHANNELS];
	uint8_t down_ready, msi_valid, msi_vector;
	uint8_t source_ready, sink_valid, sink_last, writing, reading;
};

struct pins_library {
	void *(*create)(void);
	void (*destroy)(void *top);
	/* One clock cycle. `ret` is as it stood just before the rising edge. */
	void (*cycle)(void *top, const struct pins_in *in, struct pins_out *ret);
};
