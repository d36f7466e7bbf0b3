#include "drivers/socket/backlog.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#include "common/shm.h"
#include "dataplane/lanes.h"

#define BATCH 16
#define ALIGNMENT 16
#define MAX_ENTRY (sizeof(struct backlog_entry) + LANE_PAGE)
/* What is more than BACKLOG_KEPT lets the pump go on while the slowest reader copies. */
#define CAPACITY (16 * MiB)
#define NOT_HELD UINT64_MAX

struct backlog {
	struct list link;
	struct endpoint *endpoint;
	struct udp_options options;
	int pumped; /* an eventfd, since an arrival that has been taken no longer shows in epoll */
	int signal; /* an epoll of that and the socket */

	pthread_mutex_t lock; /* over these three; never held for a copy or a system call */
	struct list readers;
	struct backlog_mark oldest, newest; /* changing them takes both locks */

	pthread_mutex_t pump_lock; /* workers only try it */
	uint32_t last_bytes;
	struct mmsghdr headers[BATCH];
	struct message messages[BATCH];
	_Alignas(64) uint8_t buffers[BATCH][LANE_PAGE];

	/* An entry runs past the end rather than wrap, and as much is skipped at the start. */
	_Alignas(64) uint8_t entries[CAPACITY + MAX_ENTRY];
};

static struct list backlogs = { &backlogs, &backlogs };
static pthread_mutex_t backlogs_lock = PTHREAD_MUTEX_INITIALIZER; /* over joining and leaving */

static struct backlog_entry *entry_at(struct backlog *b, struct backlog_mark mark)
{
	return (struct backlog_entry *)(b->entries + mark.bytes % CAPACITY);
}

static void step(struct backlog *b, struct backlog_mark *mark)
{
	const struct train *t = &entry_at(b, *mark)->train;

	mark->bytes += sizeof(struct backlog_entry) + round_up(MIN(t->bytes, LANE_PAGE), ALIGNMENT);
	mark->packets += t->count;
}

/* A later hold starts at `oldest` or after, which a batch cannot reach. */
static bool batch_would_overwrite(struct backlog *b)
{
	uint64_t held = NOT_HELD;

	pthread_mutex_lock(&b->lock);
	list_for_each(struct backlog_reader, reader, &b->readers, link)
		held = MIN(held, reader->held);
	pthread_mutex_unlock(&b->lock);
	return held != NOT_HELD && b->newest.bytes + BATCH * MAX_ENTRY > held + CAPACITY;
}

static int pump_locked(struct backlog *b)
{
	unsigned most = (unsigned)MIN(BATCH, BATCH_BYTES / MAX(b->last_bytes, 1));
	struct backlog_mark oldest = b->oldest, newest = b->newest;
	int count;

	if (batch_would_overwrite(b))
		return POLL_BLOCKED;
	for (unsigned i = 0; i < most; i++)
		message_aim(&b->messages[i], &b->headers[i],
			    (struct iovec){ b->buffers[i], LANE_PAGE });
	count = recvmmsg(b->endpoint->fd, b->headers, most, MSG_TRUNC | MSG_DONTWAIT, NULL);
	if (count <= 0)
		return POLL_IDLE;

	for (int i = 0; i < count; i++) {
		struct backlog_entry *entry = entry_at(b, newest);

		entry->train = message_train(&b->messages[i], &b->headers[i]);
		b->last_bytes = MIN(entry->train.bytes, LANE_PAGE);
		memcpy(entry->data, b->buffers[i], b->last_bytes);
		step(b, &newest);
	}
	while (newest.bytes - oldest.bytes > BACKLOG_KEPT)
		step(b, &oldest);
	pthread_mutex_lock(&b->lock);
	b->oldest = oldest;
	b->newest = newest;
	pthread_mutex_unlock(&b->lock);
	eventfd_write(b->pumped, 1);
	return POLL_BUSY;
}

int backlog_pump(struct backlog *b)
{
	int result;

	/* Not idle: the other may have just missed an arrival, and be about to leave. */
	if (pthread_mutex_trylock(&b->pump_lock) != 0)
		return POLL_BLOCKED;
	result = pump_locked(b);
	pthread_mutex_unlock(&b->pump_lock);
	return result;
}

uint64_t backlog_hold(struct backlog_reader *reader)
{
	struct backlog *b = reader->backlog;
	uint64_t before = reader->next.packets;

	pthread_mutex_lock(&b->lock);
	if (reader->next.bytes < b->oldest.bytes)
		reader->next = b->oldest;
	reader->held = reader->next.bytes;
	reader->end = b->newest.bytes;
	pthread_mutex_unlock(&b->lock);
	return reader->next.packets - before;
}

void backlog_let_go(struct backlog_reader *reader)
{
	pthread_mutex_lock(&reader->backlog->lock);
	reader->held = NOT_HELD;
	pthread_mutex_unlock(&reader->backlog->lock);
}

const struct backlog_entry *backlog_peek(const struct backlog_reader *reader)
{
	return reader->next.bytes < reader->end ? entry_at(reader->backlog, reader->next) : NULL;
}

