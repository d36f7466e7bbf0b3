#define FLEXIO_VER_USED FLEXIO_VER(25, 1, 0)
#define FLEXIO_ALLOW_EXPERIMENTAL_API

#include <libflexio/flexio.h>
#include <stdlib.h>

#include "drivers/mlx5/dpa/process.h"

#define TRY(call, ...)                                                                             \
	do {                                                                                       \
		if (call(__VA_ARGS__) != FLEXIO_STATUS_SUCCESS)                                    \
			return #call;                                                              \
	} while (0)

/* dpacc makes these from flexio_device.c. */
extern flexio_func_t gpudx_dpa_handler, gpudx_dpa_wake;

struct dpa_process {
	struct ibv_pd *pd;
	struct flexio_process *flexio;
	struct flexio_window *window;
	struct flexio_event_handler *handler;
};

static const char *create(struct ibv_pd *pd, struct dpa_process **ret, struct dpa_names *names)
{
	struct flexio_app_select_attr wanted = { .app_name = "gpudx_dpa",
						 .hw_model_id = FLEXIO_HW_MODEL_DEF,
						 .ibv_ctx = pd->context };
	struct flexio_process_attr attributes = { .pd = pd, .name = "gpudx" };
	struct dpa_process *p = *ret = calloc(1, sizeof(*p));
	struct flexio_heap_mem_info heap;
	struct flexio_app *app;

	if (!p)
		return "calloc";
	p->pd = pd;
	TRY(flexio_version_set, FLEXIO_VER_USED);
	TRY(flexio_app_get, &wanted, &app);
	TRY(flexio_process_create, pd->context, app, &attributes, &p->flexio);
	TRY(flexio_window_create, p->flexio, pd, &p->window);
	TRY(flexio_process_mem_info_get, p->flexio, &heap);
	*names = (struct dpa_names){
		.uar_page = flexio_uar_get_id(flexio_process_get_uar(p->flexio)),
		.window = flexio_window_get_id(p->window),
		.umem = flexio_process_get_dumem_id(p->flexio),
		.umem_address = heap.base_addr,
	};
	return NULL;
}

static void destroy(struct dpa_process *p)
{
	if (!p)
		return;
	if (p->handler)
		flexio_event_handler_destroy(p->handler);
	if (p->window)
		flexio_window_destroy(p->window);
	flexio_process_destroy(p->flexio);
	free(p);
}

static const char *allocate(struct dpa_process *p, size_t size, uint64_t *ret)
{
	TRY(flexio_buf_dev_alloc, p->flexio, size, ret);
	TRY(flexio_buf_dev_memset, p->flexio, 0, size, *ret);
	return NULL;
}

static void free_memory(struct dpa_process *p, uint64_t address)
{
	flexio_buf_dev_free(p->flexio, address);
}

static const char *expose(struct dpa_process *p, uint64_t address, size_t size,
			  struct flexio_mkey **ret, uint32_t *ret_key)
{
	struct flexio_mkey_attr attributes = {
		.pd = p->pd,
		.daddr = address,
		.len = size,
		.access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE,
	};

	TRY(flexio_device_mkey_create, p->flexio, &attributes, ret);
	*ret_key = flexio_mkey_get_id(*ret);
	return NULL;
}

static void hide(struct flexio_mkey *key)
{
	flexio_device_mkey_destroy(key);
}

/* Running a handler only arms it. The first activation has to come from the DPA. */
static const char *start(struct dpa_process *p, uint64_t address, void *setup, size_t size)
{
	struct flexio_event_handler_attr attributes = { .host_stub_func = gpudx_dpa_handler };
	uint64_t result;

	TRY(flexio_host2dev_memcpy, p->flexio, setup, size, address);
	TRY(flexio_event_handler_create, p->flexio, &attributes, &p->handler);
	TRY(flexio_event_handler_run, p->handler, address);
	TRY(flexio_process_call, p->flexio, gpudx_dpa_wake, &result,
	    (uint64_t)flexio_event_handler_get_activation_id(p->handler));
	return NULL;
}

static int status(struct dpa_process *p)
{
	return flexio_err_status_get(p->flexio);
}

const struct dpa_runtime gpudx_dpa_runtime = {
	.create = create,
	.destroy = destroy,
	.allocate = allocate,
	.free = free_memory,
	.expose = expose,
	.hide = hide,
	.start = start,
	.status = status,
};
