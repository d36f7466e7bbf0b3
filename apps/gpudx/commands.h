/* Here and in the parts below, a call that fails has said why, and returns -1. */
#ifndef GPUDX_COMMANDS_H
#define GPUDX_COMMANDS_H

#include <stdbool.h>

#include <gpudx/frames.h>

#include "apps/common/usage.h"

#define MAX_INPUTS 64

#define complain(...) (say(__VA_ARGS__), -1)

enum pace {
	PACE_AS_CAPTURED,
	PACE_BITS,
	PACE_PACKETS,
	PACE_MAX,
};

struct options {
	char **inputs; /* URLs and paths */
	unsigned count;
	const char *flow;
	uint32_t raw; /* if not 0, files are bare bytes, for packets of this size */
	struct gpudx_stream_options stream; /* `format` may be NULL */
	uint64_t packets;                   /* 0: all */
	bool json;

	/* recv */
	const char *out;
	bool convert_given;
	uint64_t idle_ns; /* 0: for ever */
	uint64_t ring_bytes;

	/* send */
	const char *to;
	enum pace pace;
	double rate; /* bits or packets a second */

	/* selftest, with `idle_ns`, `ring_bytes` and `stream.memory` */
	uint64_t duration_ns;
};

int command_recv(const struct options *options);
int command_send(const struct options *options);
int command_selftest(const struct options *options);

#endif
