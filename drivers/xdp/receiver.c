/* How rx queues come and go, and what they count. */
#include <ifaddrs.h>
#include <linux/filter.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#include "drivers/xdp/xdp.h"

unsigned xdp_addresses(unsigned iface, struct gpudx_address ret[MAX_ADDRESSES])
{
	char name[IF_NAMESIZE];
	struct ifaddrs *all;
	unsigned count = 0;

	if (!if_indextoname(iface, name) || getifaddrs(&all) < 0)
		return 0;
	for (const struct ifaddrs *a = all; a && count < MAX_ADDRESSES; a = a->ifa_next) {
		int family = a->ifa_addr ? a->ifa_addr->sa_family : AF_UNSPEC;

		if ((family == AF_INET || family == AF_INET6) && strcmp(a->ifa_name, name) == 0)
			ret[count++] = address_from_sockaddr((union sockaddr_ip *)a->ifa_addr);
	}
	freeifaddrs(all);
	return count;
}

static struct endpoint *fanout_to_join(const struct receiver *r)
{
	const struct udp_options *o = &r->options;

	for (const struct receiver *other = r->base.port->receivers[o->address.port];
	     o->fanout && other; other = other->next)
		if (other->options.fanout == o->fanout &&
		    (o->fanout == FANOUT_ALL || other->user == r->user) &&
		    memcmp(other->options.address.ip, o->address.ip, sizeof(o->address.ip)) == 0)
			return other->base.endpoint;
	return NULL;
}

/* The kernel decides who may have a port. What still reaches the socket, it drops and counts. */
static int reserve(struct receiver *r, struct error *error)
{
	struct sock_filter refuse = BPF_STMT(BPF_RET | BPF_K, 0);
	struct sock_fprog filter = { 1, &refuse };
	struct endpoint *joined = fanout_to_join(r);

	if (joined)
		return endpoint_resume(-1, joined, r->user, &r->base.endpoint, error);
	if (endpoint_listen(&r->options, r->user, &r->base.endpoint, error) < 0)
		return error_result(error);
	if (setsockopt(r->base.endpoint->fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter,
		       sizeof(filter)) < 0)
		return fail_errno(error, "cannot set a socket's filter");
	return 0;
}

/* A wildcard stands for the interface's addresses, so that routed traffic is never taken. */
static int grant(struct receiver *r, struct error *error)
{
	const struct gpudx_address *local = &r->base.endpoint->local;
	struct gpudx_address all[MAX_ADDRESSES] = { *local };
	unsigned count = address_is_any(local) ? xdp_addresses(r->base.port->iface, all) : 1;

	for (unsigned i = 0; i < count; i++) {
		if (address_is_v4(local) && !address_is_v4(&all[i]))
			continue;
		all[i].port = local->port;
		if (program_grant(&r->base.port->program, &all[i]) < 0)
			return fail_errno(error, "cannot give the XDP program another port");
		r->grants[r->grant_count++] = all[i];
	}
	return 0;
}

static void revoke_all(const struct receiver *r)
{
	for (uint32_t i = 0; i < r->grant_count; i++)
		program_revoke(&r->base.port->program, &r->grants[i]);
}

static int enter(struct receiver *r, struct error *error)
{
	struct port *port = r->base.port;
	int result = reserve(r, error);

	if (result < 0)
		return result;
	turn_wait(&port->rx_turn);
	/* What is still on its way to the port's last holder must not reach this one. */
	xdp_rx_flush(port);
	result = grant(r, error);
	if (result == 0) {
		r->next = port->receivers[r->base.endpoint->local.port];
		port->receivers[r->base.endpoint->local.port] = r;
	} else {
		revoke_all(r);
	}
	turn_end(&port->rx_turn);
	return result;
}

static void leave(struct receiver *r)
{
	struct port *port = r->base.port;
	struct receiver **link = &port->receivers[r->base.endpoint->local.port];

	revoke_all(r);
	turn_wait(&port->rx_turn);
	xdp_rx_flush(port);
	while (*link != r)
		link = &(*link)->next;
	*link = r->next;
	turn_end(&port->rx_turn);
}

