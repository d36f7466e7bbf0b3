/* Frames, which go by channel and then time, joined into one array that goes by time. */
#ifndef GPUDX_ARRAY_H
#define GPUDX_ARRAY_H

#include "sink.h"

struct array {
	struct sink *sink;
	bool keep_one_channel; /* as an axis of length 1 */
	uint8_t *rows;         /* to transpose into; the caller frees it */
};

int array_append(struct array *array, const struct gpudx_frame *frame);

#endif
