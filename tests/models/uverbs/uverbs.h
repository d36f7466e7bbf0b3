/*
 * A mock of the kernel's RDMA devices, under the unmodified libibverbs and its providers. A model
 * of a NIC defines `uverbs_nic`, links `uverbs_model` into a shared library, and is preloaded or
 * linked first. The process then has two devices of one port each.
 *
 * An open device is a memfd, so a process that is given the descriptor maps the same pages, with
 * nothing preloaded. As on today's kernels, the write commands arrive inside an ioctl. Destroying
 * what is in use aborts the process, and so does closing a device that has objects left, unless
 * GPUDX_MODEL_MAY_LEAK is set.
 *
 * GPUDX_UVERBS_TRAITS holds words that make it another host. A NIC's model adds its own to these:
 *   no-dma-buf   registers no dma-buf
 *   peermem      registers the memory of tests/models/cuda by address
 *   gone-first   destroying a queue fails, as if another holder of the descriptor had just done it
 *   port-down    its ports are down
 */
#pragma once

#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/ib_user_ioctl_verbs.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define UVERBS_DEVICES 2
#define UVERBS_PAGE 4096

/* An open device. */
struct uverbs_context {
	unsigned device;
	void *nic; /* the NIC's to use */
	int fd, event_fd;
	uint64_t mapped;
	struct uverbs_object *newest;
};

/* The first member of whatever has a handle. Handles are below 65536, and unique in the process. */
struct uverbs_object {
	struct uverbs_context *context;
	uint32_t handle;
	uint16_t kind;    /* the ioctl interface's id, such as UVERBS_OBJECT_QP */
	bool may_be_left; /* the provider leaves it for the kernel to clean up */
	void (*release)(struct uverbs_object *object); /* may be NULL; does not free it */
	unsigned users;
	struct uverbs_object *used[3], *older;
};

/* Memory as the NIC reaches it. */
struct uverbs_memory {
	uint8_t *bytes;
	uint64_t size;
	bool is_gpu; /* `bytes` is then a mapping of the NIC's own */
};

struct uverbs_region {
	struct uverbs_object object, *pd;
	struct uverbs_memory memory;
	uint64_t address;
	uint32_t key;    /* both local and remote; 24 bits, unless the NIC changes it */
	uint32_t access; /* IB_UVERBS_ACCESS_* */
};

/* The four buffers are long enough for any structure, and zero beyond what the provider sent. */
struct uverbs_call {
	struct uverbs_context *context;
	struct ib_uverbs_ioctl_hdr *ioctl;
	const void *in, *driver_in; /* `in` and `out` belong to write commands */
	void *out, *driver_out;
	size_t driver_in_size, out_size, driver_out_size;
};

#define UVERBS_METHOD(object, method) ((uint64_t)(object) << 16 | (method))
#define UVERBS_WRITE(name) (UINT64_C(1) << 32 | IB_USER_VERBS_CMD_##name)
#define UVERBS_WRITE_EX(name)                                                                      \
	(UINT64_C(1) << 32 | IB_USER_VERBS_CMD_FLAG_EXTENDED | IB_USER_VERBS_EX_CMD_##name)

/* Where a method has no handler, libibverbs falls back on the write command if there is one. */
struct uverbs_handler {
	uint64_t id;
	int (*run)(struct uverbs_call *call); /* 0 or -errno */
};

enum uverbs_link {
	UVERBS_LINK_OTHER,
	UVERBS_LINK_INFINIBAND,
	UVERBS_LINK_ROCE
};

/* Everything here is called with the lock held. Hooks may be NULL, and return 0 or -errno. */
extern const struct uverbs_nic {
	const char *name; /* "mlx5" makes mlx5_0 and mlx5_1 */
	uint16_t pci_vendor, pci_device;
	unsigned abi_version, node_type;
	enum uverbs_link (*link)(void);

	/* These read `driver_in` and fill `driver_out`. `attributes` holds generous defaults. */
	int (*open)(struct uverbs_call *call);
	int (*query_device)(struct uverbs_call *call,
			    struct ib_uverbs_query_device_resp *attributes);
	int (*alloc_pd)(struct uverbs_call *call, struct uverbs_object *pd);
	int (*add_region)(struct uverbs_region *region);
	void (*remove_region)(struct uverbs_region *region);
	void (*close)(struct uverbs_context *context);

	/* Ends with zeros, and comes before the mock's own. Those cover contexts, ports, GIDs, PDs,
	 * regions, and the destruction of CQs, QPs and address handles. */
	const struct uverbs_handler *handlers;
} uverbs_nic;

/* For a test in the same process: takes a port down or up, which each of its contexts is told. */
__attribute__((visibility("default"))) void uverbs_set_port(unsigned device, bool is_up);

bool uverbs_has(const char *trait);
__attribute__((noreturn, format(printf, 1, 2))) void uverbs_abort(const char *format, ...);

/* For a NIC's own threads. All that follows needs it. */
void uverbs_lock(void);
void uverbs_unlock(void);

/* A method's attributes. NULL, 0 or nothing where the provider sent none. */
struct ib_uverbs_attr *uverbs_attr(const struct uverbs_call *call, uint16_t id);
uint64_t uverbs_number(const struct uverbs_call *call, uint16_t id); /* or handle, or descriptor */
const void *uverbs_input(const struct uverbs_call *call, uint16_t id, size_t *ret_size);
void uverbs_output(const struct uverbs_call *call, uint16_t id, const void *from, size_t size);
void uverbs_output_handle(const struct uverbs_call *call, uint16_t id,
			  const struct uverbs_object *object);

/* `size` zeroed bytes, which start with the object. */
void *uverbs_object_new(struct uverbs_context *context, uint16_t kind, size_t size,
			void (*release)(struct uverbs_object *object));
/* NULL unless it is of that kind and, if one is given, of that context. */
void *uverbs_object_find(const struct uverbs_context *context, uint16_t kind, uint64_t handle);
/* `used` must then outlive `user`. */
void uverbs_object_use(struct uverbs_object *user, struct uverbs_object *used);
void uverbs_object_free(struct uverbs_object *object);
/* The handler of any method that destroys the object in its first attribute. */
int uverbs_destroy(struct uverbs_call *call);

/* Zeroed pages of the device, which others map at `ret_offset` of its descriptor. */
void *uverbs_pages_new(struct uverbs_context *context, size_t size, uint64_t *ret_offset);
void uverbs_pages_free(void *pages, size_t size);

/* `start` is an offset in the dma-buf `fd`, or an address if that is -1. */
int uverbs_pin(const struct uverbs_context *context, int fd, uint64_t start, uint64_t size,
	       struct uverbs_memory *ret);
void uverbs_unpin(const struct uverbs_memory *memory);
/* NULL unless a region has that key, as the mock made it. */
struct uverbs_region *uverbs_region_find(uint32_t key);

/* On RoCE, GIDs 0 and 1 are link-local and 2 and 3 are 192.0.2.(device + 1); odd ones are of
 * version 2. Other links have GID 0 alone. */
bool uverbs_gid(unsigned device, unsigned index, struct ib_uverbs_gid_entry *ret);
int uverbs_device_of_gid(const void *gid); /* or -1 */
void uverbs_mac(unsigned device, uint8_t ret[6]);
static inline uint16_t uverbs_lid(unsigned device)
{
	return (uint16_t)(0x111 + device);
}

/* For ibv_get_async_event(). `element` is an object's user handle, or a port's number. */
void uverbs_event(const struct uverbs_context *context, uint32_t type, uint64_t element);
