/*
 * Questions whose answer may never come. Each is asked in a child, which has the doctor's timeout.
 */
#pragma once

#include "doctor/doctor.h"

#define PROBE_MAX_GPUS 32

struct cuda_answer {
	struct error error; /* its code is 0 on success */
	int count;
	struct {
		char model[96], address[16];
		bool dma_buf;
	} gpus[PROBE_MAX_GPUS];
};

void probe_cuda(const struct doctor *d, struct cuda_answer *answer);
