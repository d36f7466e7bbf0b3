/* VDIF, the VLBI Data Interchange Format. A cell is one thread's frame. */
#pragma once

#include "dataplane/frames/wire.h"

#define VDIF_INVALID (1U << 31)
#define VDIF_LEGACY (1U << 30)
#define VDIF_SECONDS 0x3fffffffU
#define VDIF_FRAME 0xffffffU
/* Of words 2 and 3: the frame's length, the channels, the station, and the samples' type. */
#define VDIF_LAYOUT UINT64_C(0xfc00ffff1fffffff)
/* A bit for each epoch that a leap second came just before. */
#define VDIF_LEAPS (1ULL << 12 | 1ULL << 18 | 1ULL << 25 | 1ULL << 31 | 1ULL << 34)

struct vdif_parser {
	uint64_t layout;
	uint64_t base; /* the counter at the start of `second` */
	uint32_t second;
	uint32_t rate;   /* frames a second, or 0 */
	uint32_t legacy; /* VDIF_LEGACY or 0 */
	uint32_t frame_bytes;
	uint32_t epoch, epoch_start; /* the usual one, worked out once */
	bool firm;                   /* the user gave the rate */
	bool open;                   /* `second` may hold any number of frames */
};

/* Seconds that have elapsed from 2000 to an epoch, which is a half-year. */
GPUDX_INLINE uint32_t vdif_epoch_start(uint32_t epoch)
{
	uint32_t year = epoch / 2, days = 365 * year + (year + 3) / 4, leaps = 0;

	if (epoch % 2)
		days += year % 4 ? 181 : 182;
	for (uint64_t past = low_bits(VDIF_LEAPS, epoch + 1); past; past &= past - 1)
		leaps++;
	return days * 86400 + leaps;
}

GPUDX_INLINE enum verdict vdif_parse(const struct vdif_parser *v, struct wire w, struct sighting *s)
{
	if (w.size != v->frame_bytes)
		return VERDICT_MALFORMED;

	uint64_t when = load_le64(w.data), what = load_le64(w.data + 8);
	uint32_t frame = (uint32_t)(when >> 32) & VDIF_FRAME, epoch = (uint32_t)(when >> 56) & 63;

	if (when & VDIF_INVALID)
		return VERDICT_BLANK;
	if ((what & VDIF_LAYOUT) != v->layout || (when & VDIF_LEGACY) != v->legacy)
		return VERDICT_MALFORMED;

	uint32_t start = epoch == v->epoch ? v->epoch_start : vdif_epoch_start(epoch);
	int64_t seconds = (int64_t)(start + (when & VDIF_SECONDS)) - v->second;

	if (v->open && seconds > 0)
		return VERDICT_RELEARN;
	if (frame >= v->rate && !(v->open && seconds == 0))
		return v->firm ? VERDICT_MALFORMED : VERDICT_RELEARN;
	s->counter = v->base + (uint64_t)(seconds * v->rate) + frame;
	s->time = when;
	s->channel = (uint32_t)(what >> 48) & 0x3ff;
	s->start = v->legacy ? 16 : 32;
	s->size = w.size - s->start;
	return VERDICT_DATA;
}
