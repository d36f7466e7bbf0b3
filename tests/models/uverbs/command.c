/* Takes an ioctl apart, and finds its handler. */
#include <errno.h>
#include <string.h>

#include "tests/models/uverbs/kernel.h"

#define BUFFER_WORDS 128

struct ib_uverbs_attr *uverbs_attr(const struct uverbs_call *call, uint16_t id)
{
	for (unsigned i = 0; i < call->ioctl->num_attrs; i++)
		if (call->ioctl->attrs[i].attr_id == id)
			return &call->ioctl->attrs[i];
	return NULL;
}

uint64_t uverbs_number(const struct uverbs_call *call, uint16_t id)
{
	const struct ib_uverbs_attr *attr = uverbs_attr(call, id);

	return attr ? attr->data : 0;
}

static size_t size_of(const struct uverbs_call *call, uint16_t id)
{
	const struct ib_uverbs_attr *attr = uverbs_attr(call, id);

	return attr ? attr->len : 0;
}

const void *uverbs_input(const struct uverbs_call *call, uint16_t id, size_t *ret_size)
{
	const struct ib_uverbs_attr *attr = uverbs_attr(call, id);

	*ret_size = size_of(call, id);
	if (!attr)
		return NULL;
	return attr->len <= sizeof(attr->data) ? &attr->data : (const void *)(uintptr_t)attr->data;
}

void uverbs_output(const struct uverbs_call *call, uint16_t id, const void *from, size_t size)
{
	struct ib_uverbs_attr *attr = uverbs_attr(call, id);

	if (!attr || !attr->len)
		return;
	memset((void *)(uintptr_t)attr->data, 0, attr->len);
	memcpy((void *)(uintptr_t)attr->data, from, size < attr->len ? size : attr->len);
	attr->flags |= UVERBS_ATTR_F_VALID_OUTPUT;
}

void uverbs_output_handle(const struct uverbs_call *call, uint16_t id,
			  const struct uverbs_object *object)
{
	uverbs_attr(call, id)->data = object->handle;
}

static size_t copy_input(const struct uverbs_call *call, uint16_t id, uint64_t to[BUFFER_WORDS])
{
	size_t size;
	const void *from = uverbs_input(call, id, &size);

	if (size > BUFFER_WORDS * sizeof(*to))
		uverbs_abort("a command of %zu bytes is longer than any that it knows", size);
	if (from)
		memcpy(to, from, size);
	return size;
}

static const struct uverbs_handler *find_handler(uint64_t id)
{
	const struct uverbs_handler *tables[] = { uverbs_nic.handlers, device_handlers,
						  memory_handlers };

	for (size_t i = 0; i < sizeof(tables) / sizeof(tables[0]); i++)
		for (const struct uverbs_handler *h = tables[i]; h && h->run; h++)
			if (h->id == id)
				return h;
	return NULL;
}

int command_run(struct uverbs_context *context, struct ib_uverbs_ioctl_hdr *ioctl)
{
	uint64_t in[BUFFER_WORDS] = { 0 }, driver_in[BUFFER_WORDS] = { 0 };
	uint64_t out[BUFFER_WORDS] = { 0 }, driver_out[BUFFER_WORDS] = { 0 };
	struct uverbs_call call = { context, ioctl, in, driver_in, out, driver_out, 0, 0, 0 };
	uint64_t id = UVERBS_METHOD(ioctl->object_id, ioctl->method_id);
	bool is_write = id == UVERBS_METHOD(UVERBS_OBJECT_DEVICE, UVERBS_METHOD_INVOKE_WRITE);
	/* A driver's own methods give the ids of the driver's buffers other meanings. */
	bool has_buffers = !((ioctl->object_id | ioctl->method_id) & UVERBS_ID_NS_MASK);
	const struct uverbs_handler *handler;
	int r;

	if (is_write) {
		id = UINT64_C(1) << 32 | uverbs_number(&call, UVERBS_ATTR_WRITE_CMD);
		call.out_size = size_of(&call, UVERBS_ATTR_CORE_OUT);
		if (copy_input(&call, UVERBS_ATTR_CORE_IN, in) == 0)
			return -ENOSPC; /* which is how libibverbs probes for this method */
	}
	handler = find_handler(id);
	if (!handler)
		return is_write ? -EOPNOTSUPP : -EPROTONOSUPPORT;
	if (has_buffers) {
		call.driver_in_size = copy_input(&call, UVERBS_ATTR_UHW_IN, driver_in);
		call.driver_out_size = size_of(&call, UVERBS_ATTR_UHW_OUT);
	}
	r = handler->run(&call);
	if (r == 0 && is_write)
		uverbs_output(&call, UVERBS_ATTR_CORE_OUT, out, sizeof(out));
	if (r == 0 && has_buffers)
		uverbs_output(&call, UVERBS_ATTR_UHW_OUT, driver_out, sizeof(driver_out));
	return r;
}
