#include "drivers/xdp/port.h"

#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include <gpudx/detail/sync.h>

#include "drivers/net/rtnl.h"
#include "drivers/xdp/grant.h"
#include "drivers/xdp/xdp.h"

#define FRAME_OVERHEAD (XDP_PACKET_HEADROOM + ETHERNET_BYTES + VLAN_BYTES)
#define SMALL_FRAME 2048U
#define LARGE_FRAME 4096U
#define RELEASE_PATIENCE (2 * GPUDX_SECOND)
#define NIC_DROPS_AGE (100 * GPUDX_MS)

static bool ask_ethtool(const char *name, void *command)
{
	autoclose int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct ifreq request = { .ifr_data = command };

	snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", name);
	return ioctl(fd, SIOCETHTOOL, &request) == 0;
}

static int survey(struct port *port, const char *name, struct error *error)
{
	struct ethtool_channels channels = { .cmd = ETHTOOL_GCHANNELS };
	struct ethtool_drvinfo info = { .cmd = ETHTOOL_GDRVINFO };
	uint32_t mtu = netif_mtu(port->netif);

	ask_ethtool(name, &channels);
	ask_ethtool(name, &info);
	port->iface = port->sorter.iface = netif_index(port->netif);
	port->sorter.is_virtual =
		strcmp(info.driver, "veth") == 0 || strcmp(info.driver, "virtio_net") == 0;
	/* An 82599 uses whole KiB of what the headroom leaves, and drops longer packets. */
	port->frame_bytes = mtu + FRAME_OVERHEAD <= SMALL_FRAME && strcmp(info.driver, "ixgbe") != 0
				    ? SMALL_FRAME
				    : LARGE_FRAME;
	port->queue_count = MAX(channels.combined_count + channels.rx_count, 1);
	port->tx_queue_count = MAX(channels.combined_count + channels.tx_count, 1);
	port->tx_queue_count = MIN(port->tx_queue_count, port->queue_count);

	if (mtu + FRAME_OVERHEAD > LARGE_FRAME)
		return fail(error, EMSGSIZE, "%s has an MTU of %u, and the driver xdp takes %u",
			    name, mtu, LARGE_FRAME - FRAME_OVERHEAD);
	if (port->queue_count > MAX_HARDWARE_QUEUES)
		return fail(error, E2BIG, "%s has over %d queues: lower that with 'ethtool -L'",
			    name, MAX_HARDWARE_QUEUES);
	return 0;
}

static int attach(struct port *port, const char *name, struct error *error)
{
	int r = program_attach(&port->program, port->iface, port->mode == MODE_GENERIC);

	if (r < 0 && r != -EBUSY && r != -EEXIST && port->mode == MODE_AUTO) {
		port->mode = MODE_GENERIC;
		r = program_attach(&port->program, port->iface, true);
	}
	if (r == -EBUSY || r == -EEXIST)
		return fail(error, EBUSY, "%s has an XDP program already: see 'ip link show %s'",
			    name, name);
	errno = -r;
	return r < 0 ? fail_errno(error, "cannot attach the XDP program to %s", name) : 0;
}

static size_t umem_bytes(const struct port *port)
{
	return (size_t)(TX_FRAMES + port->rx_frames) * port->frame_bytes;
}

static void unbind(struct hardware_queue *q)
{
	xsk_socket__delete(q->socket);
	xsk_umem__delete(q->umem);
	q->socket = NULL;
	q->umem = NULL;
}

static int try_bind(const struct port *port, const char *name, uint32_t index)
{
	static const uint16_t flags[] = {
		[MODE_ZERO_COPY] = XDP_ZEROCOPY, [MODE_COPY] = XDP_COPY, [MODE_GENERIC] = XDP_COPY
	};
	struct hardware_queue *q = &port->queues[index];
	/* A fill ring with room to spare takes frames back before the kernel says it took them. */
	struct xsk_umem_config memory = { .fill_size = 2 * port->rx_frames,
					  .comp_size = TX_FRAMES,
					  .frame_size = port->frame_bytes };
	struct xsk_socket_config rings = { .rx_size = port->rx_frames,
					   .tx_size = TX_FRAMES,
					   .libxdp_flags = XSK_LIBXDP_FLAGS__INHIBIT_PROG_LOAD,
					   .bind_flags = flags[port->mode] | XDP_USE_NEED_WAKEUP };
	int r = xsk_umem__create(&q->umem, q->frames, umem_bytes(port), &q->fill, &q->completions,
				 &memory);

	if (r == 0)
		r = xsk_socket__create(&q->socket, name, index, q->umem, &q->rx, &q->tx, &rings);
	if (r < 0)
		unbind(q);
	return r;
}

static void stock(const struct port *port, struct hardware_queue *q)
{
	uint32_t at = 0;

	for (; q->spare_count < TX_FRAMES; q->spare_count++)
		q->spare[q->spare_count] = q->spare_count * port->frame_bytes;
	xsk_ring_prod__reserve(&q->fill, port->rx_frames, &at);
	for (uint64_t i = TX_FRAMES; i < TX_FRAMES + port->rx_frames; i++)
		*xsk_ring_prod__fill_addr(&q->fill, at++) = i * port->frame_bytes;
	xsk_ring_prod__submit(&q->fill, port->rx_frames);
	recv(q->fd, NULL, 0, MSG_DONTWAIT);
}

