/* The steward starts a device's port, serves it until it is removed, and then tries again. */
#include <poll.h>
#include <rte_errno.h>
#include <rte_interrupts.h>
#include <rte_ring.h>
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <syslog.h>

#include <gpudx/detail/sync.h>

#include "drivers/dpdk/dpdk.h"
#include "drivers/dpdk/eal.h"

#define NAP_MS 1
#define TICK_MS 100
#define QUICK_TICK_MS 10   /* while the link is down, so that a queue can send soon after */
#define FRAMES_A_NAP 64U   /* of each kind to the kernel, and from it */
#define SPINNING_POLLS 256 /* in a nap; a worker that spins needs no interrupts */
#define WAITING_STRAYS 256
#define LONGEST_RETRY_S 64U

/* What only the steward's thread uses, while the port is open. */
struct steward {
	struct adapter *adapter;
	int interrupts; /* an epoll set, or -1 if the port has none */
	uint64_t polls, frames, nic_drops, next_tick;
};

static const struct sorter_ops sorter_ops = { filters_grant, filters_revoke, sorted_rx_flush };

#define say(a, level, format, ...)                                                                 \
	(a)->device->log(level, "device %s: " format, (a)->device->name, __VA_ARGS__)

static bool pass_to_kernel(struct adapter *a, struct rte_ring *strays)
{
	struct rte_mbuf *mbufs[FRAMES_A_NAP];
	unsigned count = rte_ring_sc_dequeue_burst(strays, (void **)mbufs, FRAMES_A_NAP, NULL);
	uint8_t joined[SORTER_MAX_FRAME];

	for (unsigned i = 0; i < count; i++) {
		uint32_t size = MIN(mbufs[i]->pkt_len, sizeof(joined));

		/* The kernel counts what it refuses, as the TAP's errors. */
		if (write(a->tap.fd, rte_pktmbuf_read(mbufs[i], 0, size, joined), size) < 0)
			continue;
	}
	rte_pktmbuf_free_bulk(mbufs, count);
	return count;
}

static bool send_for_kernel(struct adapter *a)
{
	struct rte_mbuf *mbufs[FRAMES_A_NAP], *m;
	uint16_t queue = a->port.shared[TX] - 1, count = 0, sent;
	bool may_join = false;

	while (count < FRAMES_A_NAP && (m = rte_pktmbuf_alloc(a->port.pool))) {
		ssize_t size =
			read(a->tap.fd, rte_pktmbuf_mtod(m, void *), rte_pktmbuf_tailroom(m));

		if (size <= 0 || size > a->port.mtu + ETHERNET_BYTES + VLAN_BYTES) {
			rte_pktmbuf_free(m);
			break;
		}
		m->pkt_len = m->data_len = (uint16_t)size;
		may_join |= rte_is_multicast_ether_addr(rte_pktmbuf_mtod(m, void *));
		mbufs[count++] = m;
	}
	if (!count)
		return false;
	/* The filter opens before the report that has a switch send the group. */
	if (may_join)
		filters_follow_joins(a);
	turn_wait(&a->tx[queue].turn);
	sent = rte_eth_tx_burst(a->port.id, queue, mbufs, count);
	turn_end(&a->tx[queue].turn);
	rte_pktmbuf_free_bulk(mbufs + sent, count - sent);
	return true;
}

static bool serve_kernel(struct adapter *a)
{
	bool moved = false;

	for (int kind = 0; kind < STRAY_KINDS; kind++)
		moved |= pass_to_kernel(a, a->strays[kind]);
	return send_for_kernel(a) || moved;
}

/* Returns whether anyone has taken a frame from the port since the last call. */
static bool sort(struct steward *s, bool even_beside_workers)
{
	struct adapter *a = s->adapter;
	uint64_t polls = s->polls, frames = s->frames;

	s->polls = counter_read(&a->polls);
	if (even_beside_workers)
		turn_wait(&a->sorter.turn);
	if (even_beside_workers || (s->polls == polls && turn_try(&a->sorter.turn))) {
		sorted_rx_flush(&a->sorter);
		turn_end(&a->sorter.turn);
	}
	s->frames = counter_read(&a->frames);
	return s->frames != frames;
}

static void set_link(struct adapter *a, bool up)
{
	if (up == a->status.link_up)
		return;
	if (a->tap.fd >= 0)
		tap_set_carrier(&a->tap, up);
	__atomic_store_n(&a->status.link_up, up, __ATOMIC_RELAXED);
	say(a, up ? LOG_INFO : LOG_WARNING, "the link is %s", up ? "up" : "down");
}

