/* A failure on its way to a person: an errno value, and a sentence that names the cause. */
#pragma once

#include "common/util.h"

struct error {
	int code; /* positive */
	char message[384];
};

/* Stores `code` and the message, made printable. */
void error_set(struct error *error, int code, const char *format, ...) PRINTF_LIKE(3, 4);

/* The same for errno, with ": " and its description after the message. */
void error_set_errno(struct error *error, const char *format, ...) PRINTF_LIKE(2, 3);

/* Tells the compiler and the analyser that a failure is never mistaken for a success. */
static inline int error_result(const struct error *error)
{
	if (error->code <= 0)
		__builtin_unreachable();
	return -error->code;
}

/* For `return fail(error, EINVAL, "...")`. Both give the negative code. */
#define fail(error, ...) (error_set(error, __VA_ARGS__), error_result(error))
#define fail_errno(error, ...) (error_set_errno(error, __VA_ARGS__), error_result(error))