static const char *bind_hint(int code)
{
	switch (code) {
	case EPERM:
		return ", which takes CAP_NET_RAW";
	case EAFNOSUPPORT:
		return ", which the kernel and the unit's RestrictAddressFamilies= must allow";
	case ENOBUFS:
		return ", whose frames count against 'ulimit -l'";
	case EOPNOTSUPP:
		return " in this mode";
	default:
		return "";
	}
}

static int open_queue(struct port *port, const char *name, uint32_t index, struct error *error)
{
	struct hardware_queue *q = &port->queues[index];
	uint64_t deadline = gpudx_now() + RELEASE_PATIENCE;
	void *frames = mmap(NULL, umem_bytes(port), PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	int r;

	if (frames == MAP_FAILED)
		return fail_errno(error, "cannot allocate frames for %s", name);
	q->frames = frames;
	madvise(frames, umem_bytes(port), MADV_HUGEPAGE);
	madvise(frames, umem_bytes(port), MADV_DONTDUMP);

	/* The kernel lets go of an earlier daemon's socket a little after its end. */
	while ((r = try_bind(port, name, index)) == -EBUSY && gpudx_now() < deadline)
		usleep(5000);
	if (r == 0) {
		q->fd = xsk_socket__fd(q->socket);
		stock(port, q);
		r = program_add_socket(&port->program, index, q->fd);
	}
	errno = -r;
	return r < 0 ? fail_errno(error, "cannot open an AF_XDP socket on queue %u of %s%s", index,
				  name, bind_hint(-r))
		     : 0;
}

static int open_queues(struct port *port, const char *name, struct error *error)
{
	size_t bytes = port->queue_count * sizeof(*port->queues);
	struct xdp_options got = { 0 };
	int r = 0;

	port->queues = aligned_alloc(_Alignof(struct hardware_queue), bytes);
	if (!port->queues)
		return fail(error, ENOMEM, "the daemon is out of memory");
	memset(port->queues, 0, bytes);
	for (uint32_t i = 0; r == 0 && i < port->queue_count; i++)
		r = open_queue(port, name, i, error);

	if (r == 0 && port->mode == MODE_AUTO) {
		getsockopt(port->queues->fd, SOL_XDP, XDP_OPTIONS, &got,
			   &(socklen_t){ sizeof(got) });
		port->mode = got.flags & XDP_OPTIONS_ZEROCOPY ? MODE_ZERO_COPY : MODE_COPY;
	}
	return r;
}

int port_open(const char *name, enum xdp_mode mode, uint32_t rx_frames, struct port **ret,
	      struct error *error)
{
	struct port *port = calloc(1, sizeof(*port));

	if (!port)
		return fail(error, ENOMEM, "the daemon is out of memory");
	port->references = 1;
	port->mode = mode;
	port->rx_frames = rx_frames;
	port->program.link = -1;
	pthread_mutex_init(&port->counting, NULL);
	port->sorter.ops = &xdp_sorter_ops;
	if (netif_open(name, &port->netif, error) < 0 || survey(port, name, error) < 0 ||
	    program_load(&port->program, error) < 0 || attach(port, name, error) < 0 ||
	    open_queues(port, name, error) < 0) {
		port_put(port);
		return error_result(error);
	}
	*ret = port;
	return 0;
}

struct port *port_get(struct port *port)
{
	__atomic_fetch_add(&port->references, 1, __ATOMIC_RELAXED);
	return port;
}

void port_put(struct port *port)
{
	if (__atomic_sub_fetch(&port->references, 1, __ATOMIC_ACQ_REL))
		return;
	program_close(&port->program);
	for (uint32_t i = 0; port->queues && i < port->queue_count && port->queues[i].frames; i++) {
		unbind(&port->queues[i]);
		munmap(port->queues[i].frames, umem_bytes(port));
	}
	netif_close(port->netif);
	free(port->queues);
	free(port);
}

bool port_exists(struct port *port)
{
	char name[IF_NAMESIZE];

	if (if_indextoname(port->iface, name) || errno != ENXIO)
		return true;
	__atomic_store_n(&port->is_gone, true, __ATOMIC_RELAXED);
	return false;
}

static void read_nic_drops(struct port *port)
{
	struct link_facts link;

	if (rtnl_ask_link_once(port->iface, &link) < 0)
		return;
	/* Some NICs count from 0 again after a reset. */
	port->nic_drops += link.missed - (link.missed < port->missed ? 0 : port->missed);
	port->missed = link.missed;
}

uint64_t port_drops(struct port *port)
{
	uint64_t sum;

	pthread_mutex_lock(&port->counting);
	if (gpudx_now() - port->nic_drops_at > NIC_DROPS_AGE) {
		read_nic_drops(port);
		port->nic_drops_at = gpudx_now();
	}
	sum = port->nic_drops;
	pthread_mutex_unlock(&port->counting);

	for (uint32_t i = 0; i < port->queue_count; i++) {
		struct xdp_statistics stats = { 0 };

		getsockopt(port->queues[i].fd, SOL_XDP, XDP_STATISTICS, &stats,
			   &(socklen_t){ sizeof(stats) });
		sum += stats.rx_dropped + stats.rx_ring_full;
	}
	return sum;
}
