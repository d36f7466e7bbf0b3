/* SIGINT, SIGTERM and SIGHUP, as requests to finish. */
#ifndef GPUDX_STOP_H
#define GPUDX_STOP_H

#include <stdbool.h>

/* From now on. Another signal, over a second after the first, kills a program that is stuck. */
void stop_on_signals(void);

bool stop_requested(void);

#endif
