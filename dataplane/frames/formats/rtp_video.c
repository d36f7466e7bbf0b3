#include "dataplane/frames/formats/rtp_video.h"

#define CLOCK_HERTZ 90000
#define LONE_PICTURE_PERIOD 1501 /* 59.94 Hz, for a file of one picture */
#define NTSC_UNIT 3003 /* quarter ticks at 119.88 Hz; 59.94, 29.97 and 23.976 Hz are multiples */
#define ROW_GAP 64     /* a row number further above all others is wild */
#define WHOLE_ROW_SHIFT 15 /* leaves only pixel 0 for a segment to start at */

/* `bytes` hold 1 << pixel_shift pixels. Of two with the same ratio, the first suits both. */
static const struct packing {
	uint32_t bytes, pixel_shift, depth;
} packings[] = {
	{ 3, 0, 8 }, { 15, 2, 10 }, { 9, 1, 12 }, { 6, 0, 16 }, /* RGB and 4:4:4 */
	{ 4, 1, 8 }, { 5, 1, 10 },  { 6, 1, 12 }, { 8, 1, 16 }, /* 4:2:2 */
};

/* A packet's first and last segments. */
struct span {
	struct rtp_header header;
	struct rtp_segment first, last;
	uint32_t bytes, spare;
};

static bool read_span(struct wire w, struct span *span)
{
	uint32_t at, segments = 0;

	if (rtp_read_header(w, &span->header) != VERDICT_DATA)
		return false;
	at = span->header.start + 2;
	span->bytes = 0;
	do {
		if (at + RTP_SEGMENT > span->header.end || segments == RTP_MAX_SEGMENTS)
			return false;
		span->last = rtp_read_segment(w.data + at);
		if (segments++ == 0)
			span->first = span->last;
		span->bytes += span->last.bytes;
		at += RTP_SEGMENT;
	} while (span->last.more);
	span->spare = span->header.end - at - span->bytes;
	return span->first.bytes && span->bytes <= span->header.end - at;
}

bool rtp_is_video(const struct study *study)
{
	size_t exact = 0, moving = 0;

	for (size_t i = 0; i < study->count; i++) {
		struct span span;

		if (!read_span(study->packets[i], &span) || span.spare)
			continue;
		exact++;
		/* Ancillary data (ST 2110-40) reads as a segment too, but reserves these bits. */
		moving += span.first.row & 63 || span.first.pixel;
	}
	return exact * 2 > study->count && moving * 4 > exact;
}

static int compare_spans(const void *left, const void *right)
{
	const struct span *a = left, *b = right;

	if (a->header.timestamp != b->header.timestamp)
		return a->header.timestamp > b->header.timestamp ? 1 : -1;
	if (a->first.row != b->first.row)
		return (int)a->first.row - (int)b->first.row;
	return (int)a->first.pixel - (int)b->first.pixel;
}

/* How many segments start just where the one before them ends, under a packing. */
static size_t count_joints(const struct span *spans, size_t count, const struct packing *packing)
{
	size_t joints = 0;

	for (size_t i = 1; i < count; i++) {
		const struct rtp_segment *a = &spans[i - 1].last, *b = &spans[i].first;

		joints +=
			((spans[i].header.sequence - spans[i - 1].header.sequence) & 0xffff) == 1 &&
			a->row == b->row && a->bytes % packing->bytes == 0 &&
			a->pixel + (a->bytes / packing->bytes << packing->pixel_shift) == b->pixel;
	}
	return joints;
}

static uint64_t row_bytes(const struct span *spans, size_t count, const struct packing *packing,
			  uint64_t *scratch)
{
	for (size_t i = 0; i < count; i++)
		scratch[i] = (spans[i].first.pixel >> packing->pixel_shift) * packing->bytes +
			     spans[i].first.bytes;
	return tally_top(scratch, count, 0);
}

static bool fits_keys(const struct value *values, const struct packing *packing)
{
	const struct value *depth = &values[values[KEY_DEPTH].given ? KEY_DEPTH : KEY_BITS];

	return (!depth->given || depth->number == packing->depth) &&
	       (!values[KEY_PGROUP].given || values[KEY_PGROUP].number == packing->bytes);
}

/* Gives the packing that most joints fit. Its depth is 0 if another fits as well. */
static int choose_packing(const struct value *values, struct study *study, const struct span *spans,
			  size_t count, struct packing *ret)
{
	size_t best = 0, rivals = 0, split = 0;

	for (size_t i = 0; i < count; i++)
		split += spans[i].first.pixel != 0;
	for (const struct packing *p = packings; p < packings + ARRAY_SIZE(packings); p++) {
		size_t joints = count_joints(spans, count, p);
		uint64_t row = row_bytes(spans, count, p, study->values);

		if (!fits_keys(values, p) || joints < best)
			continue;
		/* Whole rows in a packet have no joints, but the width may still tell. */
		if (!joints && (row % p->bytes ||
				(values[KEY_WIDTH].given && split < 2 &&
				 row / p->bytes << p->pixel_shift != values[KEY_WIDTH].number)))
			continue;
		if (joints > best || !rivals) {
			*ret = *p;
			rivals = 0;
		} else if (p->depth != ret->depth) {
			ret->depth = 0;
		}
		best = joints;
		rivals++;
	}
	if (rivals == 1 || best)
		return 1;
	if (!rivals && (values[KEY_DEPTH].given || values[KEY_PGROUP].given))
		return fail(study->error, EINVAL,
			    "the rows fit no RGB, 4:4:4 or 4:2:2 picture with these keys: "
			    "check 'width', 'depth' and 'pgroup'");
	if (split >= 2)
		return missing_key(study, "how its pixels are packed", "pgroup");
	ret->bytes = (uint32_t)row_bytes(spans, count, &packings[0], study->values);
	ret->pixel_shift = WHOLE_ROW_SHIFT;
	return 1;
}

