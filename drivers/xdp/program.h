/* The XDP program on one interface. Only our descriptor holds it there, so it ends when we do. */
#pragma once

#include "common/address.h"
#include "common/error.h"

struct program {
	struct bpf_object *object;
	int code, grants, sockets; /* the object's */
	int link;
};

/* After either fails, program_close() is still due. */
int program_load(struct program *program, struct error *error);
int program_attach(struct program *program, unsigned iface, bool generic);
void program_close(struct program *program);

int program_add_socket(const struct program *program, uint32_t hardware_queue, int fd);

/* Grants are counted. The caller lets one thread at a time change them. */
int program_grant(const struct program *program, const struct gpudx_address *address);
void program_revoke(const struct program *program, const struct gpudx_address *address);
