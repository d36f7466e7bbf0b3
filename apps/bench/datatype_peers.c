/* PyTorch's figures, from datatype_torch.py, which is given each layout's shape. */
#include <limits.h>
#include <poll.h>

#include "datatype.h"
#include "frames_script.h"
#include "runner.h"

#define IMPORT_SECONDS 60

/* Valid until the next call. */
static const char *scratch_path(const char *kind, unsigned number)
{
	static char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s-%u", scratch_folder(), kind, number);
	return path;
}

void figures_save(const char *kind, unsigned number, json_t *figures)
{
	must(json_dump_file(figures, scratch_path(kind, number), 0), "saving figures");
	json_decref(figures);
}

json_t *figures_load(const char *kind, unsigned number)
{
	return json_load_file(scratch_path(kind, number), 0, NULL);
}

/* The name of a file that holds the table, or NULL if there is no table. */
static json_t *table_json(const int64_t *table, int64_t count)
{
	static unsigned tables;
	const char *path = scratch_path("table", tables++);
	FILE *file;

	if (!table)
		return NULL;
	file = fopen(path, "we");
	if (!file || fwrite(table, (size_t)count * sizeof(*table), 1, file) != 1 || fclose(file))
		must(-1, path);
	return json_string(path);
}

static json_t *layout_json(unsigned number, const struct layout *layout)
{
	const struct shape *shape = &layout->shape;
	json_t *parts = json_array();

	for (const struct part *p = shape->parts; p < shape->parts + shape->count; p++) {
		json_t *loops = json_array();

		for (int i = 0; i < MAX_LOOPS && p->loops[i].count; i++)
			json_array_insert_new(loops, 0,
					      json_pack("[II]", (json_int_t)p->loops[i].count,
							(json_int_t)p->loops[i].stride));
		json_array_append_new(
			parts,
			json_pack("{sI sI sI so so? so?}", "origin", (json_int_t)p->origin, "block",
				  (json_int_t)p->block, "size", (json_int_t)p->size, "loops", loops,
				  "places", table_json(p->places, p->entries), "starts",
				  table_json(p->starts, p->entries + 1)));
	}
	return json_pack("{si sI so}", "number", number, "span", (json_int_t)layout->span, "parts",
			 parts);
}

static json_t *chosen_layouts(void)
{
	json_t *layouts = json_array();

	for (unsigned number = 1; number <= LAYOUTS; number++) {
		char pattern[32];
		struct layout *layout;

		snprintf(pattern, sizeof(pattern), "datatype/%02u-*", number);
		if (!runner_will_run(pattern))
			continue;
		layout = layout_standard(number, shrink());
		json_array_append_new(layouts, layout_json(number, layout));
		layout_free(layout);
	}
	return layouts;
}

/* From a cold disk, importing PyTorch takes longer than the runner waits for a silent case. */
static void wait_for_import(const struct script *script)
{
	struct pollfd lines = { .fd = fileno(script->lines), .events = POLLIN };

	for (int seconds = 0; seconds < IMPORT_SECONDS && poll(&lines, 1, 1000) == 0; seconds++)
		runner_send("alive", json_true());
}

void datatype_peers(const void *unused)
{
	const char *const arguments[] = { "--device", ON_GPU ? "cuda" : "cpu", NULL };
	struct script script;
	json_t *layouts;
	size_t left;

	(void)unused;
	if (!settings.peers) {
		report_skipped("peers=0");
		return;
	}
	if (!python_has("torch"))
		return;
	script_start(&script, "datatype_torch.py", arguments);
	layouts = chosen_layouts();
	left = json_array_size(layouts);
	script_ask(&script, layouts);
	wait_for_import(&script);
	while (left) {
		json_t *answer = script_answer(&script),
		       *trouble = json_object_get(answer, "trouble");

		runner_send("alive", json_true());
		if (json_is_string(trouble))
			report_skipped(json_string_value(trouble));
		if (json_object_get(answer, "number")) {
			figures_save("torch", (unsigned)answer_number(answer, "number"),
				     json_incref(answer));
			left--;
		}
		json_decref(answer);
	}
	script_stop(&script);
}
