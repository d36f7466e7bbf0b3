/* Samples decoded a bit at a time, sharing no code with the library: what tests expect of it. */
#pragma once

#include "dataplane/frames/sample.h"

/* Returns the bytes written. */
size_t decode(struct coding coding, enum gpudx_sample type, uint8_t *to, const uint8_t *from,
	      size_t size);
