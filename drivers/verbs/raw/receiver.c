/* How rx queues come and go, and what the NIC drops for them. */
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <syslog.h>

#include "dataplane/headers.h"
#include "drivers/verbs/raw/rx.h"

#define MOST_DEPTH 8192U
#define SETTLING GPUDX_MS /* how long the control thread waits for a worker's count */

static struct list everyone = { &everyone, &everyone };
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static bool listen_alike(const struct raw_rx *a, const struct raw_rx *b)
{
	const struct gpudx_address *theirs = &b->base.endpoint->local;

	return a->link.port_iface == b->link.port_iface &&
	       a->options.address.port == theirs->port &&
	       memcmp(a->options.address.ip, theirs->ip, sizeof(theirs->ip)) == 0;
}

/* A NIC gives a frame to every queue that has the same rule, but stops at the first that fits. */
static int reserve_locked(struct raw_rx *rx, struct error *error)
{
	const struct udp_options *o = &rx->options;

	list_for_each(struct raw_rx, other, &everyone, everyone) {
		if (!listen_alike(rx, other))
			continue;
		/* Groups' rules have no priorities, and one that names no VLAN fits them all. */
		if (address_is_multicast(&o->address) &&
		    !rx->link.facts.vlan != !other->link.facts.vlan)
			return fail(
				error, EADDRINUSE,
				"the NIC cannot serve this group both on a VLAN and untagged, and "
				"another queue has it");
		if (rx->link.iface != other->link.iface)
			continue;
		if (o->has_source != other->options.has_source)
			return fail(error, EADDRINUSE,
				    "another queue takes this group %s source=, and the NIC cannot "
				    "serve both kinds",
				    o->has_source ? "without" : "with");
		if (o->fanout && o->fanout == other->options.fanout &&
		    (o->fanout == FANOUT_ALL || rx->user == other->user))
			return endpoint_resume(-1, other->base.endpoint, rx->user,
					       &rx->base.endpoint, error);
	}
	return nic_reserve(o, rx->user, &rx->base.endpoint, error);
}

static int reserve(struct raw_rx *rx, struct error *error)
{
	int r;

	pthread_mutex_lock(&lock);
	r = reserve_locked(rx, error);
	if (r == 0)
		list_append(&everyone, &rx->everyone);
	pthread_mutex_unlock(&lock);
	return r;
}

static int plan_intake(struct raw_rx *rx, bool v4, bool verifies, struct error *error)
{
	struct intake *in = &rx->intakes[rx->intake_count++];

	in->split = ETHERNET_BYTES + (rx->link.facts.vlan ? VLAN_BYTES : 0U) +
		    (v4 ? IPV4_BYTES : IPV6_BYTES) + UDP_BYTES;
	/* IBV_WC_IP_CSUM_OK is never set for IPv6. */
	in->trusts_nic = verifies && v4 && raw_hca_sums(&rx->nic);
	in->sums_by_cpu = verifies && !in->trusts_nic;
	if (in->sums_by_cpu && !rx->nic.memory.host)
		return fail(error, EOPNOTSUPP,
			    "%s gives no verdict on IPv%d checksums, so the CPU verifies them; see "
			    "verify_checksums in gpudxd.conf",
			    verbs_port_name(&rx->nic.port), v4 ? 4 : 6);
	return 0;
}

/* The first is for the address's own version. The IPv6 wildcard takes IPv4 too. */
static int plan_intakes(struct raw_rx *rx, bool verifies, struct error *error)
{
	const struct gpudx_address *address = &rx->options.address;
	int r = plan_intake(rx, address_is_v4(address), verifies, error);

	if (r == 0 && !address_is_v4(address) && address_is_any(address))
		r = plan_intake(rx, true, verifies, error);
	return r;
}

static bool flush_gpu(void *context)
{
	return memory_flush(context);
}

