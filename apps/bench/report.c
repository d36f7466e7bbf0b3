#include "report.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

#include "process.h"
#include "runner.h"
#include "threads.h"
#include "udp.h"

void series_add(struct series *series, double value)
{
	if (isnan(value))
		return;
	if (series->count == MAX_REPEATS || isinf(value))
		fail("a series cannot take the value %g", value);
	series->values[series->count++] = value;
}

static int compare_doubles(const void *a, const void *b)
{
	double x = *(const double *)a, y = *(const double *)b;

	return (x > y) - (x < y);
}

double percentile(double *values, size_t count, double fraction)
{
	if (count == 0)
		return NAN;
	qsort(values, count, sizeof(*values), compare_doubles);
	return values[(size_t)ceil(fraction * (double)count) - 1];
}

double median(const struct series *series)
{
	struct series sorted = *series;
	double lower = percentile(sorted.values, sorted.count, 0.5);

	return (lower + sorted.values[sorted.count / 2]) / 2;
}

static json_t *runs_json(const struct series *series)
{
	json_t *runs = json_array();

	for (size_t i = 0; i < series->count; i++)
		json_array_append_new(runs, json_real(series->values[i]));
	return runs;
}

static json_t *target_json(const struct row *row)
{
	double value = median(row->ours), amount = row->target.amount, limit = amount;
	const struct series *first = row->beside[0].series;
	double base = first ? median(first) : NAN;
	json_t *text = NULL;
	bool met = false;

	switch (row->target.kind) {
	case TARGET_NONE:
		return NULL;
	case TARGET_AT_LEAST:
		text = json_sprintf(">= %g", amount);
		met = value >= limit;
		break;
	case TARGET_UNDER:
		text = json_sprintf("< %g", amount);
		met = value < limit;
		break;
	case TARGET_AT_LEAST_TIMES:
		text = json_sprintf(">= %gx", amount);
		limit = base * amount;
		met = value >= limit;
		break;
	case TARGET_AT_MOST_TIMES:
		text = json_sprintf("<= %gx", amount);
		limit = base * amount;
		met = value <= limit;
		break;
	case TARGET_AT_MOST_PLUS:
		text = json_sprintf("<= +%g", amount);
		limit = base + amount;
		met = value <= limit;
		break;
	}
	/* With nothing to compare with, there is no verdict. */
	if (isnan(limit)) {
		json_decref(text);
		return NULL;
	}
	return json_pack("{so sf sb}", "text", text, "limit", limit, "met", met);
}

void report(const struct row *row)
{
	json_t *beside;

	if (row->ours->count == 0) {
		json_decref(row->details);
		runner_send("skipped", json_sprintf("no run gave a figure for '%s'", row->figure));
		return;
	}
	beside = json_array();
	for (size_t i = 0; i < ARRAY_SIZE(row->beside); i++) {
		const struct series *series = row->beside[i].series;

		if (series && series->count)
			json_array_append_new(beside,
					      json_pack("{ss sf so}", "name", row->beside[i].name,
							"value", median(series), "runs",
							runs_json(series)));
	}
	runner_send("row",
		    json_pack("{ss ss sf so so so? sI so*}", "figure", row->figure, "unit",
			      row->unit, "value", median(row->ours), "runs", runs_json(row->ours),
			      "beside", beside, "target", target_json(row), "checked",
			      (json_int_t)row->checked, "details", row->details));
}

void report_skipped(const char *why)
{
	runner_send("skipped", json_string(why));
}

json_t *machine_facts(json_t *gpu, const char *why_no_gpu)
{
	json_t *order = json_array();
	struct utsname system;
	char cpu[128];

	must(uname(&system), "uname");
	if (!read_field("/proc/cpuinfo", "model name", cpu, sizeof(cpu)))
		snprintf(cpu, sizeof(cpu), "%s", system.machine);
	for (unsigned i = 0; i < cpu_count(); i++)
		json_array_append_new(order, json_integer(cpu_of(i)));
	return json_pack("{ss so? ss? ss si so ss sI sb}", "memory", gpu ? "gpu" : "host", "gpu",
			 gpu, "why_no_gpu", gpu ? NULL : why_no_gpu, "cpu", cpu, "cores",
			 core_count(), "cpus", order, "linux", system.release, "socket_buffer",
			 (json_int_t)udp_buffer_bytes(), "private_daemon", daemon_is_private());
}

static const char *text_of(const json_t *object, const char *key)
{
	const char *text = json_string_value(json_object_get(object, key));

	return text ? text : "";
}

static double number_of(const json_t *object, const char *key)
{
	return json_number_value(json_object_get(object, key));
}

void print_heading(FILE *out, const json_t *machine)
{
	const json_t *gpu = json_object_get(machine, "gpu");

	if (json_is_object(gpu))
		fprintf(out, "%s", text_of(gpu, "name"));
	else
		fprintf(out, "Host path (%s)", text_of(machine, "why_no_gpu"));
	fprintf(out, "; %s, %zu CPUs on %g cores; Linux %s\n\n", text_of(machine, "cpu"),
		json_array_size(json_object_get(machine, "cpus")), number_of(machine, "cores"),
		text_of(machine, "linux"));
	fprintf(out, "%-20s %-12s %8s %-7s %-8s %-6s  %s\n", "CASE", "FIGURE", "GPUDX", "",
		"TARGET", "", "BESIDE");
	fflush(out);
}

/* Three significant digits or more. */
static int decimals(double value)
{
	return value >= 100 ? 0 : value >= 10 ? 1 : value >= 1 ? 2 : 3;
}

void print_row(FILE *out, const json_t *row)
{
	const json_t *target = json_object_get(row, "target"), *other;
	const char *verdict = json_is_true(json_object_get(target, "met")) ? "met" : "missed";
	const char *note = text_of(json_object_get(row, "details"), "note");
	double value = number_of(row, "value");
	size_t i;

	fprintf(out, "%-20s %-12s %8.*f %-7s %-8s %-6s", text_of(row, "case"),
		text_of(row, "figure"), decimals(value), value, text_of(row, "unit"),
		text_of(target, "text"), json_is_object(target) ? verdict : "");
	json_array_foreach(json_object_get(row, "beside"), i, other) {
		double base = number_of(other, "value");

		fprintf(out, "%s%s %.*f", i ? ", " : "  ", text_of(other, "name"), decimals(base),
			base);
		if (i == 0 && strchr(text_of(target, "text"), '+'))
			fprintf(out, " (%+.1f)", value - base);
		else if (i == 0 && base > 0)
			fprintf(out, " (%.2fx)", value / base);
	}
	if (*note)
		fprintf(out, "; %s", note);
	fputc('\n', out);
	fflush(out);
}
