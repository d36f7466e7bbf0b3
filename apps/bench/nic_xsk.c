#include "nic_xsk.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <linux/if_link.h>
#include <net/if.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#define UMEM_BYTES ((size_t)XSK_FRAMES * XSK_FRAME_BYTES)

static int must_xdp(int result, const char *what)
{
	errno = -result;
	return (int)must(result < 0 ? -1 : result, what);
}

void xsk_open(struct xsk *x, const char *interface)
{
	struct xsk_umem_config memory = { .fill_size = 2 * XSK_FRAMES,
					  .comp_size = XSK_FRAMES,
					  .frame_size = XSK_FRAME_BYTES };
	struct xsk_socket_config rings = { .rx_size = XSK_FRAMES,
					   .tx_size = XSK_FRAMES,
					   .libxdp_flags = XSK_LIBXDP_FLAGS__INHIBIT_PROG_LOAD,
					   .bind_flags = XDP_USE_NEED_WAKEUP };

	*x = (struct xsk){ .link = -1 };
	x->frames =
		mmap(NULL, UMEM_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	must(x->frames == MAP_FAILED ? -1 : 0, "mmap");
	madvise(x->frames, UMEM_BYTES, MADV_HUGEPAGE);
	must_xdp(xsk_umem__create(&x->umem, x->frames, UMEM_BYTES, &x->fill, &x->completions,
				  &memory),
		 "registering frames");
	must_xdp(xsk_socket__create(&x->socket, interface, 0, x->umem, &x->rx, &x->tx, &rings),
		 "opening an AF_XDP socket");
	/* A veth drops what its ring of 256 cannot hold, so have the socket push back first. */
	must(setsockopt(xsk_socket__fd(x->socket), SOL_SOCKET, SO_SNDBUF, &(int){ 32 * KiB },
			sizeof(int)),
	     "setsockopt");
}

void xsk_listen(struct xsk *x, const char *interface)
{
	LIBBPF_OPTS(bpf_link_create_opts, native, .flags = XDP_FLAGS_DRV_MODE);
	int map =
		must_xdp(bpf_map_create(BPF_MAP_TYPE_XSKMAP, NULL, 4, 4, 1, NULL), "making a map");
	/* return bpf_redirect_map(map, 0, XDP_PASS); */
	const struct bpf_insn code[] = {
		{ BPF_LD | BPF_DW, BPF_REG_1, BPF_PSEUDO_MAP_FD, 0, map },
		{ 0 },
		{ BPF_ALU64 | BPF_MOV, BPF_REG_2, 0, 0, 0 },
		{ BPF_ALU64 | BPF_MOV, BPF_REG_3, 0, 0, XDP_PASS },
		{ BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_redirect_map },
		{ BPF_JMP | BPF_EXIT, 0, 0, 0, 0 },
	};
	int program =
		must_xdp(bpf_prog_load(BPF_PROG_TYPE_XDP, "bare", "", code, ARRAY_SIZE(code), NULL),
			 "loading an XDP program");
	int fd = xsk_socket__fd(x->socket);
	uint32_t at = 0;

	xsk_ring_prod__reserve(&x->fill, XSK_FRAMES, &at);
	for (uint64_t i = 0; i < XSK_FRAMES; i++)
		*xsk_ring_prod__fill_addr(&x->fill, at++) = i * XSK_FRAME_BYTES;
	xsk_ring_prod__submit(&x->fill, XSK_FRAMES);
	must_xdp(bpf_map_update_elem(map, &(uint32_t){ 0 }, &fd, BPF_ANY), "filling a map");
	x->link =
		must_xdp(bpf_link_create(program, (int)if_nametoindex(interface), BPF_XDP, &native),
			 "attaching an XDP program");
	close(program);
	close(map);
}

void xsk_close(struct xsk *x)
{
	if (x->link >= 0)
		close(x->link);
	xsk_socket__delete(x->socket);
	xsk_umem__delete(x->umem);
	munmap(x->frames, UMEM_BYTES);
}
