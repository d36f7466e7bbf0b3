/*
 * The streams of the frames benchmark: what each packet holds, and what its place in a frame must
 * hold. The CPU and kernels both compile it, and it shares nothing with the library's parsers.
 *
 * Packets are numbered as a digitiser sends them: by step, then by part, then by channel.
 */
#pragma once

#include <math.h>
#include <stdbool.h>
#include <string.h>

#include <gpudx/detail/sync.h>
#include <gpudx/frames.h>

#define VDIF_HEADER 32
#define VDIF_START 1000        /* seconds into 2025 */
#define VDIF_RATE (1U << 20)   /* packets a second of each thread */
#define VITA49_RATE 100000000U /* complex samples a second */
#define PICOSECONDS UINT64_C(1000000000000)
#define SPEAD_TICKS 4096 /* of the timestamp, from one heap to the next */

#define SHUFFLE 64    /* a disturbed stream is out of order within this many packets */
#define LOSS_SPAN 100 /* and in this many, one is lost and one comes twice */

enum wire {
	WIRE_VDIF,
	WIRE_VITA49,
	WIRE_SPEAD
};

struct signal {
	enum wire wire;
	uint32_t payload; /* bytes in a packet: a multiple of 4 */
	uint32_t bits;
	enum gpudx_sample convert;
	uint32_t channels;
	uint32_t parts; /* packets in a cell */
	bool disturbed;
};

GPUDX_INLINE uint32_t signal_header(const struct signal *signal)
{
	return signal->wire == WIRE_VDIF ? VDIF_HEADER : signal->wire == WIRE_VITA49 ? 28 : 96;
}

GPUDX_INLINE uint32_t signal_size(const struct signal *signal)
{
	return signal_header(signal) + signal->payload;
}

GPUDX_INLINE uint32_t signal_step_packets(const struct signal *signal)
{
	return signal->channels * signal->parts;
}

/* The elements that a packet becomes in a frame, and the bytes of each. */
GPUDX_INLINE uint32_t signal_elements(const struct signal *signal)
{
	return signal->payload * 8 / (signal->convert == GPUDX_SAMPLE_RAW ? 8 : signal->bits);
}

GPUDX_INLINE uint32_t signal_element_size(const struct signal *signal)
{
	if (signal->convert == GPUDX_SAMPLE_F32)
		return 4;
	return signal->convert == GPUDX_SAMPLE_F16 ? 2 : 1;
}

GPUDX_INLINE size_t signal_output(const struct signal *signal)
{
	return (size_t)signal_elements(signal) * signal_element_size(signal);
}

GPUDX_INLINE uint32_t scramble(uint64_t value)
{
	value = (value ^ value >> 31) * UINT64_C(0x9e3779b97f4a7c15);
	return (uint32_t)((value ^ value >> 29) * UINT64_C(0xbf58476d1ce4e5b9) >> 32);
}

GPUDX_INLINE uint32_t swap32(uint32_t word)
{
	return word << 24 | (word & 0xff00) << 8 | (word >> 8 & 0xff00) | word >> 24;
}

/* The stream starts undisturbed, so that its first step is not in doubt. */
GPUDX_INLINE bool signal_lost(const struct signal *signal, uint64_t number)
{
	return signal->disturbed && number >= LOSS_SPAN &&
	       number % LOSS_SPAN == 1 + scramble(number / LOSS_SPAN) % (LOSS_SPAN - 1);
}

/* How many of the first `count` packets are lost. */
GPUDX_INLINE uint64_t signal_losses(const struct signal *signal, uint64_t count)
{
	uint64_t losses = signal->disturbed && count >= LOSS_SPAN ? count / LOSS_SPAN - 1 : 0;

	for (uint64_t number = count - count % LOSS_SPAN; number < count; number++)
		losses += signal_lost(signal, number);
	return losses;
}

/* Which packet arrives in `position`. A copy of its predecessor takes a lost packet's turn. */
GPUDX_INLINE uint64_t signal_arrival(const struct signal *signal, uint64_t position)
{
	uint64_t key = scramble(position / SHUFFLE), number = position;

	if (signal->disturbed && position >= SHUFFLE)
		number = position - position % SHUFFLE +
			 (position * (key | 1) + (key >> 8)) % SHUFFLE;
	return number - signal_lost(signal, number);
}

/* The packet whose place is the `index`th in a frame that starts at packet `first`. */
GPUDX_INLINE uint64_t signal_at(const struct signal *signal, uint64_t first, uint32_t steps,
				uint32_t index)
{
	uint32_t row = steps * signal->parts;

	return first + (uint64_t)(index % row) * signal->channels + index / row;
}

GPUDX_INLINE uint32_t vdif_word(const struct signal *signal, uint64_t number, uint32_t index)
{
	uint64_t step = number / signal->channels;

	switch (index) {
	case 0:
		return (uint32_t)(VDIF_START + step / VDIF_RATE);
	case 1:
		return 50U << 24 | (uint32_t)(step % VDIF_RATE);
	case 2:
		return 1U << 29 | signal_size(signal) / 8;
	case 3:
		return (signal->bits - 1) << 26 | (uint32_t)(number % signal->channels) << 16;
	default:
		return 0;
	}
}

