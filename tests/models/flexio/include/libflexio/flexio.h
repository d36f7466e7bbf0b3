/* The host calls of FlexIO 25.1 that the driver uses, with the members that it sets or reads. */
#pragma once

#include <infiniband/verbs.h>
#include <stdint.h>

#define FLEXIO_VER(major, minor, patch) ((uint64_t)(major) << 32 | (minor) << 16 | (patch))

typedef uint64_t flexio_uintptr_t;
typedef void flexio_func_t(void);
typedef enum {
	FLEXIO_STATUS_SUCCESS,
	FLEXIO_STATUS_FAILED
} flexio_status;

enum flexio_hw_model_id {
	FLEXIO_HW_MODEL_DEF
};

struct flexio_app;
struct flexio_event_handler;
struct flexio_mkey;
struct flexio_process;
struct flexio_uar;
struct flexio_window;

struct flexio_app_select_attr {
	const char *app_name;
	enum flexio_hw_model_id hw_model_id;
	struct ibv_context *ibv_ctx;
};

struct flexio_process_attr {
	struct ibv_pd *pd;
	const char *name;
};

struct flexio_heap_mem_info {
	uint64_t base_addr;
};

struct flexio_mkey_attr {
	struct ibv_pd *pd;
	flexio_uintptr_t daddr;
	size_t len;
	int access;
};

struct flexio_event_handler_attr {
	flexio_func_t *host_stub_func;
};

flexio_status flexio_version_set(uint64_t version);
flexio_status flexio_app_get(struct flexio_app_select_attr *attr, struct flexio_app **ret);

flexio_status flexio_process_create(struct ibv_context *context, struct flexio_app *app,
				    const struct flexio_process_attr *attr,
				    struct flexio_process **ret);
flexio_status flexio_process_destroy(struct flexio_process *p);
flexio_status flexio_process_call(struct flexio_process *p, flexio_func_t *stub, uint64_t *ret,
				  ...);
flexio_status flexio_process_mem_info_get(const struct flexio_process *p,
					  struct flexio_heap_mem_info *ret);
uint32_t flexio_process_get_dumem_id(struct flexio_process *p);
struct flexio_uar *flexio_process_get_uar(struct flexio_process *p);
uint32_t flexio_uar_get_id(struct flexio_uar *uar);
int flexio_err_status_get(struct flexio_process *p);

flexio_status flexio_buf_dev_alloc(struct flexio_process *p, size_t size, flexio_uintptr_t *ret);
flexio_status flexio_buf_dev_free(struct flexio_process *p, flexio_uintptr_t address);
flexio_status flexio_buf_dev_memset(struct flexio_process *p, int value, size_t size,
				    flexio_uintptr_t address);
flexio_status flexio_host2dev_memcpy(struct flexio_process *p, void *from, size_t size,
				     flexio_uintptr_t address);

flexio_status flexio_device_mkey_create(struct flexio_process *p, struct flexio_mkey_attr *attr,
					struct flexio_mkey **ret);
flexio_status flexio_device_mkey_destroy(struct flexio_mkey *key);
uint32_t flexio_mkey_get_id(struct flexio_mkey *key);

flexio_status flexio_window_create(struct flexio_process *p, struct ibv_pd *pd,
				   struct flexio_window **ret);
flexio_status flexio_window_destroy(struct flexio_window *window);
uint32_t flexio_window_get_id(struct flexio_window *window);

flexio_status flexio_event_handler_create(struct flexio_process *p,
					  struct flexio_event_handler_attr *attr,
					  struct flexio_event_handler **ret);
flexio_status flexio_event_handler_run(struct flexio_event_handler *handler, uint64_t argument);
flexio_status flexio_event_handler_destroy(struct flexio_event_handler *handler);
uint32_t flexio_event_handler_get_activation_id(struct flexio_event_handler *handler);
