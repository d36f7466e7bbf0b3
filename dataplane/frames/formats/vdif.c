#include "dataplane/frames/kind.h"

#define VTP_BYTES 8 /* the transport protocol's sequence number */
#define SECONDS_1970_TO_2000 946684800
#define SYNC_WORD 0xacabfeed
#define FIRST_COUNTER (UINT64_C(1) << 62) /* so that earlier seconds do not wrap */
#define FRAME_GAP 16                      /* a frame number further above all others is wild */
#define EDGE 8U                           /* packets at either end of a lesson */

enum {
	KEY_RATE = KEY_OWN,
	KEYS
};

static const struct key keys[KEYS] = {
	[KEY_RATE] = { "rate", .min = 1, .max = VDIF_FRAME + 1 },
};

static uint32_t header_bytes(const uint8_t *frame)
{
	return load_le32(frame) & VDIF_LEGACY ? 16 : 32;
}

static bool is_frame(struct wire w, uint32_t skip)
{
	return w.size >= skip + 16 && w.size - skip > header_bytes(w.data + skip) &&
	       (load_le32(w.data + skip + 8) & 0xffffff) * 8 == w.size - skip;
}

static bool resembles(struct wire w)
{
	return is_frame(w, 0) || is_frame(w, VTP_BYTES);
}

static void find_prefix(struct format *format, struct study *study)
{
	size_t bare = 0, prefixed = 0;

	for (size_t i = 0; i < study->count; i++) {
		bare += is_frame(study->packets[i], 0);
		prefixed += is_frame(study->packets[i], VTP_BYTES);
	}
	if (prefixed <= bare || format->values[KEY_SKIP].given)
		return;
	format->parser.skip = (uint32_t)settle(&format->values[KEY_SKIP], VTP_BYTES);
	for (struct wire *w = study->packets; w < study->packets + study->count; w++) {
		uint32_t skip = MIN(w->size, VTP_BYTES);

		*w = (struct wire){ w->data + skip, w->size - skip, w->size - skip };
	}
}

/* The legacy flag goes where the layout has no bit. */
static uint64_t layout_of(const uint8_t *frame)
{
	return (load_le64(frame + 8) & VDIF_LAYOUT) | (load_le32(frame) & VDIF_LEGACY);
}

/* Leaves only the frames that have the parser's layout. */
static void keep_fitting(const struct vdif_parser *v, struct study *study)
{
	size_t kept = 0;

	for (size_t i = 0; i < study->count; i++)
		if (is_frame(study->packets[i], 0) &&
		    layout_of(study->packets[i].data) == (v->layout | v->legacy))
			study->packets[kept++] = study->packets[i];
	study->count = kept;
}

static uint32_t epoch_of(uint64_t when)
{
	return when >> 56 & 63;
}

static uint32_t second_of(uint64_t when)
{
	return vdif_epoch_start(epoch_of(when)) + (uint32_t)(when & VDIF_SECONDS);
}

static uint32_t frame_of(uint64_t when)
{
	return when >> 32 & VDIF_FRAME;
}

static bool any_valid(const struct study *study)
{
	for (size_t i = 0; i < study->count; i++)
		if (!(load_le32(study->packets[i].data) & VDIF_INVALID))
			return true;
	return false;
}

static struct vote vote_on_time(struct study *study, uint32_t (*part)(uint64_t))
{
	uint32_t barred = any_valid(study) ? VDIF_INVALID : 0;
	size_t count = 0;

	for (size_t i = 0; i < study->count; i++)
		if (!(load_le32(study->packets[i].data) & barred))
			study->values[count++] = part(load_le64(study->packets[i].data));
	return tally_mode(study->values, count);
}

/* EDV 1 and 3 state the bandwidth, which is half the rate of real samples. */
static uint32_t stated_rate(const struct vdif_parser *v, struct study *study)
{
	uint64_t bits = ((v->layout >> 58 & 31) + 1) << (v->layout >> 24 & 31), hertz, per_second;
	uint64_t frame_bits = (v->frame_bytes - 32) * UINT64_C(8);
	size_t count = 0;
	struct vote word;

	for (size_t i = 0; i < study->count && !v->legacy; i++) {
		const uint8_t *frame = study->packets[i].data;

		if ((frame[19] == 1 || frame[19] == 3) && load_le32(frame + 20) == SYNC_WORD)
			study->values[count++] = load_le32(frame + 16);
	}
	word = tally_mode(study->values, count);
	hertz = (word.value & 0x7fffff) * (word.value >> 23 & 1 ? 1000000 : 1000);
	if (word.votes * 2 <= study->count ||
	    __builtin_mul_overflow(2 * hertz, bits, &per_second) || per_second % frame_bits ||
	    per_second / frame_bits > VDIF_FRAME + 1)
		return 0;
	return (uint32_t)(per_second / frame_bits);
}

