/* Live rates: a frame every interval, whether or not the daemon is there. */
#include <stdio.h>
#include <string.h>
#include <time.h>

#include <gpudx/detail/sync.h>
#include <gpudx/packet.h>

#include "ctl/command.h"
#include "ctl/fetch.h"
#include "ctl/rates.h"
#include "ctl/screen.h"
#include "ctl/table.h"

#define WORKERS_A_LINE 7

static void write_ring(char cell[CELL_ROOM], const json_t *row)
{
	if (json_is_object(json_object_get(row, "ended")))
		snprintf(cell, CELL_ROOM, "ended");
	else if (strcmp(text_at(row, "direction"), "rma") == 0)
		snprintf(cell, CELL_ROOM, "-");
	else
		snprintf(cell, CELL_ROOM, "%.0f%%", 100 * real_at(row, "fill"));
}

static void write_causes(char cell[CELL_ROOM], const json_t *rates)
{
	char number[CELL_ROOM];
	const char *cause;
	json_t *rate;
	int used = 0;

	snprintf(cell, CELL_ROOM, "-");
	json_object_foreach((json_t *)rates, cause, rate) {
		if (json_number_value(rate) <= 0 || used > CELL_ROOM / 2)
			continue;
		as_rate.write(number, rate);
		used += snprintf(cell + used, CELL_ROOM - (size_t)used, "%s%.32s %.16s",
				 used ? ", " : "", cause, number);
	}
}

static const struct format as_ring = { write_ring, true };
static const struct format as_causes = { write_causes, false };

static void print_total(FILE *out, const json_t *frame, const char *direction)
{
	static const struct column parts[] = {
		{ "packets/s", "packets_per_s", &as_rate },
		{ "bits/s", "bits_per_s", &as_rate },
		{ "drops/s", "dropped_per_s", &as_rate },
	};
	const json_t *total = json_object_get(frame, direction);
	char cell[CELL_ROOM];

	fputs(direction, out);
	for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
		table_cell(cell, &parts[i], total);
		fprintf(out, " %7s %s", cell, parts[i].title);
	}
	if (real_at(total, "dropped_per_s") > 0) {
		write_causes(cell, json_object_get(total, "drops_per_s"));
		fprintf(out, ": %s", cell);
	}
	fputc('\n', out);
}

static void print_workers(FILE *out, const json_t *workers)
{
	json_t *worker;
	size_t i;

	fputs("Workers", out);
	json_array_foreach(workers, i, worker) {
		if (i > 0 && i % WORKERS_A_LINE == 0)
			fputs("\n       ", out);
		fprintf(out, " %3lld:", number_at(worker, "index"));
		if (json_is_null(json_object_get(worker, "load")))
			fputs("    -", out);
		else
			fprintf(out, " %3.0f%%", 100 * real_at(worker, "load"));
	}
	fputc('\n', out);
}

static double offered(const json_t *row)
{
	return real_at(row, "packets_per_s") + real_at(row, "dropped_per_s");
}

static int busiest_first(const void *left, const void *right)
{
	const json_t *a = *(json_t *const *)left, *b = *(json_t *const *)right;

	if (offered(a) != offered(b))
		return offered(a) > offered(b) ? -1 : 1;
	return (number_at(a, "id") > number_at(b, "id")) -
	       (number_at(a, "id") < number_at(b, "id"));
}

static json_t *sorted(const json_t *rows)
{
	size_t count = json_array_size(rows);
	autofree json_t **order = (json_t **)calloc(count + 1, sizeof(json_t *));
	json_t *result = order ? json_array() : NULL;

	if (!result)
		return NULL;
	for (size_t i = 0; i < count; i++)
		order[i] = json_array_get(rows, i);
	qsort((void *)order, count, sizeof(json_t *), busiest_first);
	for (size_t i = 0; i < count; i++)
		json_array_append(result, order[i]);
	return result;
}

static bool has_rma(const json_t *rows)
{
	json_t *row;
	size_t i;

	json_array_foreach(rows, i, row)
		if (strcmp(text_at(row, "direction"), "rma") == 0)
			return true;
	return false;
}

