#include "tests/frames/wire.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "tests/harness/pattern.h"

#define FOREIGN_ID 999
#define NS UINT64_C(1000000000)
#define PS (1000 * NS)
#define YEAR_2020 1577836800

static uint32_t draws;

void chance_seed(uint32_t seed)
{
	draws = scramble(seed);
}

uint32_t chance(uint32_t limit)
{
	return (uint32_t)((uint64_t)scramble(draws++) * limit >> 32);
}

uint8_t *put_big(uint8_t *to, size_t bytes, uint64_t value)
{
	for (size_t i = 0; i < bytes; i++)
		to[i] = (uint8_t)(value >> 8 * (bytes - 1 - i));
	return to + bytes;
}

static uint8_t *put_little(uint8_t *to, size_t bytes, uint64_t value)
{
	for (size_t i = 0; i < bytes; i++)
		to[i] = (uint8_t)(value >> 8 * i);
	return to + bytes;
}

uint32_t piece_offset(const struct wire *w, uint32_t piece)
{
	return piece ? MIN(piece * w->piece_bytes - w->lead_bytes, w->cell_bytes) : 0;
}

uint32_t piece_size(const struct wire *w, uint32_t piece)
{
	return piece_offset(w, piece + 1) - piece_offset(w, piece);
}

size_t wire_write(const struct wire *w, const struct sent *p, uint8_t to[WIRE_MAX_PACKET])
{
	size_t header = w->header(w, p, to), size = piece_size(w, p->piece);

	pattern_fill(to + header, p->seed, size);
	if (p->sort != JUNK)
		return header + size;
	if (p->seed % 2 || !w->spoils)
		return 1 + p->seed / 2 % 2;
	to[w->spoiled_byte] ^= w->spoils;
	return header + size;
}

static uint32_t id_of(const struct wire *w, const struct sent *p)
{
	return p->sort == FOREIGN ? FOREIGN_ID : w->channel_ids[p->channel];
}

PRINTF_LIKE(2, 3) static void say(struct wire *w, const char *format, ...)
{
	size_t used = strlen(w->format);
	va_list args;

	va_start(args, format);
	vsnprintf(w->format + used, sizeof(w->format) - used, format, args);
	va_end(args);
}

static void choose_channels(struct wire *w)
{
	bool even = chance(2);

	w->has_foreign = true;
	w->channels = ONE_OF(1, 2, 3, 8);
	for (uint32_t i = 0, id = chance(3); i < w->channels; i++, id += even ? 2 : 1 + chance(9)) {
		w->channel_ids[i] = id;
		say(w, "%s%u", i ? ":" : ",channels=", id);
	}
}

static void choose_coding(struct wire *w)
{
	static const char *const names[] = { "signed", "offset", "unsigned", "levels" };
	uint32_t kind = chance(4);

	w->coding = (struct coding){ .bits = ONE_OF(1, 2, 4, 8, 8, 10, 12, 16, 16, 24),
				     .offset = kind % 2,
				     .big_endian = chance(2),
				     .levels = kind == 3,
				     .is_unsigned = kind == 2 };
	say(w, ",bits=%u,coding=%s,order=%s", w->coding.bits, names[kind],
	    w->coding.big_endian ? "big" : "little");
}

/* A multiple of `unit` bytes that holds whole samples. */
static uint32_t choose_size(const struct wire *w, uint32_t unit)
{
	uint32_t bits = w->coding.bits, step = unit;

	while (step * 8 % bits)
		step += unit;
	return (uint32_t)round_up(ONE_OF(1 + chance(96), 1 + chance(96), 64, 256, 1 + chance(1200)),
				  step);
}

static void one_piece(struct wire *w, uint32_t bytes)
{
	w->pieces = 1;
	w->cell_bytes = w->piece_bytes = w->part_bytes = bytes;
}

enum {
	VDIF_LEGACY = 1,
	VDIF_COMPLEX = 2
};

