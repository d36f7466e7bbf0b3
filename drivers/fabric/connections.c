/*
 * A connection for each peer, and receive buffers for all together. Over TCP this beats the
 * providers' own datagram endpoints three ways: a stranger is turned away before it can send, a
 * peer's death shows at once, and hanging up ends the sends to it.
 *
 * The side with the lower secret calls. The other answers once it has been told to connect.
 */
#include <dirent.h>

#include <gpudx/detail/sync.h>

#include "common/address.h"
#include "common/text.h"
#include "drivers/fabric/fabric.h"

#define EVENT_INTERVAL_NS 50000 /* a look takes two system calls */
#define EVENTS_A_LOOK 16

/* What a caller shows: the other side's end of the pair. Little-endian. */
struct pass {
	uint64_t peer;
	uint64_t secret[2];
};

static struct pass pass_for(const struct rma_contact *c)
{
	return (struct pass){ htole64(c->peer), { htole64(c->secret[0]), htole64(c->secret[1]) } };
}

static int start_listening(struct fabric_queue *f, struct fid **ret_named, struct error *error)
{
	/* This descriptor covers the connections too, and costs nothing for each completion. */
	struct fi_eq_attr events = { .wait_obj = FI_WAIT_FD };

	if (FABRIC_CALL(error, fi_eq_open, f->fabric, &events, &f->eq, NULL) < 0 ||
	    FABRIC_CALL(error, fi_control, &f->eq->fid, FI_GETWAIT, &f->q->fd) < 0 ||
	    fabric_open_cq(f, FI_WAIT_NONE, error) < 0 ||
	    FABRIC_CALL(error, fi_srx_context, f->domain, f->info->rx_attr, &f->receiver, NULL) <
		    0 ||
	    FABRIC_CALL(error, fi_passive_ep, f->fabric, f->info, &f->listener, NULL) < 0 ||
	    FABRIC_CALL(error, fi_pep_bind, f->listener, &f->eq->fid, 0) < 0 ||
	    FABRIC_CALL(error, fi_listen, f->listener) < 0)
		return error_result(error);
	*ret_named = &f->listener->fid;
	return 0;
}

static int open_endpoint(struct fabric_queue *f, struct fabric_peer *p, struct fi_info *info,
			 struct fid_ep **ep, struct error *error)
{
	if (FABRIC_CALL(error, fi_endpoint, f->domain, info, ep, p) < 0 ||
	    FABRIC_CALL(error, fi_ep_bind, *ep, &f->receiver->fid, 0) < 0 ||
	    FABRIC_CALL(error, fi_ep_bind, *ep, &f->eq->fid, 0) < 0 ||
	    FABRIC_CALL(error, fi_ep_bind, *ep, &f->cq->fid, FI_TRANSMIT | FI_RECV) < 0)
		return error_result(error);
	return FABRIC_CALL(error, fi_enable, *ep);
}

static void refuse(struct fabric_queue *f, struct fi_info *call)
{
	fi_reject(f->listener, call->handle, NULL, 0);
	fi_freeinfo(call);
}

static void hang_up(struct fabric_queue *f, uint32_t peer)
{
	struct fabric_peer *p = &f->peers[peer];

	if (p->call)
		refuse(f, p->call);
	FABRIC_CLOSE(p->called);
	FABRIC_CLOSE(p->answered);
	*p = (struct fabric_peer){ .has_failed = true };
}

/* Policy has judged the contact's host, so the call must come from there. */
static void answer(struct fabric_queue *f, uint32_t peer)
{
	struct fabric_peer *p = &f->peers[peer];
	struct gpudx_address caller = address_from_sockaddr(p->call->dest_addr);
	struct error error;

	if (memcmp(caller.ip, f->q->peers[peer].theirs.host.ip, sizeof(caller.ip)) != 0 ||
	    open_endpoint(f, p, p->call, &p->answered, &error) < 0 ||
	    fi_accept(p->answered, NULL, 0) < 0) {
		hang_up(f, peer);
		return;
	}
	fi_freeinfo(p->call);
	p->call = NULL;
}

static bool calls(const struct rma_peer *pair)
{
	const uint64_t *ours = pair->ours.secret, *theirs = pair->theirs.secret;

	return ours[0] != theirs[0] ? ours[0] < theirs[0] : ours[1] <= theirs[1];
}

static int connect_peer(struct fabric_queue *f, uint32_t peer, const void *address,
			struct error *error)
{
	const struct rma_peer *pair = &f->q->peers[peer];
	struct pass pass = pass_for(&pair->theirs);
	struct fabric_peer *p = &f->peers[peer];

