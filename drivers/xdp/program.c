#include "drivers/xdp/program.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <linux/if_link.h>

#include "drivers/xdp/grant.h"

/* steer.bpf.c, compiled. */
static _Alignas(8) const uint8_t steer[] = {
#include "drivers/xdp/steer_bytes.h"
};

int program_load(struct program *p, struct error *error)
{
	LIBBPF_OPTS(bpf_object_open_opts, options, .object_name = "gpudx");

	libbpf_set_print(NULL);
	p->object = bpf_object__open_mem(steer, sizeof(steer), &options);
	if (!p->object || bpf_object__load(p->object) < 0)
		return fail_errno(error, "cannot load the XDP program%s",
				  errno == EPERM || errno == EACCES
					  ? ", which takes CAP_BPF, CAP_PERFMON and "
					    "CAP_NET_ADMIN (see 'gpudxctl doctor')"
					  : "");
	p->code = bpf_program__fd(bpf_object__next_program(p->object, NULL));
	p->grants = bpf_object__find_map_fd_by_name(p->object, "grants");
	p->sockets = bpf_object__find_map_fd_by_name(p->object, "sockets");
	return 0;
}

int program_attach(struct program *p, unsigned iface, bool generic)
{
	LIBBPF_OPTS(bpf_link_create_opts, options,
		    .flags = generic ? XDP_FLAGS_SKB_MODE : XDP_FLAGS_DRV_MODE);

	p->link = bpf_link_create(p->code, (int)iface, BPF_XDP, &options);
	return MIN(p->link, 0);
}

void program_close(struct program *p)
{
	close_fd(&p->link);
	bpf_object__close(p->object);
}

int program_add_socket(const struct program *p, uint32_t hardware_queue, int fd)
{
	return bpf_map_update_elem(p->sockets, &hardware_queue, &fd, BPF_ANY);
}

static int count_grant(const struct program *p, const struct gpudx_address *address, int change)
{
	struct grant key = { .port = htons((uint16_t)address->port) };
	int holders = 0;

	memcpy(key.ip, address->ip, sizeof(key.ip));
	bpf_map_lookup_elem(p->grants, &key, &holders);
	holders += change;
	return holders > 0 ? bpf_map_update_elem(p->grants, &key, &holders, BPF_ANY)
			   : bpf_map_delete_elem(p->grants, &key);
}

int program_grant(const struct program *p, const struct gpudx_address *address)
{
	return count_grant(p, address, 1);
}

void program_revoke(const struct program *p, const struct gpudx_address *address)
{
	count_grant(p, address, -1);
}