static size_t vdif_header(const struct wire *w, const struct sent *p, uint8_t *to)
{
	uint32_t legacy = w->variant & VDIF_LEGACY, size = legacy ? 16 : 32;
	uint32_t invalid = p->sort == CHATTER, is_complex = w->variant / VDIF_COMPLEX;

	memset(to, 0, size);
	/* A filler with a made-up time, which says nothing of where the stream has got to. */
	put_little(to, 4, legacy << 30 | (invalid ? 0xbfffffff : (uint32_t)(p->step / w->rate)));
	put_little(to + 4, 4, 2 * (2020 - 2000) << 24 | (uint32_t)(p->step % w->rate));
	put_little(to + 8, 4, (size + w->cell_bytes) / 8);
	put_little(to + 12, 4, is_complex << 31 | (w->coding.bits - 1U) << 26 | id_of(w, p) << 16);
	return size;
}

static uint64_t vdif_stamp(const struct wire *w, int64_t step)
{
	return (YEAR_2020 + step / w->rate) * NS + step % w->rate * NS / w->rate;
}

void wire_vdif(struct wire *w)
{
	*w = (struct wire){ .header = vdif_header,
			    .stamp = vdif_stamp,
			    .stamps_ns = true,
			    .counter_bits = 40,
			    .has_chatter = true,
			    .spoiled_byte = 8,
			    .spoils = 1 };
	w->variant = chance(4);
	w->rate = ONE_OF(125, 1600, 25600);
	w->wrap = 100000L * w->rate;
	w->coding =
		(struct coding){ .bits = ONE_OF(1, 2, 4, 8, 16), .offset = true, .levels = true };
	say(w, "vdif,rate=%u", w->rate);
	choose_channels(w);
	one_piece(w, choose_size(w, 8));
}

/* DIFI's header. `rate` is a step in picoseconds, and `variant` how far a timestamp is off. */
static size_t vita49_header(const struct wire *w, const struct sent *p, uint8_t *to)
{
	uint64_t time = (uint64_t)p->step * w->rate + scramble(p->seed) % (w->variant + 1);
	uint32_t type = p->sort == CHATTER ? 5 : 1;

	to = put_big(to, 4,
		     type << 28 | 0x08600000 | p->step % 16 << 16 | (28 + w->cell_bytes) / 4);
	to = put_big(put_big(to, 4, id_of(w, p)), 8, 0x6a621e00000000);
	put_big(put_big(to, 4, YEAR_2020 + time / PS), 8, time % PS);
	return 28;
}

static uint64_t vita49_stamp(const struct wire *w, int64_t step)
{
	return YEAR_2020 * NS + (uint64_t)step * w->rate / 1000;
}

void wire_vita49(struct wire *w)
{
	*w = (struct wire){ .header = vita49_header,
			    .stamps_ns = true,
			    .counter_bits = 32,
			    .has_chatter = true,
			    .spoiled_byte = 2,
			    .spoils = 0x40 };
	w->rate = ONE_OF(1000000, 7200000, 333333000);
	w->variant = ONE_OF(0, 1000, w->rate / 8);
	w->stamp = w->variant ? NULL : vita49_stamp;
	w->wrap = (int64_t)(1000 * PS / w->rate);
	say(w, "vita49,period=%u", w->rate);
	choose_channels(w);
	choose_coding(w);
	one_piece(w, 2 * choose_size(w, 2));
}

