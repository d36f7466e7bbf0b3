#include "fail.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "client.h"

static _Thread_local char sentence[512];

int matmul_fail(int status, const char *format, ...)
{
	char text[sizeof(sentence)]; /* an argument may be the last sentence */
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);

	/* File names and URLs end up on terminals. */
	for (char *c = text; *c; c++)
		if ((unsigned char)*c < ' ' || *c == 0x7f)
			*c = '?';
	snprintf(sentence, sizeof(sentence), "%s", text);
	return status;
}

void matmul_stuck(const char *what)
{
	fprintf(stderr, "gpudx-matmul: %s has been stuck for %d s\n", what, STUCK_SECONDS);
	_exit(1);
}

const char *matmul_last_error(void)
{
	return sentence;
}
