#include "array.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "download.h"

/* Transposing goes by blocks that stay in the cache until they are written. */
#define BLOCK_BYTES ((size_t)256 << 10)

static struct layout layout_of(const struct gpudx_frame *frame, bool keep_one_channel)
{
	struct layout layout = { .axes = 1, .row_bytes = strtoul(frame->dtype + 2, NULL, 10) };

	snprintf(layout.dtype, sizeof(layout.dtype), "%s", frame->dtype);
	if (frame->shape[0] > 1 || keep_one_channel)
		layout.shape[layout.axes++] = frame->shape[0];
	for (unsigned i = 2; i < frame->axes; i++)
		layout.shape[layout.axes++] = frame->shape[i];
	for (unsigned i = 1; i < layout.axes; i++)
		layout.row_bytes *= (size_t)layout.shape[i];
	return layout;
}

static inline void scatter(uint8_t *to, size_t stride, const uint8_t *from, size_t item,
			   size_t count)
{
	for (size_t i = 0; i < count; i++)
		memcpy(to + i * stride, from + i * item, item);
}

/* With a constant size, each copy is one move. */
static void spread(uint8_t *to, size_t stride, const uint8_t *from, size_t item, size_t count)
{
	switch (item) {
	case 1:
		scatter(to, stride, from, 1, count);
		break;
	case 2:
		scatter(to, stride, from, 2, count);
		break;
	case 4:
		scatter(to, stride, from, 4, count);
		break;
	case 8:
		scatter(to, stride, from, 8, count);
		break;
	default:
		scatter(to, stride, from, item, count);
	}
}

static int write_rows(struct array *array, const struct gpudx_frame *frame, const uint8_t *data,
		      size_t begin, size_t end)
{
	size_t row_bytes = array->sink->layout.row_bytes, channels = (size_t)frame->shape[0];
	size_t item = row_bytes / channels, block = (BLOCK_BYTES + row_bytes - 1) / row_bytes;

	if (channels == 1)
		return sink_write(array->sink, data + begin * item, (end - begin) * item);

	if (!array->rows && !(array->rows = malloc(block * row_bytes)))
		return complain("out of memory");
	for (size_t row = begin; row < end; row += block) {
		size_t count = MIN(block, end - row);

		for (size_t c = 0; c < channels; c++)
			spread(array->rows + c * item, row_bytes,
			       data + (c * (size_t)frame->shape[1] + row) * item, item, count);
		if (sink_write(array->sink, array->rows, count * row_bytes) < 0)
			return -1;
	}
	return 0;
}

int array_append(struct array *array, const struct gpudx_frame *frame)
{
	struct layout layout = layout_of(frame, array->keep_one_channel);
	struct sink *sink = array->sink;
	const uint8_t *data;
	size_t rows_a_step;

	if (frame->bytes == 0)
		return 0;
	if (!sink->started)
		sink->layout = layout;
	else if (layout.row_bytes != sink->layout.row_bytes)
		return complain("the frames changed their shape, so %s ends here", sink->path);

	data = download(frame);
	if (!data)
		return -1;
	if (frame->part_sizes)
		return sink_write(sink, data, frame->bytes);

	rows_a_step = (size_t)frame->shape[1] / frame->steps;
	if (frame->lost_steps && sink_write_zeros(sink, frame->lost_steps * rows_a_step) < 0)
		return -1;
	return write_rows(array, frame, data, frame->begin * rows_a_step, frame->end * rows_a_step);
}
