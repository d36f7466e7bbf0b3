#ifndef MATMUL_COMMANDS_H
#define MATMUL_COMMANDS_H

#include <gpudx/gpudx.h>

#include "client.h"

struct serve_options {
	const char *url;
	enum gpudx_memory memory;
	bool chunked, busy_poll, json;
	uint16_t reply_port;
	unsigned blocks;     /* or 0 */
	uint64_t heap_bytes; /* or 0 */
	uint64_t expiry_ns, pace_ns;
};

struct call_options {
	const char *url, *a, *b, *out;
	bool json;
	struct matmul_options client;
};

/* Both return a negative errno value on failure, with the cause in matmul_last_error(). */
int serve(const struct serve_options *options);
int call(const struct call_options *options);

#endif
