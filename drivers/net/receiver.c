/* How a sorter's rx queues come and go, and what they count. */
#include <sys/eventfd.h>
#include <sys/mman.h>

#include "drivers/net/sorter.h"

static int reserve(struct receiver *r, struct error *error)
{
	const struct udp_options *o = &r->options;

	for (const struct receiver *other = r->sorter->receivers[o->address.port];
	     o->fanout && other; other = other->next)
		if (other->options.fanout == o->fanout &&
		    (o->fanout == FANOUT_ALL || other->user == r->user) &&
		    address_same_ip(&other->options.address, &o->address))
			return endpoint_resume(-1, other->base.endpoint, r->user, &r->base.endpoint,
					       error);
	return nic_reserve(o, r->user, &r->base.endpoint, error);
}

static void revoke_grants(const struct receiver *r, uint32_t count)
{
	for (uint32_t i = 0; r->sorter->ops->revoke && i < count; i++)
		r->sorter->ops->revoke(r->sorter, &r->grants[i]);
}

static void take_turn(struct sorter *sorter)
{
	turn_wait(&sorter->turn);
	if (sorter->ops->flush)
		sorter->ops->flush(sorter);
}

static void leave(struct receiver *r, uint32_t granted)
{
	struct receiver **link = &r->sorter->receivers[r->base.endpoint->local.port];

	revoke_grants(r, granted);
	take_turn(r->sorter);
	while (*link != r)
		link = &(*link)->next;
	*link = r->next;
	turn_end(&r->sorter->turn);
}

static int enter(struct receiver *r, struct error *error)
{
	struct sorter *sorter = r->sorter;
	const struct gpudx_address *local;

	if (reserve(r, error) < 0)
		return error_result(error);
	local = &r->base.endpoint->local;
	r->grant_count = nic_grants(sorter->iface, local, r->grants);
	r->serial = ++sorter->serial;

	/* What is still on its way to the port's last holder must not reach this one. */
	take_turn(sorter);
	r->next = sorter->receivers[local->port];
	sorter->receivers[local->port] = r;
	turn_end(&sorter->turn);

	/* Without the turn, since a NIC may take milliseconds over a rule. */
	for (uint32_t i = 0; sorter->ops->grant && i < r->grant_count; i++)
		if (sorter->ops->grant(sorter, &r->grants[i], error) < 0) {
			leave(r, i);
			return error_result(error);
		}
	return 0;
}

static int allocate(struct receiver *r, struct error *error)
{
	uint64_t data_bytes = r->ring->geometry.data_bytes;
	void *inbox = mmap(NULL, sizeof(*r->inbox), PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	r->inbox = inbox == MAP_FAILED ? NULL : inbox;
	lanes_init(&r->lanes, data_bytes, calloc(lanes_pages(data_bytes), sizeof(uint64_t)));
	if (!r->inbox || !r->lanes.busy_until)
		return fail(error, ENOMEM, "the daemon is out of memory");
	madvise(r->inbox, sizeof(*r->inbox), MADV_DONTDUMP);
	if (r->sorter->is_polled)
		return 0;
	r->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	return r->bell < 0 ? fail_errno(error, "cannot make a queue's bell") : 0;
}

static void discard(struct receiver *r)
{
	if (r->base.endpoint)
		endpoint_put(r->base.endpoint);
	close_fd(&r->bell);
	if (r->inbox)
		munmap(r->inbox, sizeof(*r->inbox));
	free(r->lanes.busy_until);
}

int receiver_open(struct receiver *r, struct sorter *sorter, struct channel *channel,
		  const struct udp_options *options, uid_t user, uint32_t nic_frames,
		  struct error *error)
{
	int result;

	r->base.fans_out = options->fanout;
	r->sorter = sorter;
	r->options = *options;
	r->options.share &= !address_is_multicast(&options->address);
	r->user = user;
	r->bell = -1;
	r->ring = &channel->ring;
	r->tail = channel->ring.tail;

	result = allocate(r, error);
	if (result == 0) {
		pthread_mutex_lock(&sorter->changing);
		result = enter(r, error);
		pthread_mutex_unlock(&sorter->changing);
	}
	if (result < 0) {
		discard(r);
		return result;
	}
	channel->local = r->base.endpoint->local;
	/* A packet counts as 1 KiB at least, and takes one frame. */
	channel->burst_bytes = MIN(nic_frames * KiB, INBOX_BYTES / 8 * 7);
	return 0;
}

void receiver_refresh(struct receiver *r, uint64_t nic_drops)
{
	uint64_t *drops = r->ring->counters.drops;

	for (int cause = 0; cause < DROP_CAUSES; cause++) {
		uint64_t count = counter_read(&r->drops[cause]);

		if (cause == DROP_KERNEL)
			count += nic_drops;
		if (cause == DROP_STRAY)
			count += nic_strays(r->base.endpoint);
		counter_add(&drops[cause], count - counter_read(&drops[cause]));
	}
}

void receiver_close(struct receiver *r)
{
	pthread_mutex_lock(&r->sorter->changing);
	leave(r, r->grant_count);
	pthread_mutex_unlock(&r->sorter->changing);
	for (const struct letter *letter; (letter = inbox_peek(r->inbox));) {
		counter_add(&r->drops[DROP_CLOSED], 1);
		inbox_take(r->inbox, letter);
	}
	receiver_refresh(r, counter_read(&r->ring->counters.drops[DROP_KERNEL]));
	discard(r);
}
