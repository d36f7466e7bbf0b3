/* One printable line an event, on standard error. Any thread may log. */
#pragma once

#include <syslog.h>

#include "common/util.h"

/* `level` is one of syslog's. */
void log_line(int level, const char *format, ...) PRINTF_LIKE(2, 3);

/* For what a tenant can cause at will: lines past a rate are counted, not written. */
void log_limited(int level, const char *format, ...) PRINTF_LIKE(2, 3);
