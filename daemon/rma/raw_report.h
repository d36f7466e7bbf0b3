/* A set of raw queues as its tenant is told of it. */
#pragma once

#include "drivers/rma/raw.h"
#include "proto/wire.h"

#define RAW_POINTERS 5

struct raw_report {
	Gpudx__V1__RawSet message;
	Gpudx__V1__RawArea areas[RAW_MAX_AREAS], *area_list[RAW_MAX_AREAS];
	Gpudx__V1__RawQueue *queue_list[RAW_MAX_QUEUES];
	struct raw_queue_report {
		Gpudx__V1__RawQueue message;
		Gpudx__V1__RawPointer pointers[RAW_POINTERS], *pointer_list[RAW_POINTERS];
	} queues[RAW_MAX_QUEUES];
};

/* The caller's to free, or NULL. It points into the set's arrays. */
struct raw_report *raw_report(const struct raw_set *set);
