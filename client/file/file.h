/* What stands in for the daemon behind a `file:` queue: a thread that reads into a ring. */
#pragma once

#include <gpudx/gpudx.h>

#include "common/error.h"
#include "dataplane/ring.h"

struct file;

bool file_is_url(const char *url);

/* `wanted` gives the ring's size. Reading begins with file_start(). */
int file_open(const char *url, const struct gpudx_queue_options *wanted, struct file **ret,
	      struct error *error);
int file_start(struct file *file, struct error *error);

/* Ends the thread and frees the ring. Takes NULL. */
void file_close(struct file *file);

const struct ring *file_ring(const struct file *file);

/* The consumer's end of the ring's bell. The caller owns it. */
int file_take_bell(struct file *file);

/* Each fills in the fields that a file knows about. */
void file_describe(const struct file *file, struct gpudx_queue_info *info);
void file_count(const struct file *file, struct gpudx_queue_stats *stats);

/* As gpudx_queue_get_flows(). */
int file_flows(struct file *file, struct gpudx_flow *flows, unsigned max);

/* Why reading has ended, or NULL if it has not. */
const struct error *file_ending(const struct file *file);