/* A DIFI data packet, with UTC seconds and picoseconds. */
GPUDX_INLINE uint32_t vita49_word(const struct signal *signal, uint64_t number, uint32_t index)
{
	uint64_t sample = number / signal->channels * (signal->payload * 4 / signal->bits);
	uint64_t picoseconds = sample % VITA49_RATE * (PICOSECONDS / VITA49_RATE);
	uint32_t count = number / signal->channels % 16;

	switch (index) {
	case 0:
		return 0x18600000 | count << 16 | signal_size(signal) / 4;
	case 1:
		return (uint32_t)(number % signal->channels);
	case 2:
		return 0x6a621e;
	case 4:
		return (uint32_t)(1735689600 + sample / VITA49_RATE);
	case 5:
		return (uint32_t)(picoseconds >> 32);
	case 6:
		return (uint32_t)picoseconds;
	default:
		return 0;
	}
}

GPUDX_INLINE uint64_t spead_immediate(uint64_t id, uint64_t value)
{
	return (0x8000 | id) << 48 | value;
}

/* As MeerKAT's F-engines send it: every packet has all eleven items. */
GPUDX_INLINE uint64_t spead_item(const struct signal *signal, uint64_t number, uint32_t index)
{
	uint64_t step = number / signal_step_packets(signal), channel = number % signal->channels;

	switch (index) {
	case 0:
		return UINT64_C(0x530402060000000b);
	case 1:
		return spead_immediate(1, 1 + step * signal->channels + channel);
	case 2:
		return spead_immediate(2, (uint64_t)signal->parts * signal->payload);
	case 3:
		return spead_immediate(3,
				       number / signal->channels % signal->parts * signal->payload);
	case 4:
		return spead_immediate(4, signal->payload);
	case 5:
		return spead_immediate(0x1600, step * SPEAD_TICKS);
	case 6:
		return spead_immediate(0x4101, channel);
	case 7:
		return spead_immediate(0x4103, 0);
	case 8:
		return UINT64_C(0x4300) << 48;
	default:
		return spead_immediate(0, 0);
	}
}

GPUDX_INLINE uint32_t payload_word(uint64_t number, uint32_t index)
{
	return scramble(number << 16 | index);
}

/* The `index`th 32 bits of a packet, as a little-endian processor stores them. */
GPUDX_INLINE uint32_t signal_word(const struct signal *signal, uint64_t number, uint32_t index)
{
	if (index >= signal_header(signal) / 4)
		return payload_word(number, index - signal_header(signal) / 4);
	if (signal->wire == WIRE_VDIF)
		return vdif_word(signal, number, index);
	if (signal->wire == WIRE_VITA49)
		return swap32(vita49_word(signal, number, index));
	return swap32((uint32_t)(spead_item(signal, number, index / 2) >> (index % 2 ? 0 : 32)));
}

/* What a packet's `index`th element must be, once converted. */
GPUDX_INLINE float signal_value(const struct signal *signal, uint64_t number, uint32_t index)
{
	uint32_t bits = signal->convert == GPUDX_SAMPLE_RAW ? 8 : signal->bits, at = index * bits;
	uint32_t word = payload_word(number, at / 32), code = word >> at % 32 & ((1U << bits) - 1);

	if (signal->convert == GPUDX_SAMPLE_RAW)
		return (int8_t)code;
	if (signal->wire == WIRE_VITA49) {
		uint64_t both =
			(uint64_t)swap32(word) << 32 | swap32(payload_word(number, at / 32 + 1));

		return (float)((int64_t)(both << at % 32) >> (64 - bits));
	}
	if (signal->wire == WIRE_SPEAD)
		return (int8_t)code;
	if (signal->convert == GPUDX_SAMPLE_I8)
		return (float)code - (float)(1U << (bits - 1));
	if (bits == 2)
		return (code & 2 ? 1.0F : -1.0F) * (code == 0 || code == 3 ? 3.316505F : 1.0F);
	return ((float)code - 127.5F) / 35.5F;
}

/* Exact for zero and normal numbers. */
GPUDX_INLINE float half_value(uint32_t half)
{
	uint32_t bits =
		(half & 0x8000) << 16 | (half & 0x7fff ? ((half & 0x7fff) + 0x1c000) << 13 : 0);
	float value;

	memcpy(&value, &bits, sizeof(value));
	return value;
}

/* Whether the `index`th element at `place` is that of packet `number`, to within f16's rounding. */
GPUDX_INLINE bool signal_holds(const struct signal *signal, uint64_t number, const void *place,
			       uint32_t index)
{
	float value = signal_lost(signal, number) ? 0 : signal_value(signal, number, index);

	if (signal->convert == GPUDX_SAMPLE_F16)
		return fabsf(half_value(((const uint16_t *)place)[index]) - value) <=
		       fabsf(value) / 1024;
	if (signal->convert == GPUDX_SAMPLE_F32)
		return ((const float *)place)[index] == value;
	return (float)((const int8_t *)place)[index] == value;
}