static bool is_among(const struct wire *packets, size_t count, struct spot time)
{
	for (size_t i = 0; i < count; i++) {
		uint64_t when = load_le64(packets[i].data);

		if (second_of(when) == time.channel && frame_of(when) == time.counter)
			return true;
	}
	return false;
}

/* Lists the times that bear on the rate, each once, with seconds for channels. */
static size_t find_times(const struct vdif_parser *v, struct study *study)
{
	size_t count = 0;

	for (size_t i = 0; i < study->count; i++) {
		uint64_t when = load_le64(study->packets[i].data);
		int64_t seconds = (int64_t)second_of(when) - v->second;

		/* An earlier second's counters are in use, and must keep their meaning. */
		if ((!v->rate || seconds >= 0) && (!(when & VDIF_INVALID) || llabs(seconds) <= 1))
			study->spots[count++] = (struct spot){ frame_of(when), second_of(when) };
	}
	return tally_distinct(study->spots, count);
}

/*
 * Raises the rate to what the held frames prove, once they show the end of `v->second`. `reached`
 * is the highest frame known in that second.
 */
static void observe_rate(struct vdif_parser *v, struct study *study, uint32_t reached)
{
	const struct spot *times = study->spots, *before = NULL;
	size_t count = find_times(v, study), edge = MIN(study->count, EDGE), frames = 0;
	bool rolled_over = false;
	uint32_t top;

	for (const struct spot *t = times; t < times + count; t++) {
		bool alone = (t == times || t[-1].channel != t->channel) &&
			     (t + 1 == times + count || t[1].channel != t->channel);

		/*
		 * A second's only frame is wild, unless it is where the lesson meets that second.
		 */
		if (!alone || t->channel == v->second) {
			rolled_over |= t->channel != v->second;
			study->values[frames++] = t->counter;
		} else if (t->channel == v->second + 1 && t->counter == 0) {
			rolled_over |= is_among(study->packets + study->count - edge, edge, *t);
		} else if (t->channel == v->second - 1 && is_among(study->packets, edge, *t)) {
			before = t;
		}
	}
	if (reached)
		study->values[frames++] = reached;
	top = (uint32_t)tally_top(study->values, frames, FRAME_GAP);
	top = MAX(top, reached);
	if (before && before->counter >= top &&
	    (!rolled_over || before->counter <= top + FRAME_GAP)) {
		top = (uint32_t)before->counter;
		rolled_over = true;
	}
	v->open = !rolled_over && top >= v->rate;
	if (rolled_over)
		v->rate = MAX(v->rate, top + 1);
}

static int learn_samples(struct format *format, const struct study *study)
{
	struct geometry *g = &format->parser.geometry;
	uint64_t layout = format->parser.vdif.layout, sample_bits;
	uint8_t bits = (layout >> 58 & 31) + 1;
	int64_t channels = INT64_C(1) << (layout >> 24 & 31);
	/* Samples of other widths leave gaps, so as not to straddle words. */
	bool packed = bits <= 16 && 32 % bits == 0;

	if (!packed && study->need_coding && !format->values[KEY_BITS].given)
		return fail(study->error, EINVAL,
			    "VDIF samples of %u bits cannot be converted: take them raw", bits);
	settle_coding(format, (struct coding){ .bits = packed ? bits : 0, .levels = true },
		      layout >> 63);
	sample_bits = (uint64_t)g->coding.bits * channels << g->is_complex;
	if (sample_bits && g->cell_bytes * UINT64_C(8) % sample_bits == 0) {
		g->shape[g->axes++] = (int64_t)(g->cell_bytes * UINT64_C(8) / sample_bits);
		g->shape[g->axes++] = channels;
	}
	return 1;
}

