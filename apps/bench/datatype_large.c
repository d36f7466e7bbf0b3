/* Layouts of tens of megabytes, beside their floors and peers. */
#include <math.h>
#include <stdarg.h>
#include <string.h>

#include "datatype.h"

#define OVER_FLOOR 1.15
#define OVER_PEER 1.03
#define DRAWS 20

enum peer {
	EAGER,
	COMPILED,
	ROWS,
	PEERS,
};

static const char *const peer_names[PEERS] = { "eager", "compile", "2D" };

struct note {
	char text[512];
};

PRINTF_LIKE(2, 3) static void note_add(struct note *note, const char *format, ...)
{
	size_t used = strlen(note->text);
	va_list args;

	va_start(args, format);
	vsnprintf(note->text + used, sizeof(note->text) - used, format, args);
	va_end(args);
}

struct mean {
	double logs;
	unsigned count;
};

static void mean_add(struct mean *mean, double value)
{
	if (!isnan(value)) {
		mean->logs += log(value);
		mean->count++;
	}
}

static struct series mean_of(struct mean mean)
{
	return just(mean.count ? exp(mean.logs / mean.count) : NAN);
}

static double figure(const json_t *figures, enum direction direction, const char *name)
{
	json_t *value = json_object_get(json_object_get(figures, direction_name(direction)), name);

	return json_is_number(value) ? json_number_value(value) : NAN;
}

static json_t *layout_facts(const struct layout *layout, const struct floors *floors)
{
	return json_pack("{ss sI sI sI sI sI}", "layout", layout->name, "packed",
			 (json_int_t)layout->size, "s32", (json_int_t)floors->s32, "s64",
			 (json_int_t)floors->s64, "partial", (json_int_t)floors->partial, "index",
			 (json_int_t)layout->index_bytes);
}

void datatype_rates(const void *unused)
{
	struct series copy = just(median(&machine_rates()->copy) / 1000);

	(void)unused;
	report(&(struct row){ .figure = "plain copy", "GB/s", &copy });
	report(&(struct row){ .figure = "empty launch", "us", &machine_rates()->launch });
}

static void copy_rows(const void *arg)
{
	const struct rig *rig = arg;

	device()->copy_rows(&rig->layout->shape, rig->view.buffer, rig->packed,
			    rig->direction == UNPACK);
}

/* Where the driver has no such copy, the check fails, and there is no figure. */
static struct series time_rows(struct rig *rig, enum direction direction)
{
	if (!settings.peers || !device()->copy_rows || !rig_is_right(rig, copy_rows, direction))
		return just(NAN);
	return time_action(copy_rows, rig, true);
}

/* Reports a row, and returns its figures. */
static json_t *compare(struct rig *rig, enum direction direction, const struct floors *floors,
		       const json_t *torch)
{
	struct series ours = rig_measure(rig, rig_move, direction);
	struct series floor = just(floors->us[direction]), peers[PEERS];
	json_t *figures = json_pack("{sf sf}", "gpudx", median(&ours), "floor", median(&floor));
	struct row row = {
		direction_name(direction),
		"us",
		&ours,
		{ { "floor", &floor } },
		{ direction == PACK ? TARGET_AT_MOST_TIMES : TARGET_NONE, OVER_FLOOR },
		rig->layout->size,
		layout_facts(rig->layout, floors),
	};

	for (enum peer i = 0; i < PEERS; i++) {
		peers[i] = i == ROWS ? time_rows(rig, direction)
				     : just(figure(torch, direction, peer_names[i]));
		row.beside[i + 1].name = peer_names[i];
		row.beside[i + 1].series = &peers[i];
		if (peers[i].count)
			json_object_set_new(figures, peer_names[i], json_real(median(&peers[i])));
	}
	json_object_set(row.details, "torch", json_object_get(torch, direction_name(direction)));
	report(&row);
	return figures;
}

void datatype_standard(const void *number)
{
	unsigned n = *(const unsigned *)number;
	struct rig rig = rig_open(layout_standard(n, shrink()), NULL, false);
	json_t *torch = figures_load("torch", n), *figures = json_object();
	struct floors floors = rig_floors(&rig);

	for (enum direction d = PACK; d <= UNPACK; d++)
		json_object_set_new(figures, direction_name(d), compare(&rig, d, &floors, torch));
	figures_save("all", n, figures);
	json_decref(torch);
	rig_close(&rig);
}

struct summary {
	struct mean ours, floor, peers[PEERS], gain;
	double worst;
	struct note slower;
};

static void summarise(struct summary *s, enum direction direction, unsigned number)
{
	json_t *figures = figures_load("all", number);
	double ours = figure(figures, direction, "gpudx"), peers[PEERS], best;

	mean_add(&s->ours, ours);
	mean_add(&s->floor, figure(figures, direction, "floor"));
	for (enum peer i = 0; i < PEERS; i++)
		mean_add(&s->peers[i], peers[i] = figure(figures, direction, peer_names[i]));
	json_decref(figures);

	/* The driver's copies alone would be too easy to beat. */
	best = fmin(peers[EAGER], peers[COMPILED]);
	if (isnan(best))
		return;
	best = fmin(best, peers[ROWS]);
	mean_add(&s->gain, best / ours);
	s->worst = fmax(s->worst, ours / best);
	if (ours / best >= OVER_PEER)
		note_add(&s->slower, " %u:%.2f", number, ours / best);
}