/* `variant` is the width of an address. With channels, it has MeerKAT's items. */
static size_t spead_header(const struct wire *w, const struct sent *p, uint8_t *to)
{
	uint64_t mask = (UINT64_C(1) << w->variant) - 1, step = (uint64_t)p->step;
	const struct {
		bool there;
		uint64_t id, value;
	} items[] = {
		{ true, 1, w->has_foreign ? step * 1024 + id_of(w, p) : step },
		{ true, 2, w->cell_bytes },
		{ true, 3, piece_offset(w, p->piece) },
		{ true, 4, piece_size(w, p->piece) },
		{ p->sort == CHATTER, 6, 0 },
		{ w->has_foreign, 0x1600, step * w->rate },
		{ w->has_foreign, 0x4101, id_of(w, p) },
		{ p->piece == 0 || !w->lead_bytes, 0x4300, 0 },
	};
	uint8_t *end = to + 8;

	for (size_t i = 0; i < ARRAY_SIZE(items); i++) {
		uint64_t immediate = items[i].id != 0x4300;

		if (items[i].there)
			end = put_big(end, 8,
				      immediate << 63 | items[i].id << w->variant |
					      (items[i].value & mask));
	}
	put_big(to, 4, w->variant == 48 ? 0x53040206 : 0x53040305);
	put_big(to + 4, 4, (uint64_t)(end - to) / 8 - 1);
	return (size_t)(end - to);
}

static uint64_t counter_stamp(const struct wire *w, int64_t step)
{
	return (uint64_t)step * w->rate & UINT64_MAX >> (64 - w->variant);
}

void wire_spead(struct wire *w)
{
	*w = (struct wire){ .header = spead_header,
			    .stamp = counter_stamp,
			    .counter_bits = 32,
			    .has_chatter = true,
			    .spoils = 1,
			    .channels = 1,
			    .rate = 1 };
	w->variant = ONE_OF(40, 48);
	say(w, "spead");
	if (chance(2)) {
		choose_channels(w);
		w->rate = 256;
	}
	say(w, ",period=%u", w->rate);
	w->wrap = (INT64_C(1) << w->variant) / w->rate;
	choose_coding(w);
	/* The first packet has one pointer more, and is no longer than the others. */
	w->lead_bytes = 8 % w->coding.bits && w->coding.bits != 16 ? 0 : ONE_OF(0, 8);
	w->piece_bytes = choose_size(w, 8) + w->lead_bytes;
	w->pieces = w->lead_bytes ? 3 + chance(3) : ONE_OF(1, 2, 5);
	w->cell_bytes = w->pieces * w->piece_bytes - w->lead_bytes;
	if (w->lead_bytes && chance(2))
		w->cell_bytes -= 8 * chance(w->piece_bytes / 8);
	w->part_bytes = w->cell_bytes;
}

uint8_t *put_rtp(uint8_t *to, uint32_t marker_and_type, uint64_t sequence, uint64_t timestamp,
		 uint32_t sender)
{
	to = put_big(put_big(to, 2, 0x8000 | marker_and_type), 2, sequence);
	return put_big(put_big(to, 4, timestamp), 4, sender);
}

static uint64_t rtp_stamp(const struct wire *w, int64_t step)
{
	return (uint32_t)(step * w->rate);
}

/* `variant` contributing sources follow the fixed header. */
static size_t rtp_header(const struct wire *w, const struct sent *p, uint8_t *to)
{
	memset(put_rtp(to, p->sort == CHATTER ? 200 : 97, (uint64_t)p->step, rtp_stamp(w, p->step),
		       p->sender),
	       0x11, 4UL * w->variant);
	to[0] |= w->variant;
	return 12 + 4 * w->variant;
}

void wire_rtp(struct wire *w)
{
	*w = (struct wire){ .header = rtp_header,
			    .stamp = rtp_stamp,
			    .counter_bits = 16,
			    .wrap = 1 << 26,
			    .rate = 64,
			    .channels = 1,
			    .has_sender = true,
			    .has_chatter = true,
			    .spoils = 0x40 };
	w->variant = ONE_OF(0, 0, 3);
	say(w, "rtp,by=packet");
	choose_coding(w);
	one_piece(w, choose_size(w, 1));
}