static int make_intakes(struct raw_rx *rx, struct ring *ring, struct error *error)
{
	const struct ibv_device_attr *limits = &rx->nic.port.limits;
	/* A port's own limit leaves room for a tag, whether or not a frame has one. */
	uint32_t room = MAX(rx->link.facts.mtu, ETH_DATA_LEN) + VLAN_BYTES - IPV4_BYTES - UDP_BYTES;

	if (lender_init(&rx->lender, ring, room, 0, error) < 0)
		return error_result(error);
	if (rx->nic.payloads.needs_flush) {
		rx->lender.barrier = flush_gpu;
		rx->lender.context = rx->nic.memory.context;
	}
	rx->depth = MIN(MIN(rx->lender.count, (uint32_t)limits->max_cqe) / rx->intake_count,
			MIN(MOST_DEPTH, (uint32_t)limits->max_qp_wr));
	rx->buffers = calloc((size_t)rx->intake_count * rx->depth, sizeof(*rx->buffers));
	if (!rx->buffers)
		return fail(error, ENOMEM, "the daemon is out of memory");
	if (raw_hca_prepare(&rx->nic, RX, rx->intake_count * rx->depth, error) < 0)
		return error_result(error);
	for (uint32_t i = 0; i < rx->intake_count; i++) {
		rx->intakes[i].first = i * rx->depth;
		if (raw_qp_open(&rx->nic, RX, rx->depth, &rx->intakes[i].qp, error) < 0)
			return error_result(error);
	}
	return 0;
}

static int stock(struct raw_rx *rx, struct error *error)
{
	int r;

	for (uint32_t i = 0; i < RAW_BATCH; i++) {
		rx->requests[i] = (struct ibv_recv_wr){ .sg_list = rx->parts[i], .num_sge = 2 };
		rx->parts[i][0].lkey = rx->nic.headers_mr->lkey;
		rx->parts[i][1].lkey = rx->nic.payloads.local.mr->lkey;
		rx->parts[i][1].length = rx->lender.room;
	}
	do
		r = raw_rx_refill(rx);
	while (r > 0);
	return r ? fail(error, EIO, "%s takes no receive buffers", verbs_port_name(&rx->nic.port))
		 : 0;
}

static int make_signal(struct raw_rx *rx, struct channel *channel, struct error *error)
{
	struct epoll_event event = { .events = EPOLLIN };

	rx->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	channel->fd = epoll_create1(EPOLL_CLOEXEC);
	if (rx->bell < 0 || channel->fd < 0 ||
	    epoll_ctl(channel->fd, EPOLL_CTL_ADD, rx->bell, &event) < 0 ||
	    epoll_ctl(channel->fd, EPOLL_CTL_ADD, rx->nic.completions->fd, &event) < 0 ||
	    epoll_ctl(channel->fd, EPOLL_CTL_ADD, rx->nic.port.context->async_fd, &event) < 0)
		return fail_errno(error, "cannot watch the NIC's events");
	return 0;
}

static void drop_counters(struct raw_rx *rx)
{
	if (rx->counters)
		ibv_destroy_counters(rx->counters);
	rx->counters = NULL;
}

static void make_counters(struct raw_rx *rx)
{
	struct ibv_counter_attach_attr packets = { .counter_desc = IBV_COUNTER_PACKETS };

	rx->counters =
		ibv_create_counters(rx->nic.port.context, &(struct ibv_counters_init_attr){ 0 });
	if (rx->counters && ibv_attach_counters_point_flow(rx->counters, &packets, NULL))
		drop_counters(rx);
}

/* Returns 0 or an errno value. */
static int steer_each(struct raw_rx *rx, const struct gpudx_address *grants, unsigned count)
{
	const struct gpudx_address *source = rx->options.has_source ? &rx->options.source : NULL;

	for (const struct gpudx_address *to = grants; to < grants + count; to++) {
		const struct intake *in =
			&rx->intakes[address_is_v4(to) ? rx->intake_count - 1 : 0];
		int r = raw_steer(&rx->flows, &rx->nic, in->qp, &rx->link, to, source,
				  rx->counters);

		if (r)
			return r;
	}
	return 0;
}

static int steer(struct raw_rx *rx, const struct device *device, struct error *error)
{
	static bool has_warned;
	struct gpudx_address grants[MAX_ADDRESSES];
	unsigned count = nic_grants(rx->link.iface, &rx->base.endpoint->local, grants);
	const char *name = verbs_port_name(&rx->nic.port);
	int r;

	make_counters(rx);
	r = steer_each(rx, grants, count);
	/* A rule that queues share may have no room for another counter. */
	if (r && rx->counters) {
		raw_unsteer(&rx->flows);
		drop_counters(rx);
		r = steer_each(rx, grants, count);
	}
	errno = r;
	if (r)
		return fail_errno(error, "%s takes no flow rule for this address", name);
	if (!rx->counters && !__atomic_exchange_n(&has_warned, true, __ATOMIC_RELAXED))
		device->log(LOG_WARNING,
			    "%s has no flow counter for a queue, so what it drops is not counted",
			    name);
	return 0;
}

