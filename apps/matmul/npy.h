/* Matrices in NumPy's .npy format, versions 1 to 3, on plain buffers. */
#ifndef MATMUL_NPY_H
#define MATMUL_NPY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define NPY_HEADER_BYTES 128

struct npy {
	uint32_t rows, columns; /* 1 to MATMUL_MAX_SIDE */
	char kind;              /* 'f', 'i', 'u' or 'b' */
	unsigned width;         /* bytes in an element */
	bool big_endian, fortran;
	const uint8_t *data; /* in the parsed buffer */
};

/* Takes any bytes. Returns 0, or -EINVAL with the cause in matmul_last_error(). */
int npy_parse(const void *file, size_t size, struct npy *ret);

/* Returns the elements if they are float32 row by row already, else NULL. */
const float *npy_floats(const struct npy *npy);

/* Writes rows x columns floats, row by row. */
void npy_convert(const struct npy *npy, float *to);

/* What goes before float32 elements, row by row. */
void npy_header(uint32_t rows, uint32_t columns, char header[NPY_HEADER_BYTES]);

#endif