static int learn_rows(struct format *format, struct study *study, const struct span *spans,
		      size_t count)
{
	struct rtp_parser *r = &format->parser.rtp;
	struct value *values = format->values;
	struct packing packing = { 0 };
	int result = choose_packing(values, study, spans, count, &packing);

	if (result <= 0)
		return result;
	r->pgroup = r->row_bytes = packing.bytes;
	r->pixel_shift = packing.pixel_shift;
	if (packing.pixel_shift != WHOLE_ROW_SHIFT) {
		uint64_t groups = row_bytes(spans, count, &packing, study->values) / packing.bytes;
		uint64_t width = settle(&values[KEY_WIDTH], groups << packing.pixel_shift);

		r->row_bytes = (uint32_t)howmany(width, 1U << packing.pixel_shift) * packing.bytes;
		if (packing.depth)
			settle(&values[KEY_PGROUP], packing.bytes);
	}
	if (!packing.depth && study->need_coding && !values[KEY_BITS].given)
		return missing_key(study, "how many bits a sample has", "depth");
	settle_coding(format,
		      (struct coding){ .bits = (uint8_t)packing.depth,
				       .big_endian = true,
				       .is_unsigned = true },
		      false);
	return r->row_bytes != 0;
}

/* A period in the counter's units. The rates that go by 1000/1001 are no whole number of ticks. */
static uint64_t exact_period(uint64_t ticks)
{
	int64_t whole = (int64_t)ticks << RTP_FRACTION_BITS;
	int64_t ntsc = (whole + NTSC_UNIT / 2) / NTSC_UNIT * NTSC_UNIT;

	return CLOCK_HERTZ % ticks && llabs(ntsc - whole) < 1 << RTP_FRACTION_BITS ? ntsc : whole;
}

/* The height and the period show only where one picture ends and the next begins. */
static int learn_pictures(struct format *format, struct study *study, const struct span *spans,
			  size_t count)
{
	struct value *values = format->values;
	size_t markers = 0, pictures = 0;
	uint64_t period, last_row;

	for (size_t i = 0; i < count; i++)
		study->values[i] = spans[i].last.row;
	last_row = tally_top(study->values, count, ROW_GAP);
	for (size_t i = 0; i < count; i++) {
		markers += spans[i].header.marked && spans[i].last.row == last_row;
		/* A timestamp needs two packets to vouch for it, unless one is a whole picture. */
		if (spans[i].header.marked ||
		    (i && spans[i].header.timestamp == spans[i - 1].header.timestamp))
			study->spots[pictures++] = (struct spot){ spans[i].header.timestamp, 0 };
	}
	pictures = tally_distinct(study->spots, pictures);
	period = tally_pace(study->spots, pictures, study->values).mean;
	if (!values[KEY_HEIGHT].given && !markers && pictures < (study->last_chance ? 2 : 3))
		return missing_key(study, "how many rows a picture has", "height");
	if (!values[KEY_PERIOD].given && !period && !(markers && study->last_chance))
		return missing_key(study, "how many ticks of 90 kHz a picture lasts", "period");
	format->parser.rtp.rows = (uint32_t)settle(&values[KEY_HEIGHT], last_row + 1);
	period = settle_nonzero(&values[KEY_PERIOD], MIN(period, INT32_MAX));
	format->parser.geometry.period = exact_period(period ? period : LONE_PICTURE_PERIOD);
	format->parser.geometry.step_ns = period * NS_PER_SECOND / CLOCK_HERTZ;
	return 1;
}

int rtp_learn_video(struct format *format, struct study *study)
{
	autofree struct span *spans = calloc(study->count, sizeof(*spans));
	struct geometry *g = &format->parser.geometry;
	const struct rtp_parser *r = &format->parser.rtp;
	size_t count = 0;
	int result;

	if (!spans)
		return fail(study->error, ENOMEM, "no memory to study the pictures");
	for (size_t i = 0; i < study->count; i++)
		count += read_span(study->packets[i], &spans[count]);
	if (count * 2 <= study->count)
		return fail(study->error, EINVAL,
			    "the RTP packets hold no rows of ST 2110-20 video: try by=timestamp");
	qsort(spans, count, sizeof(*spans), compare_spans);
	result = learn_pictures(format, study, spans, count);
	if (result > 0)
		result = learn_rows(format, study, spans, count);
	if (result <= 0)
		return result;
	if ((uint64_t)r->rows * r->row_bytes > MAX_CELL_BYTES)
		return fail(study->error, EINVAL,
			    "a picture of %u rows of %u bytes is over 256 MiB", r->rows,
			    r->row_bytes);
	if (r->pgroup % sample_unit(g))
		return fail(study->error, EINVAL, "%u bytes hold no whole number of %u-bit samples",
			    r->pgroup, g->coding.bits);

	for (size_t i = 0; i < count; i++)
		study->values[i] = spans[i].bytes;
	g->cell_bytes = r->rows * r->row_bytes;
	g->packet_bytes = (uint32_t)MIN(tally_mode(study->values, count).value, g->cell_bytes);
	g->grain = r->pgroup;
	g->part_bytes = r->row_bytes;
	g->counter_bits = 32 + RTP_FRACTION_BITS;
	g->serial_bits = 32;
	g->one_step_frames = true;
	if (g->coding.bits && !g->is_complex) {
		g->shape[g->axes++] = 1;
		g->shape[g->axes++] = r->rows;
		g->shape[g->axes++] = r->row_bytes * 8 / g->coding.bits;
	}
	return one_channel(format, study);
}
