/* What each request does: requests.c has those that change things, reports.c those that tell. */
#pragma once

#include "daemon/queue.h"
#include "daemon/rma/faults.h"
#include "daemon/tenant.h"

#define REPLY(KIND, member, body)                                                                  \
	((Gpudx__V1__Reply){ .base = PROTOBUF_C_MESSAGE_INIT(&gpudx__v1__reply__descriptor),       \
			     .kind_case = GPUDX__V1__REPLY__KIND_##KIND,                           \
			     .member = (body) })

/* Carries out `tenant->request`, and sees to its reply. */
void request_handle(struct tenant *tenant);

/* A Queue message with room for its parts. It points into the queue, and into itself. */
struct queue_report {
	Gpudx__V1__Queue message;
	Gpudx__V1__Error ended;
	Gpudx__V1__Drops drops[DROP_CAUSES], *drop_list[DROP_CAUSES];
	Gpudx__V1__RmaFacts rma;
	Gpudx__V1__Error fault;
	char fault_text[FAULT_TEXT_ROOM];
	Gpudx__V1__Drops faults[FAULT_CAUSES], *fault_list[FAULT_CAUSES];
};

Gpudx__V1__Queue *report_queue(struct queue *q, struct queue_report *report);
void report_status(struct tenant *viewer);
void report_devices(struct tenant *viewer);
void report_tenants(struct tenant *viewer, uint64_t after);
void report_queues(struct tenant *viewer, uint64_t after);
