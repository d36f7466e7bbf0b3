#include "dataplane/frames/formats/rtp_video.h"

#define JUMBO_PAYLOAD 9216
#define LARGEST_PAYLOAD 65544 /* holds any UDP packet, and whole samples of the usual widths */

enum {
	TYPE_L16_STEREO = 10,
	TYPE_L16_MONO = 11
};

static const struct key keys[RTP_KEYS] = {
	[KEY_BY] = { "by", .words = "packet|timestamp|picture" },
	[KEY_TYPE] = { "type", .min = 0, .max = 127 },
	[KEY_SSRC] = { "ssrc", .min = 0, .max = UINT32_MAX, .hex = true },
	[KEY_PAYLOAD] = { "payload", .min = 1, .max = LARGEST_PAYLOAD },
	[KEY_WIDTH] = { "width", .min = 1, .max = 32767 },
	[KEY_HEIGHT] = { "height", .min = 1, .max = 32768 },
	[KEY_DEPTH] = { "depth", .min = 8, .max = 16 },
	[KEY_PGROUP] = { "pgroup", .min = 3, .max = 15 },
	[KEY_PERIOD] = { "period", .min = 1, .max = INT32_MAX },
};

static bool resembles(struct wire w)
{
	struct rtp_header h;

	return rtp_read_header(w, &h) != VERDICT_MALFORMED;
}

static bool read_wanted(const struct value *values, struct wire w, struct rtp_header *h)
{
	return rtp_read_header(w, h) == VERDICT_DATA &&
	       (!values[KEY_TYPE].known || h->type == values[KEY_TYPE].number) &&
	       (!values[KEY_SSRC].known || h->ssrc == values[KEY_SSRC].number);
}

/* Leaves only the packets of the main sender and payload type. */
static bool keep_stream(struct format *format, struct study *study)
{
	struct rtp_parser *r = &format->parser.rtp;
	struct value *values = format->values;
	struct rtp_header h;
	struct vote stream;
	size_t count = 0;

	for (size_t i = 0; i < study->count; i++)
		if (read_wanted(values, study->packets[i], &h))
			study->values[count++] = (uint64_t)h.type << 32 | h.ssrc;
	stream = tally_mode(study->values, count);
	/* A quarter of all random bytes start like RTP, but no two have the same sender. */
	if (stream.votes < (study->count > 1 || !study->last_chance ? 2 : 1))
		return false;
	r->type = (uint32_t)settle(&values[KEY_TYPE], stream.value >> 32);
	r->ssrc = (uint32_t)stream.value;
	r->one_ssrc = values[KEY_SSRC].given;
	count = 0;
	for (size_t i = 0; i < study->count; i++)
		if (read_wanted(values, study->packets[i], &h) && h.ssrc == r->ssrc)
			study->packets[count++] = study->packets[i];
	study->count = count;
	return true;
}

/* What the packets show, with a second path's copies counted once. */
struct habits {
	size_t packets, marked, odd_sized, timestamps;
	uint32_t payload, largest;
	uint64_t ticks; /* from one timestamp to the next */
};

static struct habits observe(struct study *study)
{
	uint64_t seen[65536 / 64] = { 0 };
	struct habits habits = { 0 };
	struct vote size;

	for (size_t i = 0; i < study->count; i++) {
		struct rtp_header h;

		if (rtp_read_header(study->packets[i], &h) != VERDICT_DATA ||
		    seen[h.sequence / 64] >> h.sequence % 64 & 1)
			continue;
		seen[h.sequence / 64] |= UINT64_C(1) << h.sequence % 64;
		study->values[habits.packets] = h.end - h.start;
		study->spots[habits.packets++] = (struct spot){ .counter = h.timestamp };
		habits.marked += h.marked;
		habits.largest = MAX(habits.largest, h.end - h.start);
	}
	size = tally_mode(study->values, habits.packets);
	habits.payload = (uint32_t)size.value;
	habits.odd_sized = habits.packets - size.votes;
	habits.timestamps = tally_distinct(study->spots, habits.packets);
	habits.ticks = tally_pace(study->spots, habits.timestamps, study->values).mean;
	return habits;
}

static enum rtp_mode likely_mode(const struct value *values, const struct study *study,
				 const struct habits *habits)
{
	/* One exception proves nothing among many: audio marks the first packet after a silence. */
	size_t allowed = habits->packets >= 8;

	for (int key = KEY_WIDTH; key <= KEY_PGROUP; key++)
		if (values[key].given)
			return RTP_BY_PICTURE;
	if (rtp_is_video(study))
		return RTP_BY_PICTURE;
	if (habits->marked > allowed || habits->odd_sized > allowed || !habits->payload ||
	    habits->packets - habits->timestamps > allowed)
		return RTP_BY_TIMESTAMP;
	return RTP_BY_PACKET;
}

static int learn(struct format *format, struct study *study)
{
	struct geometry *g = &format->parser.geometry;
	struct rtp_parser *r = &format->parser.rtp;
	struct value *values = format->values;
	struct habits habits;
	uint32_t payload;
	bool l16;

	if (!keep_stream(format, study))
		return 0;
	habits = observe(study);
	if (habits.packets < 8 && !values[KEY_BY].given && !study->last_chance)
		return 0;
	r->mode = (uint32_t)settle(&values[KEY_BY], likely_mode(values, study, &habits));
	if (r->mode == RTP_BY_PICTURE)
		return rtp_learn_video(format, study);

	l16 = r->type == TYPE_L16_STEREO || r->type == TYPE_L16_MONO;
	settle_coding(format, (struct coding){ .bits = l16 ? 16 : 0, .big_endian = true }, false);
	payload = habits.payload;
	if (r->mode == RTP_BY_TIMESTAMP) {
		payload = habits.largest > JUMBO_PAYLOAD ? LARGEST_PAYLOAD : JUMBO_PAYLOAD;
		r->unit = sample_unit(g);
		g->by_timestamp = true;
	}
	payload = (uint32_t)settle(&values[KEY_PAYLOAD], payload);
	if (!payload)
		return 0;
	whole_packet_cells(g, payload);
	g->one_grain_packets = !g->by_timestamp;
	g->packet_bytes = g->by_timestamp ? MIN(MAX(habits.payload, 1), payload) : payload;
	g->period = 1;
	g->counter_bits = 16;
	format->time_period = g->by_timestamp ? 0 : habits.ticks;
	return one_channel(format, study);
}

static struct stamp stamp(const struct format *format, const struct sighting *s, int64_t steps)
{
	uint64_t timestamp = s->time + steps * format->time_period;

	if (format->parser.rtp.mode == RTP_BY_PICTURE)
		timestamp = counter_stamp(format, s, steps).timestamp >> RTP_FRACTION_BITS;
	return (struct stamp){ .timestamp = (uint32_t)timestamp };
}

const struct kind rtp_kind = {
	.name = "rtp",
	.title = "RTP",
	.keys = keys,
	.key_count = RTP_KEYS,
	.learn = learn,
	.stamp = stamp,
	.resembles = resembles,
};
