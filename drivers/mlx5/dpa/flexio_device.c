/* The DPA program's entry points, and all that it asks of FlexIO. */
#define FLEXIO_DEV_VER_USED FLEXIO_DEV_VER(25, 1, 0)

#include <dpaintrin.h>
#include <libflexio-dev/flexio_dev.h>
#include <libflexio-dev/flexio_dev_err.h>
#include <libflexio-dev/flexio_dev_queue_access.h>

#include "drivers/mlx5/dpa/mailbox.h"

#define NO_WINDOW 0x80 /* the first error code that is a program's own */

flexio_dev_event_handler_t gpudx_dpa_handler;
flexio_dev_rpc_handler_t gpudx_dpa_wake;

void mlx5_link_ring(struct mlx5_link *link)
{
	link->sender.rung = link->sender.next;
	__dpa_thread_memory_writeback();
	flexio_dev_qp_sq_ring_db((uint16_t)link->sender.next, link->geometry.number);
}

static void *open_window(enum flexio_window_entity entity, uint32_t window, struct dpa_view view)
{
	flexio_uintptr_t address = 0;

	if (flexio_dev_window_config(entity, (uint16_t)window, view.key) ||
	    flexio_dev_window_ptr_acquire(entity, view.address, &address))
		flexio_dev_error(NO_WINDOW);
	return (void *)(uintptr_t)address;
}

/* A watchdog ends a handler that runs on. Each run starts afresh, without its windows. */
__dpa_global__ void gpudx_dpa_handler(uint64_t thread_arg)
{
	struct dpa_thread *t = (struct dpa_thread *)(uintptr_t)thread_arg;
	void *mailbox = open_window(FLEXIO_DEV_WINDOW_ENTITY_0, t->setup.window, t->setup.mailbox);
	void *header = open_window(FLEXIO_DEV_WINDOW_ENTITY_1, t->setup.window, t->setup.header);

	dpa_take_turn(t, mailbox, header);
	/* No event tells of a store to host memory, so the thread cannot wait for one. */
	flexio_dev_thread_retrigger();
}

__dpa_rpc__ uint64_t gpudx_dpa_wake(uint64_t arg)
{
	flexio_dev_event_handler_activate((uint32_t)arg);
	return 0;
}
