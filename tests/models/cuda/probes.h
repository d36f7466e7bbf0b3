#pragma once

#include <stdint.h>

struct probe_args {
	uint64_t to, from;
	uint32_t count;
};
