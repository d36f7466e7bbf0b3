/* cmocka, and assertions for this project. Only the main thread may assert. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include <gpudx/detail/sync.h>
#include <gpudx/gpudx.h>

#include "common/util.h"

/* Both cmocka and common/error.h define fail(). Tests use failf(). */
#undef fail
#include <cmocka.h>
#undef fail

/* How long anything may take that ought to happen at once, even on a loaded machine. */
#define PATIENCE (20 * GPUDX_SECOND)

#define failf(...)                                                                                 \
	do {                                                                                       \
		print_error(__VA_ARGS__);                                                          \
		print_error("\n");                                                                 \
		_fail(__FILE__, __LINE__);                                                         \
		abort();                                                                           \
	} while (0)

/* For a libgpudx call. */
#define assert_ok(call)                                                                            \
	do {                                                                                       \
		int result_ = (call);                                                              \
		if (result_ < 0)                                                                   \
			failf("%s gave %d: %s", #call, result_, gpudx_last_error());               \
	} while (0)

#define assert_errno_ok(call)                                                                      \
	do {                                                                                       \
		if ((call) < 0)                                                                    \
			failf("%s: %m", #call);                                                    \
	} while (0)

#define assert_contains(text, words)                                                               \
	do {                                                                                       \
		if (!strstr(text, words))                                                          \
			failf("\"%s\" does not say \"%s\"", text, words);                          \
	} while (0)

/* The libgpudx call fails with -code, and gpudx_last_error() contains `words`. */
#define assert_fails(call, code, words)                                                            \
	do {                                                                                       \
		int result_ = (call);                                                              \
		if (result_ != -(code))                                                            \
			failf("%s gave %d, not %d: %s", #call, result_, -(code),                   \
			      gpudx_last_error());                                                 \
		assert_contains(gpudx_last_error(), words);                                        \
	} while (0)

#define await(condition)                                                                           \
	for (uint64_t deadline_ = gpudx_now() + PATIENCE; !(condition); usleep(200))               \
		if (gpudx_now() > deadline_)                                                       \
	failf("gave up waiting for %s", #condition)

#define TEST(name) static void name(void **state __attribute__((unused)))
