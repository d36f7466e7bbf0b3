/*
 * Any format's text, a newline, and packets that each follow their 16-bit size. The format learns
 * from the first half and parses them all; what it says must keep the promises of sighting.h.
 */
#include "dataplane/frames/format.h"
#include "fuzz.h"

#define MAX_PACKETS 256

static void check_geometry(const struct geometry *g, bool need_coding)
{
	uint64_t bits = g->coding.bits << g->is_complex;

	REQUIRE(g->period >= 1 && g->counter_bits >= 4 && g->counter_bits <= 64);
	REQUIRE(g->channels >= 1 && g->channels <= MAX_CHANNELS);
	REQUIRE(g->first_channel == g->channel_ids[0]);
	for (uint32_t i = 1; i < g->channels; i++) {
		REQUIRE(g->channel_ids[i] > g->channel_ids[i - 1]);
		REQUIRE(!g->channel_stride ||
			g->channel_ids[i] - g->channel_ids[i - 1] == g->channel_stride);
	}
	REQUIRE(g->grain && g->grain <= g->cell_bytes && g->part_bytes && g->packet_bytes);
	REQUIRE(g->part_bytes % g->grain == 0 || g->part_bytes == g->cell_bytes);
	REQUIRE(g->cell_bytes % g->part_bytes == 0 && g->lead_bytes < g->packet_bytes);
	REQUIRE(g->axes <= ARRAY_SIZE(g->shape) && (bits || !need_coding));
	if (!bits)
		return;
	REQUIRE(g->grain * UINT64_C(8) % g->coding.bits == 0);
	for (uint32_t i = 0; i < g->axes; i++)
		bits *= g->shape[i];
	REQUIRE(bits == g->cell_bytes * UINT64_C(8));
}

static void check_data(struct format *format, const struct sighting *s, const uint8_t *from)
{
	const struct geometry *g = &format_parser(format)->geometry;
	uint64_t end = (uint64_t)s->offset + s->size;
	autofree void *copy = allocate(s->size);

	REQUIRE(s->channel < g->channels && end <= g->cell_bytes);
	if (!g->by_timestamp)
		REQUIRE(s->size && s->offset % g->grain == 0 &&
			(end % g->grain == 0 || end == g->cell_bytes));
	/* The sanitizer sees to it that the payload is there. */
	memcpy(copy, from + s->start, s->size);
	__asm__ volatile("" : : "r"(copy) : "memory");
	format_stamp(format, s, -1000);
}

static struct sighting check_packet(struct format *format, const struct held *packet)
{
	const struct parser *parser = format_parser(format);
	const struct geometry *g = &parser->geometry;
	uint32_t reach = MIN(packet->size, MAX_HEADER);
	autofree uint8_t *header = memcpy(allocate(reach), packet->data, reach);
	struct sighting s = format_parse(parser, header, packet->size);
	struct gathered gathered = { 0 };

	format_glimpse(format, packet->data, packet->size);
	if (s.verdict == VERDICT_SPECIAL)
		format_special(format, packet->data, packet->size, &s, &gathered);
	REQUIRE(s.verdict != VERDICT_SPECIAL);
	if (s.verdict == VERDICT_VOID)
		REQUIRE(g->one_step_frames && g->channels == 1);
	if (s.verdict != VERDICT_DATA)
		return s;
	check_data(format, &s, gathered.data ? gathered.data : packet->data);
	if (g->one_grain_packets && !gathered.data)
		REQUIRE(s.size == g->grain && !s.marked);
	return s;
}

static void check_stream(struct format *format, const struct held *packets, size_t count)
{
	struct lesson lesson = { packets, (count + 1) / 2, .need_coding = count % 3 == 1 };
	struct format *again;
	struct error error;
	int r = format_learn(format, &lesson, &error);

	lesson.last_chance = true;
	if (r == 0)
		r = format_learn(format, &lesson, &error);
	REQUIRE(r == 1 || r == -EINVAL);
	if (r < 0) {
		require_sentence(error.message);
		return;
	}
	check_geometry(&format_parser(format)->geometry, lesson.need_coding);
	for (size_t i = 0; i < count; i++) {
		struct sighting s = check_packet(format, &packets[i]);

		if (s.verdict == VERDICT_DATA)
			lesson.newest = MAX(lesson.newest, s.counter);
		if (s.verdict != VERDICT_RELEARN)
			continue;
		lesson.packets = packets + i;
		lesson.count = count - i;
		REQUIRE(format_learn(format, &lesson, &error) == 1);
	}
	if (format_new(format_describe(format), &again, &error) < 0)
		broken(__FILE__, __LINE__, error.message);
	format_free(again);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const uint8_t *newline = size ? memchr(data, '\n', size) : NULL;
	size_t length = newline ? (size_t)(newline - data) : size, count = 0;
	autofree char *text = allocate(length + 1);
	struct input in = { data, size };
	struct held packets[MAX_PACKETS];
	struct format *format;
	struct error error;

	take_bytes(&in, text, length);
	take(&in, 1);
	if (format_new(text, &format, &error) < 0) {
		require_sentence(error.message);
		return 0;
	}
	while (in.left && count < MAX_PACKETS) {
		uint32_t bytes = below(&in, 2 * (uint64_t)MAX_HEADER);
		uint8_t *packet = allocate(bytes);

		take_bytes(&in, packet, bytes);
		packets[count++] = (struct held){ .data = packet, .size = bytes };
	}
	check_stream(format, packets, count);
	while (count)
		free((void *)packets[--count].data);
	format_free(format);
	return 0;
}
