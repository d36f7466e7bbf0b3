/* The NIC's objects: their numbers, their states, and the order in which they go. */
#include <stdarg.h>

#include "tests/models/mlx5/engine.h"

static struct object *objects[SLOTS];
static uint32_t numbers[SLOTS]; /* the last in each slot */

static const char *const names[] = {
	[KIND_KEY] = "key", [KIND_UAR] = "UAR", [KIND_UMEM] = "umem",
	[KIND_CQ] = "CQ",   [KIND_QP] = "QP",
};

__attribute__((noreturn)) PRINTF_LIKE(1, 0) static void die(const char *format, va_list arguments)
{
	fputs("mlx5 model: ", stderr);
	vfprintf(stderr, format, arguments);
	fputc('\n', stderr);
	abort();
}

void model_abort(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	die(format, arguments);
}

void breach(const char *format, ...)
{
	va_list arguments;

	if (is_fault_forgiven())
		return;
	va_start(arguments, format);
	die(format, arguments);
}

void note_event(const char *format, ...)
{
	const char *path = getenv("GPUDX_CONNECTX_EVENTS");
	FILE *file = path ? fopen(path, "ae") : NULL;
	va_list arguments;

	if (path && !file)
		model_abort("cannot write %s: %s", path, strerror(errno));
	if (!file)
		return;
	va_start(arguments, format);
	vfprintf(file, format, arguments);
	va_end(arguments);
	fputc('\n', file);
	fclose(file);
}

/* A key has its slot above a tag of 8 bits, and its top bit set. Other numbers have 24 bits. */
static uint32_t slot_of(uint32_t number)
{
	return (number >> 31 ? number >> 8 : number) % SLOTS;
}

void *object_find(enum kind kind, uint32_t number)
{
	struct object *object = objects[slot_of(number)];

	return object && object->kind == kind && object->number == number ? object : NULL;
}

bool object_has_been(uint32_t number)
{
	return number && numbers[slot_of(number)] == number;
}

static void *need(enum kind kind, uint32_t number)
{
	void *object = object_find(kind, number);

	if (!object)
		model_abort("there is no %s %#x", names[kind], number);
	return object;
}

/* Slots come round as late as they can, so that a stale number shows. */
static void *object_new(enum kind kind, size_t size)
{
	static uint32_t slot;
	static uint8_t tag;
	size_t lines = (size + 127) / 128 * 128;
	struct object *object = aligned_alloc(128, lines);
	unsigned tries = 0;

	do {
		slot = slot % (SLOTS - 1) + 1;
		if (!object || ++tries == SLOTS)
			model_abort("there are too many objects");
	} while (objects[slot]);
	memset(object, 0, lines);
	object->kind = kind;
	/* High bits show a field that is too narrow. Verbs has 16 bits for a UAR. */
	if (kind == KIND_KEY)
		object->number = 0xc3000000 | slot << 8 | ++tag;
	else
		object->number = kind == KIND_UAR ? slot : (0x90 + kind) << 16 | slot;
	numbers[slot] = object->number;
	objects[slot] = object;
	return object;
}

static void use(struct object *user, unsigned index, enum kind kind, uint32_t number)
{
	user->used[index] = number;
	if (number)
		((struct object *)need(kind, number))->users++;
}

void object_own(uint32_t number, const void *owner)
{
	lock_alone();
	objects[slot_of(number)]->owner = owner;
	unlock();
}

void *object_of(const void *owner, enum kind kind, uint32_t number)
{
	struct object *object;

	lock_shared();
	object = object_find(kind, number);
	if (object && object->owner && object->owner != owner)
		object = NULL;
	unlock();
	return object;
}

static uint32_t memory_new(enum kind kind, struct memory with)
{
	struct memory *memory;

	lock_alone();
	memory = object_new(kind, sizeof(*memory));
	with.object = memory->object;
	*memory = with;
	unlock();
	return with.object.number;
}

uint32_t connectx_key_new(uint32_t pd, void *bytes, uint64_t address, uint64_t size,
			  unsigned access)
{
	return memory_new(KIND_KEY, (struct memory){ { 0 }, bytes, address, size, pd, access });
}

uint32_t connectx_umem_new(void *bytes, uint64_t size)
{
	return memory_new(KIND_UMEM, (struct memory){ .bytes = bytes, .size = size });
}

void *key_reach(uint32_t pd, uint32_t key, uint64_t address, uint64_t size, unsigned access)
{
	const struct memory *m = object_find(KIND_KEY, key);

	if (!m || m->pd != pd || (access & ~m->access) || address < m->address || size > m->size ||
	    address - m->address > m->size - size)
		return NULL;
	return m->bytes + (address - m->address);
}

void *connectx_reach(uint32_t pd, uint32_t key, uint64_t address, uint64_t size, unsigned access)
{
	void *bytes;

	lock_shared();
	bytes = key_reach(pd, key, address, size, access);
	unlock();
	return bytes;
}

uint32_t connectx_uar_new(void *page)
{
	struct uar *uar;

	lock_alone();
	uar = object_new(KIND_UAR, sizeof(*uar));
	uar->page = page;
	threads_add_uar(uar);
	unlock();
	return uar->object.number;
}