static void report_means(enum direction direction)
{
	struct summary s = { 0 };
	struct series ours, floor, peers[PEERS], gain, worst;
	struct row times = { direction_name(direction), "us", &ours,
			     .beside = { { "floor", &floor } } };
	struct note note = { 0 };

	for (unsigned number = 1; number <= LAYOUTS; number++)
		summarise(&s, direction, number);
	ours = mean_of(s.ours);
	floor = mean_of(s.floor);
	note_add(&note, "%u layouts", s.ours.count);
	for (enum peer i = 0; i < PEERS; i++) {
		peers[i] = mean_of(s.peers[i]);
		times.beside[i + 1].name = peer_names[i];
		times.beside[i + 1].series = &peers[i];
		if (s.peers[i].count && s.peers[i].count < s.ours.count)
			note_add(&note, ", %s %u", peer_names[i], s.peers[i].count);
	}
	times.details = json_pack("{ss}", "note", note.text);
	report(&times);
	if (!s.gain.count)
		return;

	gain = mean_of(s.gain);
	worst = just(s.worst);
	report(&(struct row){ direction == PACK ? "pack gain" : "unpack gain", "x", &gain,
			      .target = { TARGET_AT_LEAST, direction == PACK ? 1.1 : 1.15 },
			      .details = json_pack("{so}", "note",
						   json_sprintf("over the best peer, %u layouts",
								s.gain.count)) });
	report(&(struct row){
		direction == PACK ? "pack worst" : "unpack worst", "x", &worst,
		.target = { TARGET_UNDER, OVER_PEER },
		.details = json_pack("{so}", "note",
				     json_sprintf("of the best peer's time%s", s.slower.text)) });
}

void datatype_means(const void *unused)
{
	(void)unused;
	report_means(PACK);
	report_means(UNPACK);
}

static json_t *shape_text(const struct shape *shape)
{
	struct note note = { 0 };

	for (const struct part *p = shape->parts; p < shape->parts + shape->count; p++) {
		note_add(&note, "%s%lld B", p == shape->parts ? "" : "; ",
			 (long long)(p->entries ? part_body_size(p) / p->entries : p->block));
		if (p->entries)
			note_add(&note, " x %lld listed", (long long)p->entries);
		for (int i = 0; i < MAX_LOOPS && p->loops[i].count; i++)
			note_add(&note, " x %lld by %lld", (long long)p->loops[i].count,
				 (long long)p->loops[i].stride);
		note_add(&note, " at %lld", (long long)p->origin);
	}
	return json_string(note.text);
}

struct draws {
	struct mean over_floor;
	struct note ratios;
	json_t *layouts;
	uint64_t checked;
};

static void measure_draw(unsigned seed, struct draws draws[2], struct note *wrong)
{
	struct rig rig = rig_open(layout_random(seed, shrink()), NULL, false);
	struct floors floors = rig_floors(&rig);

	for (enum direction d = PACK; d <= UNPACK; d++) {
		struct series ours;
		double us;

		if (!rig_is_right(&rig, rig_move, d)) {
			note_add(wrong, " %s %u", direction_name(d), seed);
			continue;
		}
		ours = time_action(rig_move, &rig, true);
		us = median(&ours);
		mean_add(&draws[d].over_floor, us / floors.us[d]);
		note_add(&draws[d].ratios, " %u:%.2f", seed, us / floors.us[d]);
		draws[d].checked += rig.layout->size;
		json_array_append_new(draws[d].layouts,
				      json_pack("{ss so sf sf}", "layout", rig.layout->name,
						"shape", shape_text(&rig.layout->shape), "us", us,
						"floor", floors.us[d]));
	}
	rig_close(&rig);
}

void datatype_random(const void *unused)
{
	struct draws draws[2] = { { .layouts = json_array() }, { .layouts = json_array() } };
	struct note wrong = { 0 };

	(void)unused;
	for (unsigned i = 0; i < (settings.draw ? 1 : DRAWS); i++)
		measure_draw(settings.draw ? (unsigned)settings.draw : i + 1, draws, &wrong);
	for (enum direction d = PACK; d <= UNPACK; d++) {
		struct series ratio = mean_of(draws[d].over_floor);

		report(&(struct row){
			direction_name(d), "x floor", &ratio, .checked = draws[d].checked,
			.details = json_pack("{so so}", "note",
					     json_sprintf("by seed%s", draws[d].ratios.text),
					     "layouts", draws[d].layouts) });
	}
	if (*wrong.text)
		fail("wrong bytes, by seed:%s", wrong.text);
}
