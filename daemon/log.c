#include "daemon/log.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include <gpudx/packet.h>
#include <gpudx/sync.h>

#include "common/text.h"

#define BURST 100
#define INTERVAL (10 * GPUDX_SECOND)

static PRINTF_LIKE(2, 0) void write_line(int level, const char *format, va_list args)
{
	const char *label = level <= LOG_ERR ? "error: " : level == LOG_WARNING ? "warning: " : "";
	char raw[1024], line[sizeof(raw)];

	vsnprintf(raw, sizeof(raw), format, args);
	text_printable(line, sizeof(line), raw, strlen(raw));
	fprintf(stderr, "gpudxd: %s%s\n", label, line);
}

void log_line(int level, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	write_line(level, format, args);
	va_end(args);
}

void log_limited(int level, const char *format, ...)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static uint64_t since, count;
	uint64_t now = gpudx_now(), skipped = 0;
	va_list args;
	bool allowed;

	pthread_mutex_lock(&lock);
	if (now - since > INTERVAL) {
		skipped = count - MIN(count, BURST);
		since = now;
		count = 0;
	}
	allowed = ++count <= BURST;
	pthread_mutex_unlock(&lock);

	if (skipped)
		log_line(LOG_WARNING, "left out %ju lines about tenants", (uintmax_t)skipped);
	if (allowed) {
		va_start(args, format);
		write_line(level, format, args);
		va_end(args);
	}
}
