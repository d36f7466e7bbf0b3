#ifndef MATMUL_FAIL_H
#define MATMUL_FAIL_H

#ifdef __cplusplus
extern "C" {
#endif

/* Stores a sentence for matmul_last_error(), and returns `status`. */
__attribute__((format(printf, 2, 3))) int matmul_fail(int status, const char *format, ...);

#ifdef __cplusplus
}
#endif

#endif