static int learn(struct format *format, struct study *study)
{
	struct geometry *g = &format->parser.geometry;
	struct vdif_parser *v = &format->parser.vdif;
	size_t count = 0;
	struct vote layout;
	int r;

	find_prefix(format, study);
	for (size_t i = 0; i < study->count; i++)
		if (is_frame(study->packets[i], 0))
			study->values[count++] = layout_of(study->packets[i].data);
	layout = tally_mode(study->values, count);
	if (!layout.votes)
		return 0;
	v->layout = layout.value & VDIF_LAYOUT;
	v->legacy = layout.value & VDIF_LEGACY;
	v->frame_bytes = (layout.value & 0xffffff) * 8;
	keep_fitting(v, study);
	if (!any_valid(study) && !study->last_chance)
		return await_data(format);

	for (size_t i = 0; i < study->count; i++) {
		const uint8_t *frame = study->packets[i].data;

		study->spots[i] = (struct spot){ load_le64(frame) & ~(uint64_t)VDIF_INVALID,
						 load_le16(frame + 14) & 0x3ff };
	}
	r = settle_channels(format, study, study->count);
	if (r <= 0)
		return r;

	v->epoch = (uint32_t)vote_on_time(study, epoch_of).value;
	v->epoch_start = vdif_epoch_start(v->epoch);
	v->second = (uint32_t)vote_on_time(study, second_of).value;
	v->base = FIRST_COUNTER;
	v->firm = format->values[KEY_RATE].given;
	v->rate = (uint32_t)settle_nonzero(&format->values[KEY_RATE], stated_rate(v, study));
	if (!v->firm)
		observe_rate(v, study, 0);
	settle_nonzero(&format->values[KEY_RATE], v->rate);

	g->period = 1;
	g->counter_bits = 64;
	g->step_ns = v->rate ? NS_PER_SECOND / v->rate : 0;
	whole_packet_cells(g, v->frame_bytes - (v->legacy ? 16 : 32));
	return learn_samples(format, study);
}

static int64_t divide_down(int64_t n, int64_t by)
{
	return n / by - (n % by < 0);
}

/* Moves the parser's origin to the newest second, whose counters then survive a change of rate. */
static int learn_again(struct format *format, struct study *study)
{
	struct vdif_parser *v = &format->parser.vdif;
	int64_t reached = (int64_t)(study->newest - v->base);

	keep_fitting(v, study);
	if (v->firm)
		return 1;
	if (study->count < 2 && !study->last_chance)
		return 0;
	if (study->newest && v->rate && (!v->open || reached < 0)) {
		int64_t seconds = divide_down(reached, v->rate);

		v->second += (uint32_t)seconds;
		v->base += (uint64_t)(seconds * v->rate);
		reached -= seconds * v->rate;
	}
	observe_rate(v, study, (uint32_t)MIN(MAX(reached, 0), VDIF_FRAME));
	settle_nonzero(&format->values[KEY_RATE], v->rate);
	return 1;
}

/* Recorders fill gaps with invalid frames. Most keep their time, but it may be anything. */
static enum verdict date_blank(const struct parser *parser, struct wire w, struct sighting *s)
{
	const struct vdif_parser *v = &parser->vdif;
	uint64_t header[2] = { load_le64(w.data) & ~(uint64_t)VDIF_INVALID, load_le64(w.data + 8) };

	w.data = (const uint8_t *)header;
	if (vdif_parse(v, w, s) == VERDICT_DATA)
		return VERDICT_BLANK;
	return v->open && second_of(header[0]) == v->second + 1 && frame_of(header[0]) == 0
		       ? VERDICT_RELEARN
		       : VERDICT_IGNORED;
}

/* Unix time leaves out leap seconds. */
static uint64_t unix_second(uint32_t second)
{
	uint32_t leaps = 0;

	for (uint64_t epochs = VDIF_LEAPS; epochs; epochs &= epochs - 1)
		leaps += second >= vdif_epoch_start(__builtin_ctzll(epochs));
	return (uint64_t)SECONDS_1970_TO_2000 + second - leaps;
}

static struct stamp stamp(const struct format *format, const struct sighting *s, int64_t steps)
{
	const struct vdif_parser *v = &format->parser.vdif;
	int64_t frame = frame_of(s->time) + steps;
	int64_t seconds = v->rate ? divide_down(frame, v->rate) : 0;
	uint64_t second = unix_second(second_of(s->time) + (uint32_t)seconds);
	struct stamp stamp = { 0 };

	frame -= seconds * v->rate;
	stamp.timestamp = (((s->time & VDIF_SECONDS) + seconds) << 24) + frame;
	if (v->rate || frame == 0)
		stamp.time_ns = second * NS_PER_SECOND + frame * NS_PER_SECOND / MAX(v->rate, 1);
	return stamp;
}

const struct kind vdif_kind = {
	.name = "vdif",
	.title = "VDIF",
	.keys = keys,
	.key_count = KEYS,
	.learn = learn,
	.stamp = stamp,
	.resembles = resembles,
	.learn_again = learn_again,
	.date_blank = date_blank,
};
