/* Moving layouts with the CPU. Ranges lie within the layouts. Nothing here allocates. */
#pragma once

#include <sys/uio.h>

#include <gpudx/detail/walk.h>

void host_pack(const struct gpudx_layout *from, uint64_t offset, void *packed, uint64_t size);
void host_unpack(const struct gpudx_layout *to, uint64_t offset, const void *packed, uint64_t size);

/* Both have the same size. */
void host_copy(const struct gpudx_layout *to, const struct gpudx_layout *from);

/* As gpudx_view_iovec(). */
int layout_iovec(const struct gpudx_layout *layout, uint64_t *offset, struct iovec *runs, int max);
