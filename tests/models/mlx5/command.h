/*
 * The firmware's commands. A field is its offset in bits, from the top bit of the first byte, and
 * its width. Names are those of mlx5_ifc.h.
 */
#pragma once

#include "tests/models/mlx5/device.h"

struct field {
	unsigned at, bits;
};

#define FIELD(at, bits) ((struct field){ (at), (bits) })
#define COMMAND_BYTES 0x110
#define ANSWER_BYTES (0x10 + 0x1000)

enum status {
	BAD_OP = 2,
	BAD_PARAM = 3,
	BAD_RESOURCE = 5,
	BAD_STATE = 0x10,
	BAD_LENGTH = 0x50
};

struct command {
	struct uverbs_context *context;
	const char *name;
	struct held *object;
	uint8_t in[COMMAND_BYTES], out[ANSWER_BYTES];
	uint8_t unread[COMMAND_BYTES]; /* `in`, less the fields that were taken */
};

void field_put(uint8_t *bytes, struct field field, uint64_t value);
uint64_t take(struct command *command, struct field field);
/* Gives the command a status, and returns false. */
PRINTF_LIKE(3, 4) bool refuse(struct command *command, enum status status, const char *format, ...);
/* Once every known field is taken: refuses the command if it has more. */
bool is_all_taken(struct command *command);

/* capabilities.c */
bool query_capabilities(struct command *command);
bool query_roce_address(struct command *command);

/* devx_cq.c */
bool create_cq(struct command *command);
bool query_cq(struct command *command);
/* The bytes at `offset` of a umem that the command may name; or NULL, and it is refused. */
void *umem_bytes(struct command *command, const char *what, uint32_t umem, uint64_t offset,
		 uint64_t size, uint64_t alignment);

/* devx_qp.c */
bool create_qp(struct command *command);
bool modify_qp(struct command *command, enum state from, enum state to);
bool query_qp(struct command *command);
