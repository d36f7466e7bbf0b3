/* Moving layouts with kernels. Every call here needs the GPU's context to be current. */
#pragma once

#include "client/gpu.h"
#include "dataplane/types/form.h"

/* What a GPU needs of one form: its image, and tables for its lists. */
struct plan;

/* Also loads the kernels. The form must outlive the plan. */
int plan_create(const struct gpu *gpu, const struct form *form, struct plan **ret,
		struct error *error);
void plan_destroy(struct plan *plan);

/* Points a layout's `body` at the GPU's copy of the image. */
void plan_relocate(const struct plan *plan, struct gpudx_layout *layout);

struct side {
	struct gpudx_layout layout; /* from form_layout(), with a `first` that kernels can use */
	const struct plan *plan;    /* NULL for packed bytes */
	uint64_t offset;            /* where in the layout the move starts */
	bool is_across_pcie;        /* pinned host memory */
};

/* Gathers moves, which are in no order, into few launches. It lives on the stack. */
struct launcher {
	struct cuda_stream *stream;
	_Alignas(16) char room[4160];
};

void launcher_start(struct launcher *launcher, struct cuda_stream *stream);

/* At least one side has a plan. It neither allocates nor waits. */
int launcher_add(struct launcher *launcher, const struct side *to, const struct side *from,
		 uint64_t size, struct error *error);
int launcher_finish(struct launcher *launcher, struct error *error);
