/* The header of a file in NumPy's .npy format, version 1. */
#ifndef APPS_NPY_HEADER_H
#define APPS_NPY_HEADER_H

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* Enough for a dtype of up to 8 characters. A whole number of NumPy's 64-byte units. */
#define NPY_HEADER_ROOM(axes) ((73 + 21 * (axes) + 63) / 64 * 64)

/* Fills NPY_HEADER_ROOM(axes) bytes or more, so a longer array's header fits the same place. */
static inline void npy_write_header(char *to, size_t room, const char *dtype, const int64_t *shape,
				    unsigned axes)
{
	const uint8_t start[10] = { 0x93,
				    'N',
				    'U',
				    'M',
				    'P',
				    'Y',
				    1,
				    0,
				    (uint8_t)(room - 10),
				    (uint8_t)((room - 10) >> 8) };
	size_t at = sizeof(start);

	memcpy(to, start, sizeof(start));
	at += (size_t)snprintf(to + at, room - at,
			       "{'descr': '%.8s', 'fortran_order': False, 'shape': (", dtype);
	for (unsigned i = 0; i < axes; i++)
		at += (size_t)snprintf(to + at, room - at, "%s%" PRId64, i ? ", " : "", shape[i]);
	at += (size_t)snprintf(to + at, room - at, "%s), }", axes == 1 ? "," : "");
	memset(to + at, ' ', room - at);
	to[room - 1] = '\n';
}

#endif
