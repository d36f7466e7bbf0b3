/* Handles, and the order in which their objects go. */
#include <errno.h>
#include <stdlib.h>

#include "tests/models/uverbs/kernel.h"

#define HANDLES 65536
#define MOST_USED (sizeof(((struct uverbs_object *)NULL)->used) / sizeof(struct uverbs_object *))

static struct uverbs_object *objects[HANDLES];

static const char *name_of(const struct uverbs_object *object)
{
	switch (object->kind) {
	case UVERBS_OBJECT_PD:
		return "a protection domain";
	case UVERBS_OBJECT_MR:
		return "a memory region";
	case UVERBS_OBJECT_CQ:
		return "a completion queue";
	case UVERBS_OBJECT_QP:
		return "a queue pair";
	case UVERBS_OBJECT_AH:
		return "an address handle";
	default:
		return "an object of the driver's own";
	}
}

void *uverbs_object_new(struct uverbs_context *context, uint16_t kind, size_t size,
			void (*release)(struct uverbs_object *object))
{
	/* Handles come round as late as they can, so that a stale one shows. */
	static uint32_t last;
	struct uverbs_object *object = calloc(1, size);
	unsigned tries = 0;

	do {
		last = last % (HANDLES - 1) + 1;
		if (!object || ++tries == HANDLES)
			uverbs_abort("there are too many objects");
	} while (objects[last]);
	*object = (struct uverbs_object){ .context = context,
					  .handle = last,
					  .kind = kind,
					  .release = release,
					  .older = context->newest };
	objects[last] = context->newest = object;
	return object;
}

void *uverbs_object_find(const struct uverbs_context *context, uint16_t kind, uint64_t handle)
{
	struct uverbs_object *object = handle < HANDLES ? objects[handle] : NULL;

	return object && object->kind == kind && (!context || object->context == context) ? object
											  : NULL;
}

void uverbs_object_use(struct uverbs_object *user, struct uverbs_object *used)
{
	for (size_t i = 0; i < MOST_USED; i++) {
		if (!user->used[i]) {
			user->used[i] = used;
			used->users++;
			return;
		}
	}
	uverbs_abort("%s uses too many objects", name_of(user));
}

void uverbs_object_free(struct uverbs_object *object)
{
	struct uverbs_object **link = &object->context->newest;

	if (object->users)
		uverbs_abort("%s is destroyed while it is in use", name_of(object));
	if (object->release)
		object->release(object);
	for (size_t i = 0; i < MOST_USED && object->used[i]; i++)
		object->used[i]->users--;
	while (*link != object)
		link = &(*link)->older;
	*link = object->older;
	objects[object->handle] = NULL;
	free(object);
}

int uverbs_destroy(struct uverbs_call *call)
{
	uint16_t first = call->ioctl->method_id & UVERBS_ID_NS_MASK;
	struct uverbs_object *object = uverbs_object_find(call->context, call->ioctl->object_id,
							  uverbs_number(call, first));

	if (!object)
		return -ENOENT;
	uverbs_object_free(object);
	/* A queue answers with the number of events that were read. */
	uverbs_output(call, first + 1, "", 0);
	return call->ioctl->object_id == UVERBS_OBJECT_QP && uverbs_has("gone-first") ? -ENOENT : 0;
}

/* The kernel would clean up, but only when the last process that has the descriptor lets go. */
void objects_close(struct uverbs_context *context)
{
	for (const struct uverbs_object *object = context->newest; object; object = object->older)
		if (!object->may_be_left && !getenv("GPUDX_MODEL_MAY_LEAK"))
			uverbs_abort("a device is closed with %s left", name_of(object));
	while (context->newest)
		uverbs_object_free(context->newest);
}
