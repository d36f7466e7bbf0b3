/* Carries DEVX commands to the firmware, and logs them. */
#include <fcntl.h>
#include <stdarg.h>

#include "tests/models/mlx5/command.h"

#define OPCODE FIELD(0x0, 16)
#define UID FIELD(0x10, 16)
#define STATUS FIELD(0x0, 8)
#define SYNDROME FIELD(0x20, 32)
#define OBJECT_NUMBER FIELD(0x48, 24)

enum method {
	GENERAL,
	CREATE,
	MODIFY,
	QUERY
};

static const struct operation {
	const char *name;
	bool (*run)(struct command *command); /* or NULL to modify a queue pair */
	unsigned opcode, in_bytes, out_bytes;
	enum method method;
	enum kind kind;
	enum state from, to;
} operations[] = {
	{ "QUERY_HCA_CAP", query_capabilities, 0x100, 0x10, 0x10, .method = GENERAL },
	{ "QUERY_ROCE_ADDRESS", query_roce_address, 0x760, 0x10, 0x30, .method = GENERAL },
	{ "CREATE_CQ", create_cq, 0x400, 0x110, 0x10, .method = CREATE },
	{ "QUERY_CQ", query_cq, 0x402, 0x10, 0x110, QUERY, .kind = KIND_CQ },
	{ "CREATE_QP", create_qp, 0x500, 0x110, 0x10, .method = CREATE },
	{ "RST2INIT_QP", NULL, 0x502, 0x110, 0x10, MODIFY, KIND_QP, STATE_RESET, STATE_INIT },
	{ "INIT2RTR_QP", NULL, 0x503, 0x110, 0x10, MODIFY, KIND_QP, STATE_INIT, STATE_RTR },
	{ "RTR2RTS_QP", NULL, 0x504, 0x110, 0x10, MODIFY, KIND_QP, STATE_RTR, STATE_RTS },
	{ "RTS2RTS_QP", NULL, 0x505, 0x110, 0x10, MODIFY, KIND_QP, STATE_RTS, STATE_RTS },
	{ "2ERR_QP", NULL, 0x507, 0x10, 0x10, MODIFY, KIND_QP, .to = STATE_ERROR },
	{ "2RST_QP", NULL, 0x50a, 0x10, 0x10, MODIFY, KIND_QP, .to = STATE_RESET },
	{ "QUERY_QP", query_qp, 0x50b, 0x10, 0x110, QUERY, .kind = KIND_QP },
};

void field_put(uint8_t *bytes, struct field field, uint64_t value)
{
	for (unsigned bit = field.at + field.bits; bit-- > field.at; value >>= 1) {
		bytes[bit / 8] &= (uint8_t) ~(0x80 >> bit % 8);
		bytes[bit / 8] |= (uint8_t)((value & 1) << (7 - bit % 8));
	}
}

uint64_t take(struct command *command, struct field field)
{
	uint64_t value = 0;

	for (unsigned bit = field.at; bit < field.at + field.bits; bit++)
		value = value << 1 | (command->in[bit / 8] >> (7 - bit % 8) & 1);
	field_put(command->unread, field, 0);
	return value;
}

bool refuse(struct command *command, enum status status, const char *format, ...)
{
	va_list arguments;

	field_put(command->out, STATUS, status);
	field_put(command->out, SYNDROME, 0x6d6f64);
	va_start(arguments, format);
	fprintf(stderr, "mlx5 model: %s is refused: ", command->name);
	vfprintf(stderr, format, arguments);
	fputc('\n', stderr);
	va_end(arguments);
	return false;
}

bool is_all_taken(struct command *command)
{
	for (unsigned bit = 0; bit < 8 * COMMAND_BYTES; bit++)
		if (command->unread[bit / 8] & 0x80 >> bit % 8)
			return refuse(command, BAD_PARAM,
				      "bit %#x is set, which is reserved or not modelled", bit);
	return true;
}

static void log_command(const struct command *command, size_t size)
{
	const char *path = getenv("GPUDX_CONNECTX_LOG");
	FILE *log = path ? fopen(path, "ae") : NULL;

	if (path && !log)
		model_abort("cannot write %s: %s", path, strerror(errno));
	if (!log)
		return;
	fprintf(log, "%s ", command->name);
	for (size_t i = 0; i < size; i++)
		fprintf(log, "%02x", command->in[i]);
	fputc('\n', log);
	fclose(log);
}

static const struct operation *find_operation(uint64_t opcode, enum method method)
{
	for (size_t i = 0; i < ARRAY_SIZE(operations); i++)
		if (operations[i].opcode == opcode && operations[i].method == method)
			return &operations[i];
	return NULL;
}

/* Each method's attributes are its handle if it has one, the command, and the answer. */
static int run(struct uverbs_call *call, enum method method)
{
	uint16_t handle = 1 << UVERBS_ID_NS_SHIFT, in = handle + (method != GENERAL), out = in + 1;
	struct command command = { .context = call->context };
	const struct operation *operation;
	size_t size;
	const void *bytes = uverbs_input(call, in, &size);
	bool is_done;

	if (!has_devx(call->context) || size < 0x10)
		return -EINVAL;
	size = size < COMMAND_BYTES ? size : COMMAND_BYTES;
	memcpy(command.in, bytes, size);
	memcpy(command.unread, bytes, size);
	take(&command, UID); /* the kernel's to write */
	operation = find_operation(take(&command, OPCODE), method);
	if (!operation)
		return -EINVAL;
	command.name = operation->name;
	log_command(&command, size);
	if (operation->kind) {
		command.object = uverbs_object_find(call->context, MLX5_IB_OBJECT_DEVX_OBJ,
						    uverbs_number(call, handle));
		if (!command.object || command.object->number != take(&command, OBJECT_NUMBER) ||
		    !object_of(call->context, operation->kind, command.object->number))
			return -EINVAL;
	}

	if (size < operation->in_bytes || uverbs_attr(call, out)->len < operation->out_bytes)
		is_done = refuse(&command, BAD_LENGTH, "it needs %u bytes, and %u for its answer",
				 operation->in_bytes, operation->out_bytes);
	else if (operation->run)
		is_done = operation->run(&command);
	else
		is_done = modify_qp(&command, operation->from, operation->to);
	if (is_done && method == CREATE) {
		field_put(command.out, OBJECT_NUMBER, command.object->number);
		uverbs_output_handle(call, handle, &command.object->object);
	}
	uverbs_output(call, out, command.out, sizeof(command.out));
	return is_done ? 0 : -EREMOTEIO;
}

int devx_general(struct uverbs_call *call)
{
	return run(call, GENERAL);
}

int devx_create(struct uverbs_call *call)
{
	return run(call, CREATE);
}

int devx_modify(struct uverbs_call *call)
{
	return run(call, MODIFY);
}

int devx_query(struct uverbs_call *call)
{
	return run(call, QUERY);
}
