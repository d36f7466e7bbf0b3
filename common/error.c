#include "common/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/text.h"

void error_set(struct error *error, int code, const char *format, ...)
{
	char raw[sizeof(error->message)];
	va_list args;

	va_start(args, format);
	vsnprintf(raw, sizeof(raw), format, args);
	va_end(args);
	error->code = code > 0 ? code : EIO;
	text_printable(error->message, sizeof(error->message), raw, strlen(raw));
}

void error_set_errno(struct error *error, const char *format, ...)
{
	char what[sizeof(error->message)], buffer[64];
	int code = errno;
	va_list args;

	va_start(args, format);
	vsnprintf(what, sizeof(what), format, args);
	va_end(args);
	error_set(error, code, "%s: %s", what, strerror_r(code, buffer, sizeof(buffer)));
}
