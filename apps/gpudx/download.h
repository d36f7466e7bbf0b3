#ifndef GPUDX_DOWNLOAD_H
#define GPUDX_DOWNLOAD_H

#include "commands.h"

/* Returns a frame's data in host memory, valid until the next call; or NULL, having said why. */
const void *download(const struct gpudx_frame *frame);

/* Frees that memory. */
void download_end(void);

#endif