	if (calls(pair) &&
	    (open_endpoint(f, p, f->info, &p->called, error) < 0 ||
	     FABRIC_CALL(error, fi_connect, p->called, address, &pass, sizeof(pass)) < 0)) {
		FABRIC_CLOSE(p->called);
		return error_result(error);
	}
	if (p->call)
		answer(f, peer);
	return 0;
}

static bool is_expected(const struct fabric_queue *f, const struct pass *shown)
{
	uint64_t peer = le64toh(shown->peer);
	const struct fabric_peer *p;
	struct pass right;

	if (peer >= f->q->peer_count || !f->q->peers[peer].is_in_use)
		return false;
	p = &f->peers[peer];
	right = pass_for(&f->q->peers[peer].ours);
	return !((shown->secret[0] ^ right.secret[0]) | (shown->secret[1] ^ right.secret[1])) &&
	       !p->call && !p->answered && !p->has_failed;
}

static void take_call(struct fabric_queue *f, const struct fi_eq_cm_entry *entry, size_t size)
{
	struct pass shown = { UINT64_MAX, { 0 } };
	uint32_t peer;

	if (size >= sizeof(*entry) + sizeof(shown))
		memcpy(&shown, entry->data, sizeof(shown));
	if (!is_expected(f, &shown)) {
		refuse(f, entry->info);
		return;
	}
	peer = (uint32_t)le64toh(shown.peer);
	f->peers[peer].call = entry->info;
	if (f->q->peers[peer].is_connected)
		answer(f, peer);
}

/* A call that fails may be to a peer that has left politely, so only its first use faults. */
static void take_end(struct fabric_queue *f, struct fabric_peer *p)
{
	uint32_t peer = (uint32_t)(p - f->peers);

	if (p->ep)
		relay_lost(f->relay, peer);
	hang_up(f, peer);
}

static bool read_event(struct fabric_queue *f)
{
	_Alignas(struct fi_eq_cm_entry) char room[sizeof(struct fi_eq_cm_entry) + 256];
	const struct fi_eq_cm_entry *entry = (const void *)room;
	struct fi_eq_err_entry failure = { 0 };
	uint32_t event;
	ssize_t size = fi_eq_read(f->eq, &event, room, sizeof(room), 0);

	if (size == -FI_EAVAIL && fi_eq_readerr(f->eq, &failure, 0) > 0) {
		if (failure.fid && failure.fid->context)
			take_end(f, failure.fid->context);
	} else if (size < 0) {
		return false;
	} else if (event == FI_CONNREQ) {
		take_call(f, entry, (size_t)size);
	} else if (event == FI_SHUTDOWN) {
		take_end(f, entry->fid->context);
	} else if (event == FI_CONNECTED) {
		struct fabric_peer *p = entry->fid->context;

		if (!p->ep)
			p->ep = CONTAINER_OF(entry->fid, struct fid_ep, fid);
		relay_watch(f->relay, (uint32_t)(p - f->peers));
	}
	return true;
}

static bool read_events(struct fabric_queue *f)
{
	uint64_t now = gpudx_now();
	unsigned count = 0;

	if (now - f->events_read < EVENT_INTERVAL_NS)
		return false;
	while (count < EVENTS_A_LOOK && read_event(f))
		count++;
	f->events_read = count ? 0 : now;
	return count;
}

static bool is_at_our_port(const struct fabric_queue *f, int fd)
{
	union sockaddr_ip name = { 0 };
	struct gpudx_address address;
	int protocol = 0;

	getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &(socklen_t){ sizeof(protocol) });
	if (protocol != IPPROTO_TCP ||
	    getsockname(fd, (struct sockaddr *)&name, &(socklen_t){ sizeof(name) }) < 0)
		return false;
	address = address_from_sockaddr(&name);
	return address.port == f->contact.host.port &&
	       memcmp(address.ip, f->contact.host.ip, sizeof(address.ip)) == 0;
}

/*
 * The provider tells nobody of a caller that has said nothing, and leaks its socket at a close.
 * It does let go of one that has ended, or that has been refused.
 */
static void end_calls(struct fabric_queue *f)
{
	DIR *fds = opendir("/proc/self/fd");
	unsigned left = 0;

	for (const struct dirent *entry; fds && (entry = readdir(fds));) {
		uint64_t fd;

		if (text_to_number(entry->d_name, INT_MAX, &fd) && is_at_our_port(f, (int)fd))
			left += shutdown((int)fd, SHUT_RDWR) == 0;
	}
	if (fds)
		closedir(fds);
	while (read_event(f) || left--)
		;
}

const struct fabric_mode fabric_connections = {
	.open = start_listening,
	.connect = connect_peer,
	.hang_up = hang_up,
	.read_events = read_events,
	.end_calls = end_calls,
};
