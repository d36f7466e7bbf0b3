/* Converting payloads on the CPU. */
#pragma once

#include "dataplane/frames/sample.h"

struct converter;

/* Returns NULL if memory is short. Free it with free(). Floats round to nearest, ties to even. */
struct converter *converter_new(struct coding coding, enum gpudx_sample type);

/* `size` bytes hold whole samples, at any alignment. Touches nothing outside either range. */
void convert(const struct converter *converter, void *to, const uint8_t *from, uint32_t size);

/* Keeps to the code that every processor runs, so that tests reach it on any. */
void converter_keep_portable(struct converter *converter);