static void print_frame(FILE *out, const json_t *frame)
{
	/* A narrow window cuts from the right, so what a tenant can make long comes last. */
	static const struct column columns[] = {
		{ "QUEUE", "id", &as_count },
		{ "DIR", "direction", &as_text },
		{ "WKR", "worker", &as_count },
		{ "PKT/S", "packets_per_s", &as_rate },
		{ "BIT/S", "bits_per_s", &as_rate },
		{ "RING", NULL, &as_ring },
		{ "DROP/S", "drops_per_s", &as_causes },
		{ "URL", "url", &as_text },
		{ "TENANT", "tenant", &as_count },
		{ "NAME", "name", &as_text },
		{ 0 },
	};
	json_auto_t *queues = sorted(json_object_get(frame, "queues"));
	time_t when = (time_t)real_at(frame, "time");
	char clock[16], uptime[CELL_ROOM];
	struct tm local;

	strftime(clock, sizeof(clock), "%T", localtime_r(&when, &local));
	if (text_at(frame, "error")) {
		fprintf(out, "%s  %s\n", clock, text_at(frame, "error"));
		return;
	}
	as_duration.write(uptime, json_object_get(frame, "uptime_s"));
	fprintf(out, "%s  gpudxd pid %lld, up %s, tenants %lld, queues %zu\n", clock,
		number_at(frame, "pid"), uptime, number_at(frame, "tenants"),
		json_array_size(queues));
	print_total(out, frame, "rx");
	print_total(out, frame, "tx");
	if (has_rma(queues))
		print_total(out, frame, "rma");
	print_workers(out, json_object_get(frame, "workers"));
	fputc('\n', out);
	table_write(out, columns, queues);
}

static int show_in_place(const json_t *frame, struct error *error)
{
	char *text = NULL;
	size_t size;
	FILE *out = open_memstream(&text, &size);

	if (out)
		print_frame(out, frame);
	if (!out || (ferror(out) | fclose(out))) {
		free(text);
		return fail(error, ENOMEM, "out of memory");
	}
	screen_show(text);
	return 0;
}

static int show_below(const json_t *frame, bool json, struct error *error)
{
	if (json)
		json_dumpf(frame, stdout, JSON_COMPACT | JSON_REAL_PRECISION(13));
	else
		print_frame(stdout, frame);
	if (putchar('\n') == EOF || fflush(stdout) == EOF)
		return fail_errno(error, "cannot write the output");
	return 0;
}

struct watch {
	const char *socket;
	struct rpc rpc;
	struct sample last;
};

/* Behind a new connection may be a new daemon, with the same ids: so it starts afresh. */
static int take_sample(struct watch *w, struct sample *ret, struct error *error)
{
	int r;

	if (w->last.status && sample_take(&w->rpc, ret, error) == 0)
		return 0;
	sample_clear(&w->last);
	rpc_close(&w->rpc);
	r = rpc_connect(&w->rpc, w->socket, error);
	return r < 0 ? r : sample_take(&w->rpc, ret, error);
}

static int next_frame(struct watch *w, json_t *frame, struct error *error)
{
	struct sample now = { 0 };
	struct timespec time;
	struct error why;
	bool reached = take_sample(w, &now, &why) == 0;
	int r;

	clock_gettime(CLOCK_REALTIME, &time);
	r = add_members(
		frame,
		OBJECT({ "time", json_real((double)time.tv_sec + (double)time.tv_nsec / 1e9) },
		       { "error", printable_or_null(reached ? "" : why.message) }),
		error);
	if (r == 0 && reached)
		r = rates_between(&w->last, &now, frame, error);
	sample_clear(&w->last);
	w->last = now;
	return r;
}

/* After a stall, such as Ctrl-Z, no frames are made up for. Returns the time that was due. */
static uint64_t await_turn(uint64_t previous, uint64_t interval)
{
	uint64_t due = MAX(previous + interval, gpudx_now() + interval / 2);
	struct timespec until = { (time_t)(due / GPUDX_SECOND), (long)(due % GPUDX_SECOND) };

	while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL) == EINTR)
		continue;
	return due;
}

static int watch(const struct invocation *call, struct error *error)
{
	struct watch w = { .socket = call->socket, .rpc.fd = -1 };
	bool in_place = !call->json && screen_is_possible();
	int r = take_sample(&w, &w.last, error);
	uint64_t due = gpudx_now();

	if (r == 0 && in_place)
		r = screen_open(error);
	/* An empty screen for a whole interval would look like a hang. */
	if (r == 0 && in_place) {
		json_auto_t *frame = OBJECT({ "time", json_real((double)time(NULL)) });

		r = rates_between(&(struct sample){ 0 }, &w.last, frame, error);
		if (r == 0)
			r = show_in_place(frame, error);
	}
	for (uint64_t n = 0; r == 0 && (!call->count || n < call->count); n++) {
		json_auto_t *frame = json_object();

		due = await_turn(due, call->interval_ns);
		r = next_frame(&w, frame, error);
		if (r == 0)
			r = in_place ? show_in_place(frame, error)
				     : show_below(frame, call->json, error);
	}
	screen_close();
	sample_clear(&w.last);
	rpc_close(&w.rpc);
	return r;
}

const struct command top_command = {
	.name = "top",
	.summary = "live rates, drops, ring occupancy and worker load",
	.main = watch,
};