/* One descriptor for the worker: mail in the inbox, or frames on any hardware queue. */
static int make_signal(struct receiver *r, struct channel *channel, struct error *error)
{
	struct epoll_event event = { .events = EPOLLIN };

	r->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	channel->fd = epoll_create1(EPOLL_CLOEXEC);
	if (r->bell < 0 || channel->fd < 0 ||
	    epoll_ctl(channel->fd, EPOLL_CTL_ADD, r->bell, &event) < 0 ||
	    !xdp_rx_watch(r->base.port, channel->fd, true))
		return fail_errno(error, "cannot watch the interface's queues");
	return 0;
}

static void discard(struct receiver *r, struct channel *channel)
{
	if (r->base.endpoint)
		endpoint_put(r->base.endpoint);
	close_fd(&channel->fd);
	close_fd(&r->bell);
	munmap(r->inbox, sizeof(*r->inbox));
	free(r);
}

static uint64_t strays(const struct receiver *r)
{
	uint32_t count = 0;

	endpoint_drops(r->base.endpoint, &count);
	return count;
}

int xdp_rx_open(struct port *port, struct channel *channel, const struct udp_options *options,
		uid_t user, struct error *error)
{
	uint64_t data_bytes = channel->ring.geometry.data_bytes;
	struct receiver *r = calloc(1, sizeof(*r) + lanes_pages(data_bytes) * sizeof(uint64_t));
	int result;

	if (r)
		r->inbox = mmap(NULL, sizeof(*r->inbox), PROT_READ | PROT_WRITE,
				MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (!r || r->inbox == MAP_FAILED) {
		free(r);
		return fail(error, ENOMEM, "the daemon is out of memory");
	}
	madvise(r->inbox, sizeof(*r->inbox), MADV_DONTDUMP);
	r->base.port = port;
	r->options = *options;
	r->options.share &= !address_is_multicast(&options->address);
	r->user = user;
	r->ring = &channel->ring;
	r->tail = channel->ring.tail;
	r->port_drops_before = port_drops(port);
	lanes_init(&r->lanes, data_bytes, r->pages);

	result = make_signal(r, channel, error);
	if (result == 0) {
		pthread_mutex_lock(&port->changing);
		result = enter(r, error);
		pthread_mutex_unlock(&port->changing);
	}
	if (result < 0) {
		discard(r, channel);
		return result;
	}
	channel->state = r;
	channel->local = r->base.endpoint->local;
	/* A packet counts as 1 KiB at least, and takes one frame. */
	channel->burst_bytes = MIN(port->rx_frames * KiB, INBOX_BYTES / 8 * 7);
	return 0;
}

void xdp_rx_refresh(struct channel *channel)
{
	struct receiver *r = channel->state;
	uint64_t *drops = channel->ring.counters.drops;

	for (int cause = 0; cause < DROP_CAUSES; cause++) {
		uint64_t count = counter_read(&r->drops[cause]);

		if (cause == DROP_KERNEL)
			count += port_drops(r->base.port) - r->port_drops_before;
		if (cause == DROP_STRAY)
			count += strays(r);
		counter_add(&drops[cause], count - counter_read(&drops[cause]));
	}
	if (!port_exists(r->base.port))
		eventfd_write(r->bell, 1);
}

void xdp_rx_close(struct channel *channel)
{
	struct receiver *r = channel->state;
	struct port *port = r->base.port;

	pthread_mutex_lock(&port->changing);
	leave(r);
	pthread_mutex_unlock(&port->changing);
	for (const struct letter *letter; (letter = inbox_peek(r->inbox));) {
		counter_add(&r->drops[DROP_CLOSED], 1);
		inbox_take(r->inbox, letter);
	}
	xdp_rx_refresh(channel);
	discard(r, channel);
	port_put(port);
}
