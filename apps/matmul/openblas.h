/* Products on the CPU. OpenBLAS is loaded at run time, so that a GPU host does not need it. */
#ifndef MATMUL_OPENBLAS_H
#define MATMUL_OPENBLAS_H

#include <stdbool.h>
#include <stdint.h>

/* Call it before starting threads. Without OpenBLAS, products take a plain loop. */
bool openblas_load(void);

void openblas_multiply(const float *a, const float *b, float *c, uint32_t m, uint32_t k,
		       uint32_t n);

#endif