/* The NIC lets go of the memory when its queue pair goes, and of the port only after that. */
static void discard(struct raw_rx *rx, struct channel *channel)
{
	raw_unsteer(&rx->flows);
	drop_counters(rx);
	for (uint32_t i = 0; i < rx->intake_count; i++)
		if (rx->intakes[i].qp)
			ibv_destroy_qp(rx->intakes[i].qp);
	close_fd(&channel->fd);
	close_fd(&rx->bell);
	raw_hca_close(&rx->nic);
	lender_destroy(&rx->lender);
	if (rx->base.endpoint) {
		pthread_mutex_lock(&lock);
		list_remove(&rx->everyone);
		endpoint_put(rx->base.endpoint);
		pthread_mutex_unlock(&lock);
	}
	free(rx->buffers);
	free(rx);
}

int raw_rx_open(struct channel *channel, const struct raw_request *request, struct error *error)
{
	struct raw_rx *rx;

	if (request->options.share && !address_is_multicast(&request->options.address))
		return fail(error, EINVAL,
			    "device '%s' cannot split a port between queues: leave share out, and "
			    "give each its own port",
			    request->device->name);
	rx = calloc(1, sizeof(*rx));
	if (!rx)
		return fail(error, ENOMEM, "the daemon is out of memory");
	rx->base.fans_out = request->options.fanout;
	rx->options = request->options;
	rx->link = request->link;
	rx->user = request->asked->user;
	rx->bell = channel->fd = -1;
	if (raw_hca_open(&rx->nic, request->device, channel, error) < 0 ||
	    plan_intakes(rx, request->verifies_checksums, error) < 0 ||
	    make_intakes(rx, &channel->ring, error) < 0 || stock(rx, error) < 0 ||
	    make_signal(rx, channel, error) < 0 || reserve(rx, error) < 0 ||
	    steer(rx, request->device, error) < 0) {
		discard(rx, channel);
		return error_result(error);
	}
	channel->state = rx;
	channel->local = rx->base.endpoint->local;
	channel->burst_bytes = rx->depth * KiB;
	return 0;
}

/* How many frames have matched the queue's rules, or 0 if nothing tells. */
static uint64_t read_steered(const struct raw_rx *rx)
{
	uint64_t count;

	return rx->counters && ibv_read_counters(rx->counters, &count, 1, 0) == 0 ? count : 0;
}

/* Only the worker can tell a frame that is lost from one whose completion is waiting. */
static uint64_t count_lost(struct raw_rx *rx, uint64_t known)
{
	const struct tally *t = &rx->tally;
	uint64_t steered = read_steered(rx), offered = counter_read(&t->offered);
	uint64_t lost = MAX(known, steered - MIN(steered, offered));
	uint64_t deadline = gpudx_now() + SETTLING;

	if (steered > counter_read(&t->received) + lost && steered != rx->steered) {
		__atomic_store_n(&rx->steered, steered, __ATOMIC_RELEASE);
		eventfd_write(rx->bell, 1);
		while (__atomic_load_n(&t->settled, __ATOMIC_ACQUIRE) != steered &&
		       gpudx_now() < deadline)
			usleep(20);
	}
	return MAX(lost, counter_read(&t->lost));
}

void raw_rx_refresh(struct channel *channel)
{
	struct raw_rx *rx = channel->state;
	uint64_t *drops = channel->ring.counters.drops;
	uint64_t known = drops[DROP_RING_FULL] + drops[DROP_KERNEL], lost = count_lost(rx, known);
	uint64_t starvings = counter_read(&rx->tally.starvings);
	uint64_t strays = counter_read(&rx->tally.strays) + nic_strays(rx->base.endpoint);
	bool starved = starvings != rx->starvings_seen ||
		       counter_read(&rx->tally.offered) == counter_read(&rx->tally.received);

	/* The NIC does not say why it had no buffer. */
	if (lost > known) {
		counter_add(&drops[starved ? DROP_RING_FULL : DROP_KERNEL], lost - known);
		rx->starvings_seen = starvings;
	}
	counter_add(&drops[DROP_STRAY], strays - drops[DROP_STRAY]);
}

void raw_rx_close(struct channel *channel)
{
	struct raw_rx *rx = channel->state;
	uint64_t *drops = channel->ring.counters.drops, steered = read_steered(rx);
	uint64_t told = rx->tally.received + drops[DROP_RING_FULL] + drops[DROP_KERNEL];

	counter_add(&drops[DROP_CLOSED], steered - MIN(steered, told));
	discard(rx, channel);
}
