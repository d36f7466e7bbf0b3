#include <linux/rtnetlink.h>
#include <netlink/msg.h>
#include <netlink/netlink.h>
#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <time.h>

#include "drivers/net/group.h"
#include "drivers/net/resolver.h"
#include "drivers/net/rtnl.h"

#define DEFAULT_TTL 64
#define NEWS_AT_A_TIME 256

unsigned netif_index(const struct netif *netif)
{
	return netif->index;
}

uint32_t netif_mtu(const struct netif *netif)
{
	return atomic_load_explicit(&netif->mtu, memory_order_relaxed);
}

bool netif_is_up(const struct netif *netif)
{
	return atomic_load_explicit(&netif->up, memory_order_relaxed);
}

struct device_status netif_status(const struct device *device)
{
	struct link_facts link = { 0 };

	if (!*device->interface)
		return (struct device_status){ .has_no_port = true };
	rtnl_ask_link_once(if_nametoindex(device->interface), &link);
	return (struct device_status){ .link_up = link.up, .nic_drops = link.missed };
}

static uint64_t now_ms(void)
{
	struct timespec t;

	clock_gettime(CLOCK_MONOTONIC, &t);
	return (uint64_t)t.tv_sec * 1000 + (uint64_t)t.tv_nsec / 1000000;
}

/* The kernel's own choice if that leaves by this interface or a VLAN on it; else the best that
 * does. */
static enum drop_cause find_route(struct netif *n, const struct inquiry *q,
				  struct route_facts *route, struct link_facts *link)
{
	const struct gpudx_address *from = &q->local;
	bool found;

	if (address_is_any(from) || address_is_multicast(from))
		from = NULL;
	if (address_is_any(&q->peer) || (from && address_is_v4(from) != address_is_v4(&q->peer)))
		return DROP_UNREACHABLE;

	found = rtnl_ask_route(n->line, from, &q->peer, 0, route) == 0;
	if (found && route->type == RTN_LOCAL)
		return DROP_UNREACHABLE;
	if (found && route->iface != n->index && rtnl_ask_link(n->line, route->iface, link) == 0 &&
	    link->parent == n->index) {
		n->has_vlans = true;
	} else {
		if (rtnl_ask_link(n->line, n->index, link) || !link->up)
			return DROP_LINK_DOWN;
		link->vlan = 0; /* if it is a VLAN itself, the kernel adds the tag */
		if (!found || route->iface != n->index)
			found = rtnl_ask_route(n->line, from, &q->peer, n->index, route) == 0 &&
				route->iface == n->index;
	}
	if (found && route->type == RTN_BROADCAST)
		return DROP_REFUSED;
	return found && (route->type == RTN_UNICAST || route->type == RTN_MULTICAST)
		       ? DROP_NONE
		       : DROP_UNREACHABLE;
}

/* Sets `give_up_ms` if the neighbour is worth waiting for. */
static bool find_neighbour(struct netif *n, struct inquiry *q, const struct route_facts *route,
			   uint8_t mac[ETH_ALEN])
{
	struct neighbour_facts facts = rtnl_ask_neighbour(n->line, route->iface, &route->next);
	bool sought = facts.state & NUD_INCOMPLETE;

	/* The kernel sees none of our packets, so would never check on a stale neighbour. */
	if (facts.known ? facts.state & NUD_STALE : !sought)
		rtnl_use_neighbour(n->line, route->iface, &route->next);
	if (!facts.known && !q->give_up_ms && !(sought && q->was_silent))
		q->give_up_ms = now_ms() + (q->is_first ? FIRST_HOP_PATIENCE_MS : HOP_PATIENCE_MS);
	memcpy(mac, facts.mac, ETH_ALEN);
	return facts.known;
}

/* Returns false while the neighbour may yet answer. */
static bool answer(struct netif *n, struct inquiry *q)
{
	struct envelope_spec spec = { .to = q->peer, .ttl = DEFAULT_TTL };
	bool late = now_ms() >= q->give_up_ms && q->give_up_ms;
	struct route_facts route = { 0 };
	struct link_facts link = { 0 };
	uint32_t mtu, headers = UDP_BYTES + (address_is_v4(&q->peer) ? IPV4_BYTES : IPV6_BYTES);

	q->era = n->era;
	q->answer.refusal = find_route(n, q, &route, &link);
	if (q->answer.refusal != DROP_NONE)
		return true;
	if (address_is_multicast(&q->peer)) {
		group_mac(&q->peer, spec.to_mac);
		spec.ttl = 1;
	} else if (!find_neighbour(n, q, &route, spec.to_mac)) {
		q->answer.refusal = DROP_UNREACHABLE;
		return late || !q->give_up_ms;
	}
	if (q->ttl > 0)
		spec.ttl = (uint8_t)q->ttl;
	memcpy(spec.from_mac, link.mac, ETH_ALEN);
	spec.from = route.source;
	spec.from.port = q->local.port;
	spec.vlan = link.vlan;
	envelope_init(&q->answer.envelope, &spec);
	mtu = route.mtu ? MIN(route.mtu, link.mtu) : link.mtu;
	q->answer.max_payload = mtu > headers ? MIN(mtu - headers, GPUDX_MAX_PACKET) : 0;
	return true;
}

