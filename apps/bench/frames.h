/* The cases of the frames benchmark. Each takes a `struct signal`. */
#pragma once

#include "frames_signal.h"

/* The format that a stream of this signal is opened with; valid until the next call. */
const char *signal_format(const struct signal *signal);

/* Steps in a frame of about `frame` bytes of payload, by the knob. */
uint32_t signal_steps(const struct signal *signal);

void frames_from_gpu(const void *signal);
void frames_from_pinned(const void *signal);
void frames_to_torch(const void *arg); /* chooses the channels itself */
void frames_against_spead2(const void *signal);