/* Looks at what no frame tells of. */
static void tick(struct steward *s)
{
	struct adapter *a = s->adapter;
	struct port *port = &a->port;
	/* A virtual port on an interface takes its link to be always up. */
	int below = port->info.if_index && port->is_virtual
			    ? interface_is_running(port->info.if_index)
			    : 1;
	struct rte_eth_link link = { 0 };
	struct rte_eth_stats stats;

	pthread_mutex_lock(&port->control);
	if (below == -ENODEV || interface_mtu(a->tap.iface) == -ENODEV ||
	    rte_eth_dev_is_removed(port->id))
		port_mark_gone(port);
	if (!port_is_gone(port) && rte_eth_link_get_nowait(port->id, &link) == 0 &&
	    rte_eth_stats_get(port->id, &stats) == 0 && stats.imissed > s->nic_drops) {
		counter_add(&a->status.nic_drops, stats.imissed - s->nic_drops);
		s->nic_drops = stats.imissed;
	}
	pthread_mutex_unlock(&port->control);
	if (!port_is_gone(port))
		filters_follow_joins(a);
	set_link(a, link.link_status && below);
	s->next_tick = gpudx_now() + (a->status.link_up ? TICK_MS : QUICK_TICK_MS) * GPUDX_MS;
}

/* With the turn, since some drivers' bursts and interrupts share a queue's state. */
static bool arm(struct adapter *a, bool on)
{
	bool done = true;

	turn_wait(&a->sorter.turn);
	for (uint16_t q = 0; q < a->port.shared[RX]; q++) {
		int r = on ? rte_eth_dev_rx_intr_enable(a->port.id, q)
			   : rte_eth_dev_rx_intr_disable(a->port.id, q);

		/* A virtual port's descriptors signal without being asked. */
		done &= r == 0 || (r == -ENOTSUP && a->port.is_virtual);
	}
	turn_end(&a->sorter.turn);
	return done;
}

static void watch_interrupts(struct steward *s)
{
	const struct port *port = &s->adapter->port;

	s->interrupts = port->conf.intr_conf.rxq ? epoll_create1(EPOLL_CLOEXEC) : -1;
	eal_hush(true);
	for (uint16_t q = 0; s->interrupts >= 0 && q < port->shared[RX]; q++)
		if (rte_eth_dev_rx_intr_ctl_q(port->id, q, s->interrupts, RTE_INTR_EVENT_ADD,
					      NULL) < 0)
			close_fd(&s->interrupts);
	eal_hush(false);
	if (s->interrupts >= 0 && !arm(s->adapter, true))
		close_fd(&s->interrupts);
}

/* Sleeps until the port or the kernel has a frame, or the next tick. */
static void doze(struct steward *s)
{
	struct adapter *a = s->adapter;
	struct pollfd fds[] = { { .fd = s->interrupts, .events = POLLIN },
				{ .fd = a->tap.fd, .events = POLLIN } };
	struct rte_epoll_event events[MAX_SHARED_QUEUES];

	/* What came before the arming raised no interrupt. */
	if (!arm(a, true) || sort(s, true)) {
		poll(NULL, 0, NAP_MS);
	} else {
		__atomic_store_n(&a->is_watched, true, __ATOMIC_RELAXED);
		if (poll(fds, ARRAY_SIZE(fds), a->status.link_up ? TICK_MS : QUICK_TICK_MS) > 0)
			rte_epoll_wait(s->interrupts, events, ARRAY_SIZE(events), 0);
		__atomic_store_n(&a->is_watched, false, __ATOMIC_RELAXED);
	}
	arm(a, false);
}

static void serve(struct steward *s)
{
	struct adapter *a = s->adapter;
	bool has_tap = a->port.side == SIDE_TAP;

	while (!port_is_gone(&a->port)) {
		uint64_t polls = s->polls;
		/*
		 * Without a TAP or interrupts, frames matter only to workers, which poll for them.
		 */
		bool sorts = has_tap || s->interrupts >= 0, moved = sorts && sort(s, false);

		moved |= has_tap && serve_kernel(a);
		if (!moved && s->interrupts >= 0 && s->polls - polls < SPINNING_POLLS)
			doze(s);
		else
			poll(NULL, 0, sorts ? NAP_MS : TICK_MS);
		if (gpudx_now() >= s->next_tick)
			tick(s);
	}
}

static int open_interface(struct adapter *a, struct error *error)
{
	const struct device *device = a->device;

	if (a->tap.iface && interface_mtu(a->tap.iface) != -ENODEV)
		return 0;
	close_fd(&a->tap.fd);
	a->tap.iface = 0;
	return tap_open(&a->tap, device->interface, dpdk_spec(device).mtu,
			device_setting(device, "address"), error);
}

static int make_strays(struct adapter *a, struct error *error)
{
	for (int kind = 0; kind < STRAY_KINDS; kind++) {
		char name[RTE_RING_NAMESIZE];

		snprintf(name, sizeof(name), "strays%u.%d", a->port.id, kind);
		a->strays[kind] = rte_ring_create(name, WAITING_STRAYS, a->port.node,
						  RING_F_SP_ENQ | RING_F_SC_DEQ);
		if (!a->strays[kind])
			return eal_fail(error, rte_errno, "cannot make a ring for %s",
					a->port.name);
	}
	return 0;
}

