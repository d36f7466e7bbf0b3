/* Feeds the sorter from the AF_XDP sockets. */
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "drivers/xdp/xdp.h"

#define BUSY_POLLS 256 /* after which a queue stops watching the sockets */
#define GATHER (GPUDX_MS / 64)
#define QUIET (GPUDX_MS / 10) /* after which it starts again */

struct xdp_receiver {
	struct receiver base;
	struct port *port;
	uint64_t port_drops_before;
	uint32_t next_queue, busy_polls;
	uint64_t quiet_since, gather_until;
};

static uint32_t sort_batch(struct port *port, struct hardware_queue *q, struct receiver *self)
{
	uint32_t at = 0, fill_at = 0, count = xsk_ring_cons__peek(&q->rx, SORTER_BURST, &at);
	struct nic_frame frames[SORTER_BURST];

	if (!count)
		return 0;
	xsk_ring_prod__reserve(&q->fill, count, &fill_at);
	for (uint32_t i = 0; i < count; i++) {
		const struct xdp_desc *frame = xsk_ring_cons__rx_desc(&q->rx, at + i);

		frames[i] =
			(struct nic_frame){ .data = q->frames + frame->addr, .size = frame->len };
		*xsk_ring_prod__fill_addr(&q->fill, fill_at + i) = frame->addr;
	}
	sorter_sort(&port->sorter, self, frames, count);
	xsk_ring_cons__release(&q->rx, count);
	xsk_ring_prod__submit(&q->fill, count);
	if (xsk_ring_prod__needs_wakeup(&q->fill))
		recv(q->fd, NULL, 0, MSG_DONTWAIT);
	return count;
}

static void flush(struct sorter *sorter)
{
	struct port *port = (struct port *)sorter;

	for (uint32_t i = 0; i < port->queue_count; i++)
		for (uint32_t left = port->rx_frames / SORTER_BURST + 1; left; left--)
			if (!sort_batch(port, &port->queues[i], NULL))
				break;
}

static int grant(struct sorter *sorter, const struct gpudx_address *to, struct error *error)
{
	if (program_grant(&((struct port *)sorter)->program, to) < 0)
		return fail_errno(error, "cannot give the XDP program another port");
	return 0;
}

static void withdraw(struct sorter *sorter, const struct gpudx_address *to)
{
	program_revoke(&((struct port *)sorter)->program, to);
}

const struct sorter_ops xdp_sorter_ops = { grant, withdraw, flush };

/* The next hardware queue that has frames, or NULL. It takes no lock, so idle polls share lines. */
static struct hardware_queue *next_ready(struct xdp_receiver *r)
{
	const struct port *port = r->port;

	for (uint32_t i = 0; i < port->queue_count; i++) {
		struct hardware_queue *q = &port->queues[r->next_queue];

		if (++r->next_queue == port->queue_count)
			r->next_queue = 0;
		if (__atomic_load_n(q->rx.producer, __ATOMIC_RELAXED) !=
		    __atomic_load_n(q->rx.consumer, __ATOMIC_RELAXED))
			return q;
	}
	return NULL;
}

static int receive(struct xdp_receiver *r)
{
	struct port *port = r->port;
	struct hardware_queue *q;
	uint32_t sorted = 0;

	if (r->gather_until && gpudx_now() < r->gather_until)
		return POLL_BLOCKED;
	r->gather_until = 0;
	q = next_ready(r);
	if (!q && !receiver_has_mail(&r->base))
		return __atomic_load_n(&port->is_gone, __ATOMIC_RELAXED) ? -EIO : POLL_IDLE;
	if (receiver_begin(&r->base) < 0)
		return -EPROTO;

	if (q && turn_try(&port->sorter.turn)) {
		sorted = sort_batch(port, q, &r->base);
		turn_end(&port->sorter.turn);
	}
	/* Keeping right behind a stream takes the rings' lines from its CPU for every packet. */
	if (sorted > 1 && sorted < SORTER_BURST / 2 && r->busy_polls == BUSY_POLLS)
		r->gather_until = gpudx_now() + GATHER / port->queue_count;
	return receiver_end(&r->base) || sorted ? POLL_BUSY : POLL_BLOCKED;
}

/* Adds the port's sockets to an epoll set, or takes them out. Returns whether it could. */
static bool watch(const struct port *port, int epoll, bool on)
{
	struct epoll_event event = { .events = EPOLLIN };
	bool done = true;

	for (uint32_t i = 0; i < port->queue_count; i++)
		if (epoll_ctl(epoll, on ? EPOLL_CTL_ADD : EPOLL_CTL_DEL, port->queues[i].fd,
			      &event) < 0)
			done &= errno == EEXIST;
	return done;
}

/* A watched socket slows the CPU that fills it, so a busy queue has the worker poll it instead. */
int xdp_rx_poll(struct channel *channel)
{
	struct xdp_receiver *r = channel->state;
	int result = receive(r);

	if (result == POLL_BUSY) {
		r->quiet_since = 0;
		if (r->busy_polls == BUSY_POLLS - 1)
			watch(r->port, channel->fd, false);
		r->busy_polls = MIN(r->busy_polls + 1, BUSY_POLLS);
	}
	if (result == POLL_BUSY || result < 0 || r->busy_polls < BUSY_POLLS)
		return result;
	if (!r->quiet_since)
		r->quiet_since = gpudx_now();
	else if (gpudx_now() - r->quiet_since > QUIET && watch(r->port, channel->fd, true))
		r->busy_polls = 0;
	return POLL_BLOCKED;
}

int xdp_rx_open(struct port *port, struct channel *channel, const struct channel_request *request,
		const struct udp_options *options, struct error *error)
{
	struct xdp_receiver *r = calloc(1, sizeof(*r));
	struct epoll_event event = { .events = EPOLLIN };

	if (!r)
		return fail(error, ENOMEM, "the daemon is out of memory");
	r->port = port;
	r->port_drops_before = port_drops(port);
	if (receiver_open(&r->base, &port->sorter, channel, options, request->user, port->rx_frames,
			  error) < 0) {
		free(r);
		return error_result(error);
	}
	/* One descriptor for the worker: mail in the inbox, or frames on any hardware queue. */
	channel->fd = epoll_create1(EPOLL_CLOEXEC);
	if (channel->fd < 0 || epoll_ctl(channel->fd, EPOLL_CTL_ADD, r->base.bell, &event) < 0 ||
	    !watch(port, channel->fd, true)) {
		error_set_errno(error, "cannot watch the interface's queues");
		close_fd(&channel->fd);
		receiver_close(&r->base);
		free(r);
		return error_result(error);
	}
	channel->state = r;
	return 0;
}

void xdp_rx_refresh(struct channel *channel)
{
	struct xdp_receiver *r = channel->state;

	receiver_refresh(&r->base, port_drops(r->port) - r->port_drops_before);
	if (!port_exists(r->port))
		eventfd_write(r->base.bell, 1);
}

void xdp_rx_close(struct channel *channel)
{
	struct xdp_receiver *r = channel->state;

	xdp_rx_refresh(channel);
	close_fd(&channel->fd);
	receiver_close(&r->base);
	port_put(r->port);
	free(r);
}
