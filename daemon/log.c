#include "daemon/log.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define SD_JOURNAL_SUPPRESS_LOCATION
#include <systemd/sd-journal.h>

#include <gpudx/detail/sync.h>
#include <gpudx/packet.h>

#include "common/text.h"

#define BURST 100
#define INTERVAL (10 * GPUDX_SECOND)

static bool to_journal;

void log_init(void)
{
	const char *stream = getenv("JOURNAL_STREAM");
	char ours[48];
	struct stat st;

	if (!stream || fstat(STDERR_FILENO, &st) < 0)
		return;
	snprintf(ours, sizeof(ours), "%ju:%ju", (uintmax_t)st.st_dev, (uintmax_t)st.st_ino);
	to_journal = strcmp(stream, ours) == 0;
}

static int journal(int level, const struct log_subject *s, const char *line)
{
	if (!s)
		return sd_journal_send("MESSAGE=%s", line, "PRIORITY=%d", level, NULL);
	return sd_journal_send("MESSAGE=%s", line, "PRIORITY=%d", level, "GPUDX_TENANT=%" PRIu64,
			       s->tenant, "GPUDX_TENANT_NAME=%s", s->name, "GPUDX_UID=%u",
			       s->peer.uid, "GPUDX_PID=%d", s->peer.pid, NULL);
}

static PRINTF_LIKE(3, 0) void write_line(int level, const struct log_subject *s, const char *format,
					 va_list args)
{
	const char *label = level <= LOG_ERR ? "error: " : level == LOG_WARNING ? "warning: " : "";
	char raw[1024], line[sizeof(raw)];
	int at = 0;

	if (s && s->tenant)
		at = snprintf(raw, sizeof(raw),
			      "tenant %" PRIu64 " '%s' (uid %u, pid %d): ", s->tenant, s->name,
			      s->peer.uid, s->peer.pid);
	else if (s)
		at = snprintf(raw, sizeof(raw), "uid %u, pid %d: ", s->peer.uid, s->peer.pid);
	vsnprintf(raw + at, sizeof(raw) - (size_t)at, format, args);
	text_printable(line, sizeof(line), raw, strlen(raw));
	if (!to_journal || journal(level, s, line) < 0)
		fprintf(stderr, "gpudxd: %s%s\n", label, line);
}

void log_line(int level, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	write_line(level, NULL, format, args);
	va_end(args);
}

void log_limited(int level, const struct log_subject *subject, const char *format, ...)
{
	static struct allowance {
		uint64_t since, count;
	} by_user[61];
	struct allowance *a = &by_user[subject ? subject->peer.uid % ARRAY_SIZE(by_user) : 0];
	uint64_t now = gpudx_now();
	va_list args;

	if (now - a->since > INTERVAL) {
		if (a->count > BURST)
			log_line(LOG_WARNING, "left out %" PRIu64 " lines about tenants",
				 a->count - BURST);
		*a = (struct allowance){ now, 0 };
	}
	if (++a->count > BURST)
		return;
	va_start(args, format);
	write_line(level, subject, format, args);
	va_end(args);
}
