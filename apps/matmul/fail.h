#ifndef MATMUL_FAIL_H
#define MATMUL_FAIL_H

#ifdef __cplusplus
extern "C" {
#endif

/* Stores a sentence for matmul_last_error(), and returns `status`. */
__attribute__((format(printf, 2, 3))) int matmul_fail(int status, const char *format, ...);

#define STUCK_SECONDS 30

/* Ends the process, since cleaning up would wait for `what` too. */
__attribute__((noreturn)) void matmul_stuck(const char *what);

#ifdef __cplusplus
}
#endif

#endif
