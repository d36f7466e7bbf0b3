/* What dpacc provides. */
#pragma once

void dpa_model_read_inv(void);
void dpa_model_window_writeback(void);
void dpa_model_memory_writeback(void);

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the compiler's names */
#define __dpa_global__
#define __dpa_rpc__
#define __dpa_thread_window_read_inv dpa_model_read_inv
#define __dpa_thread_window_writeback dpa_model_window_writeback
#define __dpa_thread_memory_writeback dpa_model_memory_writeback
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
