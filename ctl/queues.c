#include <stdio.h>
#include <string.h>

#include "ctl/command.h"
#include "ctl/fetch.h"
#include "ctl/table.h"

static json_t *by_cause(Gpudx__V1__Drops *const *list, size_t count)
{
	json_auto_t *drops = json_object();

	for (size_t i = 0; i < count; i++) {
		json_auto_t *cause = printable(list[i]->cause);

		if (json_object_set_new(drops, json_string_value(cause), number(list[i]->packets)) <
		    0)
			return NULL;
	}
	return json_incref(drops);
}

static json_t *ending_of(const Gpudx__V1__Error *ended)
{
	if (!ended)
		return json_null();
	return OBJECT({ "errno", number(ended->code) }, { "message", printable(ended->message) });
}

static json_t *rma_of(const Gpudx__V1__RmaFacts *rma)
{
	if (!rma)
		return json_null();
	return OBJECT({ "channels", number(rma->channels) }, { "peers", number(rma->peers) },
		      { "handles", number(rma->handles) }, { "fault", ending_of(rma->fault) },
		      { "faults", by_cause(rma->faults, rma->n_faults) });
}

static json_t *row_of(const Gpudx__V1__Queue *q)
{
	const char *direction = q->rma                                     ? "rma"
				: q->direction == GPUDX__V1__DIRECTION__RX ? "rx"
									   : "tx";
	const char *memory = q->memory == GPUDX__V1__MEMORY__GPU ? "gpu" : "host";
	uint64_t dropped = 0;

	for (size_t i = 0; i < q->n_drops; i++)
		dropped += q->drops[i]->packets;
	return OBJECT({ "id", number(q->id) }, { "tenant", number(q->tenant) },
		      { "direction", json_string(direction) }, { "url", printable(q->url) },
		      { "device", printable(q->device) }, { "driver", printable(q->driver) },
		      { "memory", json_string(memory) }, { "data", printable(q->data) },
		      { "doorbell", printable(q->doorbell) }, { "why", printable_or_null(q->why) },
		      { "worker", number(q->worker) }, { "slots", number(q->slots) },
		      { "slots_used", number(q->slots_used) }, { "fill", json_real(q->fill) },
		      { "ring_bytes", number(q->ring_bytes) },
		      { "burst_bytes", number(q->burst_bytes) }, { "packets", number(q->packets) },
		      { "bytes", number(q->bytes) }, { "dropped", number(dropped) },
		      { "drops", by_cause(q->drops, q->n_drops) }, { "ended", ending_of(q->ended) },
		      { "link_down", json_boolean(q->link_down) }, { "rma", rma_of(q->rma) });
}

static int fetch_page(struct rpc *rpc, Gpudx__V1__Page *page, json_t *rows, struct error *error)
{
	Gpudx__V1__Request request = GPUDX__V1__REQUEST__INIT;
	autoreply Gpudx__V1__Reply *reply = NULL;
	int r;

	request.kind_case = GPUDX__V1__REQUEST__KIND_LIST_QUEUES;
	request.list_queues = page;
	r = rpc_call(rpc, &request, GPUDX__V1__REPLY__KIND_QUEUES, &reply, NULL, error);
	for (size_t i = 0; r == 0 && i < reply->queues->n_queues; i++)
		r = add_row(rows, row_of(reply->queues->queues[i]), error);
	return r < 0 ? r : reply->queues->more;
}

static int run(struct rpc *rpc, uint64_t id, json_t *result, struct error *error)
{
	(void)id;
	return fetch_pages(rpc, fetch_page, result, "queues", error);
}

#define append(cell, ...) snprintf((cell) + strlen(cell), CELL_ROOM - strlen(cell), __VA_ARGS__)

static void write_path(char cell[CELL_ROOM], const json_t *row)
{
	snprintf(cell, CELL_ROOM, "%s/%s/%s/%s", text_at(row, "driver"), text_at(row, "memory"),
		 text_at(row, "data"), text_at(row, "doorbell"));
	if (number_at(row, "note"))
		append(cell, " [%lld]", number_at(row, "note"));
}

static void write_slots(char cell[CELL_ROOM], const json_t *row)
{
	const json_t *rma = json_object_get(row, "rma");

	if (json_is_object(json_object_get(row, "ended")))
		snprintf(cell, CELL_ROOM, "ended");
	else if (json_is_object(rma))
		snprintf(cell, CELL_ROOM, "%lld peer%s", number_at(rma, "peers"),
			 number_at(rma, "peers") == 1 ? "" : "s");
	else
		snprintf(cell, CELL_ROOM, "%lld/%lld", number_at(row, "slots_used"),
			 number_at(row, "slots"));
}

static void write_drops(char cell[CELL_ROOM], const json_t *row)
{
	const char *cause, *separator = ": ";
	json_t *packets;

	snprintf(cell, CELL_ROOM, "%lld", number_at(row, "dropped"));
	json_object_foreach(json_object_get(row, "drops"), cause, packets) {
		if (json_integer_value(packets) == 0)
			continue;
		append(cell, "%s%s %lld", separator, cause, json_integer_value(packets));
		separator = ", ";
	}
}

/* Many queues share one reason for their path, so the reasons become numbered notes. */
static json_t *number_the_reasons(json_t *rows)
{
	json_t *notes = json_object(), *row;
	size_t i;

	json_array_foreach(rows, i, row) {
		const char *why = text_at(row, "why");

		if (!why)
			continue;
		if (!json_object_get(notes, why))
			json_object_set_new(notes, why, number(json_object_size(notes) + 1));
		json_object_set(row, "note", json_object_get(notes, why));
	}
	return notes;
}

static void print(json_t *result)
{
	static const struct format as_path = { write_path, false };
	static const struct format as_slots = { write_slots, true };
	static const struct format as_drops = { write_drops, false };
	static const struct column columns[] = {
		{ "ID", "id", &as_count },           { "TENANT", "tenant", &as_count },
		{ "DIR", "direction", &as_text },    { "URL", "url", &as_text },
		{ "PATH", NULL, &as_path },          { "SLOTS", NULL, &as_slots },
		{ "PACKETS", "packets", &as_count }, { "BYTES", "bytes", &as_size },
		{ "DROPPED", NULL, &as_drops },      { 0 },
	};
	json_t *rows = json_object_get(result, "queues"), *row, *note;
	json_auto_t *notes = number_the_reasons(rows);
	const char *why;
	size_t i;

	table_write(stdout, columns, rows);
	if (json_object_size(notes))
		putchar('\n');
	json_object_foreach(notes, why, note)
		printf("[%lld] %s\n", json_integer_value(note), why);
	json_array_foreach(rows, i, row) {
		why = text_at(json_object_get(row, "ended"), "message");
		if (why)
			printf("Queue %lld ended: %s\n", number_at(row, "id"), why);
		if (json_is_true(json_object_get(row, "link_down")))
			printf("Queue %lld has no link on device %s\n", number_at(row, "id"),
			       text_at(row, "device"));
		why = text_at(json_object_get(json_object_get(row, "rma"), "fault"), "message");
		if (why)
			printf("Queue %lld has a fault: %s\n", number_at(row, "id"), why);
	}
}

const struct command queues_command = {
	.name = "queues",
	.summary = "each queue's path, traffic and drops",
	.run = run,
	.print = print,
};
