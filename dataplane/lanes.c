#include "dataplane/lanes.h"

/* A full lane wastes up to two pages, so short ones are not worth the larger batch. */
#define MIN_LANE_PAGES 8
#define ALIGNMENT 64

void lanes_init(struct lanes *lanes, uint64_t data_bytes, uint64_t *busy_until)
{
	uint32_t pages = (uint32_t)lanes_pages(data_bytes);
	uint32_t count = MAX(1, MIN(pages / MIN_LANE_PAGES, LANES_MAX));

	*lanes = (struct lanes){ .count = count,
				 .lane_bytes = pages / count * LANE_PAGE,
				 .busy_until = busy_until };
	for (uint32_t i = 0; i < count; i++)
		lanes->cursor[i] = i * lanes->lane_bytes;
}

unsigned lanes_offer(const struct lanes *lanes, uint64_t head, unsigned max, uint32_t *offsets)
{
	unsigned offered = 0;

	for (uint32_t lane = 0; lane < lanes->count && offered < max; lane++)
		if (lanes->empty_at[lane] <= head)
			offsets[offered++] = lane * lanes->lane_bytes;

	for (uint32_t i = 0, lane = lanes->turn; i < lanes->count && offered < max; i++) {
		uint32_t cursor = lanes->cursor[lane];

		/* If the buffer starts in an earlier page, that one was free when entered. */
		if (lanes->empty_at[lane] > head &&
		    lanes->busy_until[(cursor + LANE_PAGE - 1) / LANE_PAGE] <= head)
			offsets[offered++] = cursor;
		if (++lane == lanes->count)
			lane = 0;
	}
	return offered;
}

void lanes_use(struct lanes *lanes, uint32_t offset, uint32_t size, uint64_t tail)
{
	uint32_t lane = offset / lanes->lane_bytes, start = lane * lanes->lane_bytes;
	uint32_t end = (uint32_t)round_up(offset + MAX(size, 1), ALIGNMENT);

	lanes->busy_until[offset / LANE_PAGE] = tail;
	lanes->busy_until[(end - 1) / LANE_PAGE] = tail;
	lanes->empty_at[lane] = tail;
	lanes->cursor[lane] = end + LANE_PAGE <= start + lanes->lane_bytes ? end : start;
	lanes->turn = lane + 1 < lanes->count ? lane + 1 : 0;
}
