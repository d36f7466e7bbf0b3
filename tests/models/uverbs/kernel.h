/* What the mock's own files share. */
#pragma once

#include "tests/models/uverbs/uverbs.h"

#define UVERBS_MAJOR 231
#define UVERBS_FIRST_MINOR 192

/* Makes the tree that SYSFS_PATH names, once. */
void sysfs_make(void);

/* Starts from NULL, and ends with it. */
struct uverbs_context *context_after(const struct uverbs_context *previous);

int command_run(struct uverbs_context *context, struct ib_uverbs_ioctl_hdr *ioctl);
void objects_close(struct uverbs_context *context);

extern const struct uverbs_handler device_handlers[], memory_handlers[];
