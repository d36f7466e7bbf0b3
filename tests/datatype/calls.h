/* The arguments of a kernel that packs and unpacks as a user's would. */
#pragma once

#include <gpudx/detail/walk.h>

enum scope {
	BY_THREAD,
	BY_WARP,
	BY_BLOCK,
};

/* The i-th scope of the grid moves the i-th piece. */
struct calls_args {
	struct gpudx_layout layout;
	char *packed;
	uint64_t piece;
	enum scope scope;
	bool unpacks;
};
