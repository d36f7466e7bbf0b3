/* The device calls of FlexIO 25.1 that the DPA program uses. */
#pragma once

#include <stdint.h>

typedef uint64_t flexio_uintptr_t;
typedef void flexio_dev_event_handler_t(uint64_t thread_arg);
typedef uint64_t flexio_dev_rpc_handler_t(uint64_t arg);
typedef enum {
	FLEXIO_DEV_STATUS_SUCCESS,
	FLEXIO_DEV_STATUS_FAILED
} flexio_dev_status_t;

enum flexio_window_entity {
	FLEXIO_DEV_WINDOW_ENTITY_0,
	FLEXIO_DEV_WINDOW_ENTITY_1,
	FLEXIO_DEV_WINDOW_ENTITY_NUM
};

flexio_dev_status_t flexio_dev_window_config(enum flexio_window_entity entity, uint16_t window,
					     uint32_t key);
flexio_dev_status_t flexio_dev_window_ptr_acquire(enum flexio_window_entity entity,
						  uint64_t address, flexio_uintptr_t *ret);
void flexio_dev_event_handler_activate(uint32_t activation);
/* This one returns, unlike FlexIO's, and the handler must then return too. */
void flexio_dev_thread_retrigger(void);
