/* Prometheus metrics: metrics_http.c serves them, and metrics_text.c writes them. */
#pragma once

#include <stdio.h>

#include "daemon/daemon.h"

/* Serves /metrics at ADDRESS:PORT, on the control thread. */
int metrics_start(struct daemon *daemon, const char *address, struct error *error);

/* Harmless if it never started. */
void metrics_stop(struct daemon *daemon);

/* ADDRESS:PORT with the port that was picked, or "". */
const char *metrics_address(const struct daemon *daemon);

void metrics_note_request(struct daemon *daemon, uint64_t ns);

void metrics_write(struct daemon *daemon, FILE *out);
