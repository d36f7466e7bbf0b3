/* What became of the packets offered to a queue. One thread writes each; any may read. */
#pragma once

#include "common/util.h"

enum direction {
	RX,
	TX,
};

/* Restart records hold these numbers: add to the end. */
enum drop_cause {
	DROP_RING_FULL,
	DROP_KERNEL,
	DROP_TOO_LARGE,
	DROP_UNREACHABLE,
	DROP_REFUSED,
	DROP_CLOSED,
	DROP_RUNT,
	DROP_BAD_LENGTH,
	DROP_BAD_CHECKSUM,
	DROP_IP_OPTIONS,
	DROP_FRAGMENT,
	DROP_STRAY, /* not UDP, or not for this queue */
	DROP_LINK_DOWN,
	DROP_TOO_FAR,  /* its time is beyond GPUDX_SEND_HORIZON */
	DROP_OVERRUN,  /* a looping board wrote over it */
	DROP_UNDERRUN, /* a looping board sent a buffer that no packet had filled in time */
	DROP_CAUSES,
	DROP_NONE = DROP_CAUSES,
};

struct counters {
	uint64_t packets;
	uint64_t bytes;
	uint64_t drops[22]; /* by cause, with room for later ones: restart records hold them all */
};

static inline uint64_t counter_read(const uint64_t *counter)
{
	return __atomic_load_n(counter, __ATOMIC_RELAXED);
}

static inline void counter_add(uint64_t *counter, uint64_t n)
{
	__atomic_store_n(counter, counter_read(counter) + n, __ATOMIC_RELAXED);
}

static inline void counters_add(struct counters *sum, const struct counters *part)
{
	sum->packets += counter_read(&part->packets);
	sum->bytes += counter_read(&part->bytes);
	for (size_t i = 0; i < ARRAY_SIZE(sum->drops); i++)
		sum->drops[i] += counter_read(&part->drops[i]);
}

static inline const char *direction_name(enum direction direction)
{
	return direction == RX ? "rx" : "tx";
}

/* The cause's public name, or NULL if it cannot occur in that direction. */
static inline const char *drop_name(enum direction direction, enum drop_cause cause)
{
	static const char *const names[DROP_CAUSES][2] = {
		[DROP_RING_FULL][RX] = "ring_full",
		[DROP_KERNEL][RX] = "kernel",
		[DROP_TOO_LARGE] = { "too_large", "too_large" },
		[DROP_UNREACHABLE][TX] = "unreachable",
		[DROP_REFUSED][TX] = "refused",
		[DROP_CLOSED] = { "closed", "closed" },
		[DROP_RUNT][RX] = "runt",
		[DROP_BAD_LENGTH] = { "bad_length", "bad_length" },
		[DROP_BAD_CHECKSUM][RX] = "bad_checksum",
		[DROP_IP_OPTIONS][RX] = "ip_options",
		[DROP_FRAGMENT][RX] = "fragments",
		[DROP_STRAY][RX] = "stray",
		[DROP_LINK_DOWN][TX] = "link_down",
		[DROP_TOO_FAR][TX] = "too_far",
		[DROP_OVERRUN][RX] = "overrun",
		[DROP_UNDERRUN][TX] = "underrun",
	};

	return names[cause][direction];
}