uint32_t connectx_cq_new(const struct connectx_cq_config *config)
{
	struct cq *cq;

	if (!config->record && !config->ignores_overrun)
		model_abort("a CQ that minds overruns needs a record");
	lock_alone();
	cq = object_new(KIND_CQ, sizeof(*cq));
	cq->config = *config;
	use(&cq->object, 0, KIND_UAR, config->uar);
	use(&cq->object, 1, KIND_UMEM, config->umems[0]);
	use(&cq->object, 2, KIND_UMEM, config->umems[1]);
	unlock();
	return cq->object.number;
}

uint32_t connectx_qp_new(const struct connectx_qp_config *config)
{
	struct uar *uar;
	struct qp *qp;

	if (config->log_size > MOST_LOG_RING)
		model_abort("a send queue has at most 2^%d blocks", MOST_LOG_RING);
	if ((config->doorbell == CONNECTX_RECORD) != (config->record != NULL))
		model_abort("a QP has a record if, and only if, its send_dbr_mode is 0");
	threads_hold();
	lock_alone();
	uar = need(KIND_UAR, config->uar);
	qp = object_new(KIND_QP, sizeof(*qp));
	qp->config = *config;
	qp->cq = need(KIND_CQ, config->cq);
	use(&qp->object, 0, KIND_UAR, config->uar);
	use(&qp->object, 1, KIND_CQ, config->cq);
	use(&qp->object, 2, KIND_CQ, config->receive_cq);
	use(&qp->object, 3, KIND_UMEM, config->umems[0]);
	use(&qp->object, 4, KIND_UMEM, config->umems[1]);
	qp->next = uar->qps;
	uar->qps = qp;
	unlock();
	return qp->object.number;
}

static void unlink_qp(const struct qp *qp)
{
	struct qp **link = &((struct uar *)need(KIND_UAR, qp->config.uar))->qps;

	while (*link != qp)
		link = &(*link)->next;
	*link = qp->next;
}

static void note_end(const struct object *object)
{
	const struct memory *memory = (const struct memory *)object;
	const struct qp *qp = (const struct qp *)object;

	if (object->kind == KIND_QP)
		note_event("QP device=%u state=%d entries=%u mode=%d executed=%ju",
			   qp->config.device, qp->state, 1U << qp->config.log_size,
			   qp->config.doorbell, (uintmax_t)qp->executed);
	else if (object->kind == KIND_KEY || object->kind == KIND_UMEM)
		note_event("%s size=%ju access=%u", names[object->kind], (uintmax_t)memory->size,
			   memory->access);
}

void connectx_free(uint32_t number)
{
	struct object *object;

	lock_alone();
	object = objects[slot_of(number)];
	if (!object || object->number != number)
		model_abort("there is no object %#x to destroy", number);
	if (object->users)
		model_abort("%s %#x is destroyed while a queue uses it", names[object->kind],
			    number);
	note_end(object);
	if (object->kind == KIND_QP)
		unlink_qp((struct qp *)object);
	if (object->kind == KIND_UAR)
		threads_remove_uar((struct uar *)object);
	for (size_t i = 0; i < ARRAY_SIZE(object->used); i++)
		if (object->used[i])
			objects[slot_of(object->used[i])]->users--;
	objects[slot_of(number)] = NULL;
	unlock();
	if (object->kind == KIND_QP)
		threads_release();
	free(object);
}

enum state qp_query(uint32_t number, struct connection *ret)
{
	const struct qp *qp;
	enum state state;

	lock_alone();
	qp = need(KIND_QP, number);
	state = qp->state;
	*ret = qp->connection;
	unlock();
	return state;
}

static void reset(struct qp *qp)
{
	qp->connection = (struct connection){ 0 };
	qp->rung = qp->done = qp->reported = 0;
	qp->inner_ring = 0;
	qp->stalled_at = qp->unanswered_at = 0;
	uar_forget(need(KIND_UAR, qp->config.uar), qp->object.number);
}

bool qp_move(uint32_t number, enum state to, const struct connection *connection)
{
	struct connection before;
	struct qp *qp;
	bool may;

	lock_alone();
	qp = need(KIND_QP, number);
	before = qp->connection;
	may = to == STATE_RESET || to == STATE_ERROR || to == qp->state + 1 ||
	      (to == qp->state && to != STATE_RTR);
	if (may && to == STATE_RESET) {
		reset(qp);
	} else if (may && to != STATE_ERROR) {
		qp->connection = *connection;
		/* Traffic moves these on while the caller works. */
		if (qp->state >= STATE_RTR)
			qp->connection.receive_psn = before.receive_psn;
		if (qp->state == STATE_RTS)
			qp->connection.send_psn = before.send_psn;
	}
	if (may)
		qp->state = to;
	unlock();
	return may;
}

static void connect_to(uint32_t number, uint32_t peer)
{
	const struct qp *other = object_of(NULL, KIND_QP, peer);
	struct connection connection = { .access = CONNECTX_ANY_ACCESS,
					 .device = other ? (int)other->config.device : -1,
					 .peer = peer,
					 .mtu = 4096,
					 .most_bytes = 1 << 30,
					 .timeout = 8,
					 .retries = 7 };

	for (enum state to = STATE_INIT; to <= STATE_RTS; to++)
		if (!qp_move(number, to, &connection))
			model_abort("QP %#x is connected already", number);
}

void connectx_connect(uint32_t qp, uint32_t other)
{
	connect_to(qp, other);
	if (other != qp)
		connect_to(other, qp);
}

uint64_t connectx_executed(uint32_t qp)
{
	uint64_t count;

	lock_alone();
	count = ((struct qp *)need(KIND_QP, qp))->executed;
	unlock();
	return count;
}
