/* Who posts an RMA queue's operations to the NIC. */
#pragma once

#include "common/error.h"

/* A driver that offers the choice lists { DOORBELL_KEY, doorbell_check } among its keys. */
#define DOORBELL_KEY "doorbell"

enum doorbell {
	DOORBELL_CPU,
	DOORBELL_GPU,
	DOORBELL_DPA,
};

extern const char *const doorbell_names[DOORBELL_DPA + 1];

int doorbell_check(const char *value, struct error *error);

/* DOORBELL_CPU for NULL. */
enum doorbell doorbell_parse(const char *value);