void backlog_advance(struct backlog_reader *reader)
{
	step(reader->backlog, &reader->next);
}

struct endpoint *backlog_endpoint(const struct backlog *b)
{
	return b->endpoint;
}

static void backlog_free(struct backlog *b)
{
	list_remove(&b->link);
	close_fd(&b->signal);
	close_fd(&b->pumped);
	if (b->endpoint)
		endpoint_put(b->endpoint);
	munmap(b, sizeof(*b));
}

static bool watch(int epoll, int fd)
{
	return epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){ .events = EPOLLIN }) == 0;
}

static int listen_for(struct backlog *b, uid_t user, struct error *error)
{
	int r = endpoint_listen(&b->options, user, &b->endpoint, error);

	if (r < 0)
		return r;
	if (b->options.offload)
		endpoint_set(b->endpoint, SOL_UDP, UDP_GRO, 1);
	b->pumped = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (b->pumped >= 0)
		b->signal = epoll_create1(EPOLL_CLOEXEC);
	if (b->signal < 0 || !watch(b->signal, b->pumped) || !watch(b->signal, b->endpoint->fd))
		return fail_errno(error, "the daemon cannot watch a socket");
	return shm_populate(b, sizeof(*b), error);
}

static struct backlog *backlog_new(const struct udp_options *o, uid_t user, struct error *error)
{
	struct backlog *b =
		mmap(NULL, sizeof(*b), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (b == MAP_FAILED) {
		error_set(error, ENOMEM, "the daemon is out of memory");
		return NULL;
	}
	b->options = *o;
	b->pumped = b->signal = -1;
	pthread_mutex_init(&b->lock, NULL);
	pthread_mutex_init(&b->pump_lock, NULL);
	list_init(&b->readers);
	list_append(&backlogs, &b->link);
	if (listen_for(b, user, error) == 0)
		return b;
	backlog_free(b);
	return NULL;
}

static struct backlog *find(const struct udp_options *o)
{
	list_for_each(struct backlog, b, &backlogs, link) {
		const struct gpudx_address *local = &b->endpoint->local;

		if (memcmp(local->ip, o->address.ip, sizeof(local->ip)) == 0 &&
		    local->port == o->address.port && b->options.iface == o->iface &&
		    b->options.address.scope == o->address.scope)
			return b;
	}
	return NULL;
}

static int may_join(const struct backlog *b, const struct udp_options *o, uid_t user,
		    struct error *error)
{
	if (b->options.fanout == FANOUT_USER && b->endpoint->user != user)
		return fail(error, EADDRINUSE,
			    "port %u is in use by another user: pick another port, or have every "
			    "taker say ?fanout=all",
			    o->address.port);
	if (b->options.fanout != o->fanout || b->options.offload != o->offload)
		return fail(
			error, EADDRINUSE,
			"port %u is in use with ?fanout=%s&gro=%s: every taker must say the same",
			o->address.port, b->options.fanout == FANOUT_ALL ? "all" : "on",
			b->options.offload ? "on" : "off");
	return 0;
}

static int join_locked(struct backlog_reader *reader, const struct udp_options *o, uid_t user,
		       struct error *error)
{
	struct backlog *b = find(o);

	if (b && may_join(b, o, user, error) < 0)
		return error_result(error);
	if (!b)
		b = backlog_new(o, user, error);
	if (!b)
		return error_result(error);

	/* One epoll takes a file twice only under different numbers. */
	*reader = (struct backlog_reader){ .backlog = b,
					   .fd = fcntl(b->signal, F_DUPFD_CLOEXEC, 0),
					   .held = NOT_HELD };
	if (reader->fd < 0) {
		error_set_errno(error, "the daemon cannot watch a socket");
		if (list_empty(&b->readers))
			backlog_free(b);
		return error_result(error);
	}
	pthread_mutex_lock(&b->lock);
	reader->next = b->newest;
	list_append(&b->readers, &reader->link);
	pthread_mutex_unlock(&b->lock);
	return 0;
}

int backlog_join(struct backlog_reader *reader, const struct udp_options *o, uid_t user,
		 struct error *error)
{
	int r;

	pthread_mutex_lock(&backlogs_lock);
	r = join_locked(reader, o, user, error);
	pthread_mutex_unlock(&backlogs_lock);
	return r;
}

uint64_t backlog_leave(struct backlog_reader *reader)
{
	struct backlog *b = reader->backlog;
	uint64_t offered;

	close_fd(&reader->fd);
	pthread_mutex_lock(&backlogs_lock);
	pthread_mutex_lock(&b->lock);
	list_remove(&reader->link);
	offered = b->newest.packets;
	pthread_mutex_unlock(&b->lock);
	if (list_empty(&b->readers)) {
		/* Bounded by what the socket can hold, since a sender need not stop. */
		uint64_t left = endpoint_burst_bytes(b->endpoint) / 256 / BATCH + 1;

		while (left-- && backlog_pump(b) == POLL_BUSY)
			offered = b->newest.packets;
		backlog_free(b);
	}
	pthread_mutex_unlock(&backlogs_lock);
	return offered - reader->next.packets;
}