/* 59.94 Hz is 1501.5 ticks. `variant` is the bytes of two pixels, and a part is a row. */
static size_t st2110_header(const struct wire *w, const struct sent *p, uint8_t *to)
{
	uint64_t serial = (uint64_t)p->step * w->pieces + p->piece;
	uint32_t at = piece_offset(w, p->piece), end = piece_offset(w, p->piece + 1);
	uint32_t type = p->sort == CHATTER ? 200 : (end == w->cell_bytes) << 7 | 96;
	uint8_t *next = put_rtp(to, type, serial, (uint64_t)p->step * w->rate / 2, p->sender);

	next = put_big(next, 2, serial >> 16);
	for (uint32_t size; at < end; at += size) {
		size = MIN(end - at, w->part_bytes - at % w->part_bytes);
		next = put_big(put_big(next, 2, size), 2, at / w->part_bytes);
		next = put_big(next, 2,
			       (at + size < end) << 15 | at % w->part_bytes / w->variant * 2);
	}
	return (size_t)(next - to);
}

void wire_st2110(struct wire *w)
{
	uint32_t rows = 2 + chance(5), groups = ONE_OF(8, 12, 40);

	*w = (struct wire){ .header = st2110_header,
			    .counter_bits = 21,
			    .channels = 1,
			    .has_sender = true,
			    .has_chatter = true,
			    .spoils = 0x40 };
	w->coding = (struct coding){ .bits = ONE_OF(8, 10, 12, 16),
				     .big_endian = true,
				     .is_unsigned = true };
	w->variant = w->coding.bits / 2;
	w->rate = chance(2) ? 3003 : 3600;
	w->wrap = (INT64_C(1) << 33) / w->rate;
	w->part_bytes = groups * w->variant;
	w->cell_bytes = rows * w->part_bytes;
	w->piece_bytes =
		ONE_OF(groups, groups / 2, groups / 2, groups - 1, groups + 3) * w->variant;
	w->pieces = (w->cell_bytes + w->piece_bytes - 1) / w->piece_bytes;
	say(w, "rtp,width=%u,height=%u,depth=%u,pgroup=%u,period=%u", 2 * groups, rows,
	    w->coding.bits, w->variant, w->rate / 2);
}

/* A type, a channel, a counter of `variant` bits, and `padding`. */
static size_t declared_header(const struct wire *w, const struct sent *p, uint8_t *to)
{
	to[0] = p->sort == CHATTER ? 8 : 7;
	put_little(to + 1, 2, id_of(w, p));
	memset(put_big(to + 3, w->variant / 8, counter_stamp(w, p->step)), 0x22, w->padding);
	return 3 + w->variant / 8 + w->padding;
}

static void declare(struct wire *w, uint32_t bits, uint32_t padding)
{
	*w = (struct wire){ .header = declared_header,
			    .stamp = counter_stamp,
			    .has_chatter = true,
			    .counter_bits = bits,
			    .variant = bits,
			    .padding = padding };
	w->rate = bits == 64 ? 1000 : 1;
	w->wrap = bits == 64 ? (int64_t)(UINT64_MAX / w->rate) : INT64_C(1024) << bits;
	say(w, "custom,header=%u,match=0:u8=7,channel=1:u16le,counter=3:u%ube,period=%u",
	    3 + bits / 8 + padding, bits, w->rate);
}

void wire_declared(struct wire *w)
{
	uint32_t bits = ONE_OF(8, 16, 32, 64);

	declare(w, bits, ONE_OF(chance(8), 13 - bits / 8));
	choose_channels(w);
	choose_coding(w);
	one_piece(w, choose_size(w, 1));
}

void wire_plain(struct wire *w, uint32_t channels, uint32_t bytes)
{
	declare(w, 32, 1);
	for (w->channels = 0; w->channels < channels; w->channels++)
		w->channel_ids[w->channels] = w->channels;
	say(w, ",channels=0-%u", channels - 1);
	one_piece(w, bytes);
}
