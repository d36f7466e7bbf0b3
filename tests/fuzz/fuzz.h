/* What the libFuzzer targets share: an input that is read as a list of choices, and checks. */
#pragma once

#include <stdio.h>
#include <string.h>

#include "common/util.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define REQUIRE(condition) ((condition) ? (void)0 : broken(__FILE__, __LINE__, #condition))

static inline _Noreturn void broken(const char *file, int line, const char *condition)
{
	printf("%s:%d: broken invariant: %s\n", file, line, condition);
	fflush(stdout);
	abort();
}

struct input {
	const uint8_t *at;
	size_t left;
};

/* Past its end, an input is all zeros. */
static inline void take_bytes(struct input *in, void *to, size_t size)
{
	size_t there = MIN(size, in->left);

	memset(to, 0, size);
	if (there)
		memcpy(to, in->at, there);
	in->at += there;
	in->left -= there;
}

static inline uint64_t take(struct input *in, size_t bytes)
{
	uint64_t value = 0;

	take_bytes(in, &value, bytes);
	return value;
}

/* A number under `limit`, from as few bytes as can hold it. */
static inline uint32_t below(struct input *in, uint64_t limit)
{
	return (uint32_t)(take(in, limit <= 1 << 8 ? 1 : limit <= 1 << 16 ? 2 : 4) % limit);
}

static inline void *allocate(size_t size)
{
	void *memory = calloc(1, MAX(size, 1));

	REQUIRE(memory);
	return memory;
}

/* Text for a person: not empty, and with nothing that a terminal would act on. */
static inline void require_sentence(const char *text)
{
	REQUIRE(*text);
	for (const uint8_t *c = (const uint8_t *)text; *c; c++)
		REQUIRE(*c >= ' ' && *c != 0x7f && !(c[0] == 0xc2 && c[1] < 0xa0));
}