static int open_all(struct steward *s, struct error *error)
{
	struct adapter *a = s->adapter;
	struct port_spec spec = dpdk_spec(a->device);

	if (open_interface(a, error) < 0 || eal_start(error) < 0 ||
	    netif_open(spec.interface, &a->netif, error) < 0)
		return error_result(error);
	eal_enter();
	spec.has_tap = a->tap.fd >= 0;
	spec.mtu = netif_mtu(a->netif);
	if (port_open(&a->port, &spec, error) < 0 || make_strays(a, error) < 0 ||
	    (spec.has_tap && tap_set_mac(&a->tap, a->port.mac.addr_bytes, error) < 0))
		return error_result(error);
	a->sorter.iface = a->tap.iface;
	a->sorter.is_virtual = a->port.is_virtual;
	a->group_count = a->next_queue = 0;
	watch_interrupts(s);
	say(a, LOG_INFO, "%s (%s) has %u shared and %u spare rx queues, and %s", a->port.name,
	    a->port.info.driver_name, a->port.shared[RX], a->port.spare[RX],
	    s->interrupts >= 0 ? "interrupts" : "is polled");
	tick(s);
	return 0;
}

static void close_all(struct steward *s)
{
	struct adapter *a = s->adapter;

	for (int kind = 0; kind < STRAY_KINDS; kind++) {
		for (void *m; a->strays[kind] && rte_ring_sc_dequeue(a->strays[kind], &m) == 0;)
			rte_pktmbuf_free(m);
		rte_ring_free(a->strays[kind]);
		a->strays[kind] = NULL;
	}
	port_close(&a->port);
	close_fd(&s->interrupts);
	netif_close(a->netif);
	a->netif = NULL;
}

/* `failure` is NULL once the port is ready. */
static void announce(struct adapter *a, const struct error *failure)
{
	if (failure && strcmp(failure->message, a->failure.message) != 0)
		say(a, LOG_ERR, "%s", failure->message);
	pthread_mutex_lock(&a->lock);
	a->failure = failure ? *failure : (struct error){ 0 };
	a->is_ready = !failure;
	a->was_tried = true;
	pthread_cond_broadcast(&a->changed);
	pthread_mutex_unlock(&a->lock);
}

/* Has the sleeping queues find that the port is gone, and waits for tenants to close them all. */
static void await_holders(struct adapter *a)
{
	pthread_mutex_lock(&a->sorter.changing);
	for (size_t i = 0; i < ARRAY_SIZE(a->sorter.receivers); i++)
		for (const struct receiver *r = a->sorter.receivers[i]; r; r = r->next)
			eventfd_write(r->bell, 1);
	pthread_mutex_unlock(&a->sorter.changing);

	pthread_mutex_lock(&a->lock);
	while (a->holders)
		pthread_cond_wait(&a->changed, &a->lock);
	pthread_mutex_unlock(&a->lock);
}

static void *run(void *adapter)
{
	struct adapter *a = adapter;

	pthread_setname_np(pthread_self(), "gpudx-dpdk");
	for (unsigned pause_s = 1;; pause_s = MIN(2 * pause_s, LONGEST_RETRY_S)) {
		struct steward s = { .adapter = a, .interrupts = -1 };
		struct error error;

		if (open_all(&s, &error) == 0) {
			announce(a, NULL);
			serve(&s);
			set_link(a, false);
			error_set(&error, ENODEV, "%s or its interface was removed", a->port.name);
			pause_s = 1;
		}
		announce(a, &error);
		await_holders(a);
		close_all(&s);
		sleep(pause_s);
	}
	return NULL;
}

/* DPDK's threads take their mask from this one, so signals stay the control thread's. */
static int spawn(struct adapter *a, struct error *error)
{
	sigset_t most, before;
	pthread_t thread;
	int r;

	sigfillset(&most);
	sigdelset(&most, SIGBUS); /* how DPDK learns that a hugepage is refused */
	sigdelset(&most, SIGSEGV);
	pthread_sigmask(SIG_SETMASK, &most, &before);
	r = pthread_create(&thread, NULL, run, a);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (r)
		return fail(error, r, "cannot start a thread");
	pthread_detach(thread);
	return 0;
}

struct adapter *adapter_start(const struct device *device)
{
	struct adapter *a = aligned_alloc(_Alignof(struct adapter), sizeof(*a));
	struct error error;

	if (!a)
		return NULL;
	memset(a, 0, offsetof(struct adapter, joined));
	a->device = device;
	a->tap.fd = -1;
	a->sorter.ops = &sorter_ops;
	/*
	 * Now, so that the first tenant's URL finds the addresses. The steward tells of a failure.
	 */
	open_interface(a, &error);
	if (eal_prepare(device, device_setting(device, "eal"), &error) < 0 || spawn(a, &error) < 0)
		announce(a, &error);
	return a;
}

int adapter_hold(struct adapter *a, struct error *error)
{
	int r = 0;

	pthread_mutex_lock(&a->lock);
	while (!a->was_tried)
		pthread_cond_wait(&a->changed, &a->lock);
	if (a->is_ready)
		a->holders++;
	else
		r = fail(error, a->failure.code, "device %s: %s", a->device->name,
			 a->failure.message);
	pthread_mutex_unlock(&a->lock);
	return r;
}

void adapter_release(struct adapter *a)
{
	pthread_mutex_lock(&a->lock);
	a->holders--;
	pthread_cond_broadcast(&a->changed);
	pthread_mutex_unlock(&a->lock);
}
