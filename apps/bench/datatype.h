/* The cases of the datatype benchmark. */
#pragma once

#include "datatype_rig.h"

/* `number` points at that of a standard layout. */
void datatype_standard(const void *number);
void datatype_means(const void *unused);
void datatype_random(const void *unused);
void datatype_rates(const void *unused);

void datatype_small(const void *unused);
void datatype_faces(const void *unused);
void datatype_commit(const void *unused);
void datatype_pinned(const void *unused);

/* Times PyTorch on the standard layouts that this run includes, and saves the figures. */
void datatype_peers(const void *unused);

/* A failed case takes its process with it, so what later cases need is kept in files. */
void figures_save(const char *kind, unsigned number, json_t *figures);

/* NULL if there are none. */
json_t *figures_load(const char *kind, unsigned number);

static inline const char *direction_name(enum direction direction)
{
	return direction == PACK ? "pack" : "unpack";
}
