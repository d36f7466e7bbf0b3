#include "daemon/rma/raw_report.h"

#include <assert.h>

static_assert((int)RAW_AREA_GPU == GPUDX__V1__RAW_AREA__KIND__GPU &&
		      (int)RAW_AREA_HOST == GPUDX__V1__RAW_AREA__KIND__HOST &&
		      (int)RAW_AREA_REGISTERS == GPUDX__V1__RAW_AREA__KIND__REGISTERS,
	      "the same kinds");

static void report_area(const struct raw_area *area, Gpudx__V1__RawArea *m)
{
	gpudx__v1__raw_area__init(m);
	m->kind = (Gpudx__V1__RawArea__Kind)area->kind;
	m->offset = area->offset;
	m->size = area->kind == RAW_AREA_GPU ? area->memory->size : area->size;
}

static void report_queue(const struct raw_queue *q, struct raw_queue_report *report)
{
	const struct raw_pointer pointers[RAW_POINTERS] = { q->ring, q->completions, q->doorbell,
							    q->record, q->scratch };
	Gpudx__V1__RawQueue *m = &report->message;

	gpudx__v1__raw_queue__init(m);
	m->geometry = (ProtobufCBinaryData){ sizeof(q->geometry), (uint8_t *)&q->geometry };
	m->pointers = report->pointer_list;
	m->n_pointers = RAW_POINTERS;
	for (size_t i = 0; i < RAW_POINTERS; i++) {
		gpudx__v1__raw_pointer__init(m->pointers[i] = &report->pointers[i]);
		m->pointers[i]->area = pointers[i].area;
		m->pointers[i]->offset = pointers[i].offset;
	}
}

struct raw_report *raw_report(const struct raw_set *set)
{
	struct raw_report *report = malloc(sizeof(*report));
	Gpudx__V1__RawSet *m;

	if (!report)
		return NULL;
	gpudx__v1__raw_set__init(m = &report->message);
	m->areas = report->area_list;
	m->n_areas = MIN(set->area_count, RAW_MAX_AREAS);
	m->queues = report->queue_list;
	m->n_queues = MIN(set->queue_count, RAW_MAX_QUEUES);
	for (size_t i = 0; i < m->n_areas; i++)
		report_area(&set->areas[i], m->areas[i] = &report->areas[i]);
	for (size_t i = 0; i < m->n_queues; i++) {
		report_queue(&set->queues[i], &report->queues[i]);
		m->queues[i] = &report->queues[i].message;
	}
	return report;
}