/* Returns whether any inquiry is still open. */
static bool answer_all(struct netif *n)
{
	bool waiting = false;

	pthread_mutex_lock(&n->lock);
	for (struct inquiry *q = n->inquiries; q; q = q->next) {
		if (atomic_load_explicit(&q->state, memory_order_acquire) != INQUIRY_ASKED)
			continue;
		if (answer(n, q))
			atomic_store_explicit(&q->state, INQUIRY_ANSWERED, memory_order_release);
		else
			waiting = true;
	}
	pthread_mutex_unlock(&n->lock);
	return waiting;
}

/* Returns whether it is an Ethernet interface. */
static bool begin_era(struct netif *n)
{
	struct link_facts link = { .mtu = n->mtu };

	rtnl_ask_link(n->line, n->index, &link);
	n->mtu = link.mtu;
	n->up = link.up;
	n->era++;
	return link.ethernet;
}

static bool concerns(const struct netif *n, struct nlmsghdr *m)
{
	if (n->has_vlans || (m->nlmsg_type != RTM_NEWNEIGH && m->nlmsg_type != RTM_DELNEIGH))
		return true;
	return ((struct ndmsg *)nlmsg_data(m))->ndm_ifindex == (int)n->index;
}

/* News says only that answers are out of date, so none is missed when the socket overflows. */
static void read_news(struct netif *n)
{
	bool changed = false;

	for (int i = 0; i < NEWS_AT_A_TIME; i++) {
		autofree unsigned char *bytes = NULL;
		struct sockaddr_nl sender;
		int left = nl_recv(n->news, &sender, &bytes, NULL);

		if (left == 0 || left == -NLE_AGAIN)
			break;
		changed |= left < 0;
		for (struct nlmsghdr *m = (void *)bytes; left > 0 && nlmsg_ok(m, left);
		     m = nlmsg_next(m, &left))
			changed |= concerns(n, m);
	}
	if (changed)
		begin_era(n);
}

static void *follow(void *argument)
{
	struct netif *n = argument;
	struct pollfd fds[] = { { .fd = n->bell, .events = POLLIN },
				{ .fd = nl_socket_get_fd(n->news), .events = POLLIN } };
	eventfd_t rings;

	while (!n->stopping) {
		poll(fds, ARRAY_SIZE(fds), answer_all(n) ? HOP_PATIENCE_MS / 4 : -1);
		eventfd_read(n->bell, &rings);
		read_news(n);
	}
	return NULL;
}

static int connect_lines(struct netif *n)
{
	int r = n->line && n->news ? nl_connect(n->line, NETLINK_ROUTE) : -NLE_NOMEM;

	if (r == 0)
		r = nl_connect(n->news, NETLINK_ROUTE);
	if (r < 0)
		return r;
	nl_socket_disable_auto_ack(n->line);
	r = nl_socket_add_memberships(n->news, RTNLGRP_LINK, RTNLGRP_NEIGH, RTNLGRP_IPV4_IFADDR,
				      RTNLGRP_IPV4_ROUTE, RTNLGRP_IPV4_RULE, RTNLGRP_IPV6_IFADDR,
				      RTNLGRP_IPV6_ROUTE, RTNLGRP_IPV6_RULE, 0);
	return r < 0 ? r : nl_socket_set_nonblocking(n->news);
}

static int start(struct netif *n, const char *name, struct error *error)
{
	sigset_t all, before;
	int r;

	n->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (n->bell < 0)
		return fail_errno(error, "cannot follow '%s'", name);
	n->index = if_nametoindex(name);
	if (!n->index)
		return fail(error, ENODEV, "there is no interface '%s': see 'ip link'", name);
	n->line = nl_socket_alloc();
	n->news = nl_socket_alloc();
	r = connect_lines(n);
	if (r < 0)
		return fail(error, EIO, "cannot follow '%s' over netlink: %s", name,
			    nl_geterror(r));
	if (!begin_era(n))
		return fail(error, EINVAL, "'%s' is not an Ethernet interface", name);

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	r = pthread_create(&n->thread, NULL, follow, n);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (r)
		return fail(error, r, "cannot start a thread to follow '%s'", name);
	n->started = true;
	pthread_setname_np(n->thread, "gpudx-netif");
	return 0;
}

int netif_open(const char *name, struct netif **ret, struct error *error)
{
	struct netif *n = calloc(1, sizeof(*n));
	int r;

	if (!n)
		return fail(error, ENOMEM, "the daemon is out of memory");
	pthread_mutex_init(&n->lock, NULL);
	r = start(n, name, error);
	if (r)
		netif_close(n);
	else
		*ret = n;
	return r;
}

void netif_close(struct netif *netif)
{
	if (!netif)
		return;
	if (netif->started) {
		netif->stopping = true;
		eventfd_write(netif->bell, 1);
		pthread_join(netif->thread, NULL);
	}
	nl_socket_free(netif->line);
	nl_socket_free(netif->news);
	close_fd(&netif->bell);
	pthread_mutex_destroy(&netif->lock);
	free(netif);
}
