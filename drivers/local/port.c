#include "drivers/local/port.h"

#include <pthread.h>
#include <string.h>
#include <sys/eventfd.h>

#include <gpudx/rma.h>

#include "common/list.h"

struct letter {
	struct relay_buffer *buffer;
	uint32_t size;
};

struct port {
	uint64_t queue;
	int fd;

	/* Under `ports_lock`. */
	struct list node;
	unsigned users;
	uint64_t (*secrets)[2]; /* by peer; zeros for one that is not on offer */

	/* Workers take this, so nobody holds it for more than a few stores. */
	pthread_mutex_t lock;
	pthread_cond_t is_quiet;
	bool is_closed;
	unsigned writers, posted_count, letter_count;
	struct relay_buffer *posted[PORT_BUFFERS];
	struct letter letters[PORT_BUFFERS];
};

static pthread_mutex_t ports_lock = PTHREAD_MUTEX_INITIALIZER;
static struct list ports = { &ports, &ports };

int port_open(uint64_t queue, struct port **ret, struct error *error)
{
	autoclose int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	struct port *p;

	if (fd < 0)
		return fail_errno(error, "cannot create an eventfd");
	p = calloc(1, sizeof(*p));
	if (!p || !(p->secrets = calloc(GPUDX_RMA_MAX_PEERS, sizeof(*p->secrets)))) {
		free(p);
		return fail(error, ENOMEM, "no memory for the queue");
	}
	p->queue = queue;
	p->fd = take_fd(&fd);
	p->users = 1;
	p->lock = (pthread_mutex_t)PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
	p->is_quiet = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
	pthread_mutex_lock(&ports_lock);
	list_append(&ports, &p->node);
	pthread_mutex_unlock(&ports_lock);
	*ret = p;
	return 0;
}

void port_release(struct port *p)
{
	bool is_last;

	if (!p)
		return;
	pthread_mutex_lock(&ports_lock);
	is_last = --p->users == 0;
	pthread_mutex_unlock(&ports_lock);
	if (is_last)
		free(p);
}

void port_close(struct port *p)
{
	if (!p)
		return;
	pthread_mutex_lock(&ports_lock);
	list_remove(&p->node);
	pthread_mutex_unlock(&ports_lock);

	pthread_mutex_lock(&p->lock);
	p->is_closed = true;
	while (p->writers)
		pthread_cond_wait(&p->is_quiet, &p->lock);
	pthread_mutex_unlock(&p->lock);
	/* A peer may keep the rest for ever, and pays for no more. */
	close(p->fd);
	free(p->secrets);
	port_release(p);
}

int port_fd(const struct port *p)
{
	return p->fd;
}

void port_offer(struct port *p, const struct rma_contact *contact)
{
	pthread_mutex_lock(&ports_lock);
	memcpy(p->secrets[contact->peer], contact->secret, sizeof(contact->secret));
	pthread_mutex_unlock(&ports_lock);
}

void port_withdraw(struct port *p, uint32_t peer)
{
	port_offer(p, &(struct rma_contact){ .peer = peer });
}

static bool is_on_offer(const struct port *p, const struct rma_contact *contact)
{
	const uint64_t *shown = contact->secret;

	return p->queue == contact->queue && contact->peer < GPUDX_RMA_MAX_PEERS &&
	       (shown[0] | shown[1]) &&
	       !((shown[0] ^ p->secrets[contact->peer][0]) |
		 (shown[1] ^ p->secrets[contact->peer][1]));
}

struct port *port_find(const struct rma_contact *contact)
{
	struct port *found = NULL;

	pthread_mutex_lock(&ports_lock);
	list_for_each(struct port, p, &ports, node)
		if (is_on_offer(p, contact))
			found = p;
	if (found)
		found->users++;
	pthread_mutex_unlock(&ports_lock);
	return found;
}

void port_post(struct port *p, struct relay_buffer *buffer)
{
	pthread_mutex_lock(&p->lock);
	p->posted[p->posted_count++] = buffer;
	pthread_mutex_unlock(&p->lock);
}

bool port_collect(struct port *p, struct relay *relay)
{
	struct letter letters[PORT_BUFFERS];
	unsigned count;

	if (!__atomic_load_n(&p->letter_count, __ATOMIC_RELAXED))
		return false;
	pthread_mutex_lock(&p->lock);
	count = __atomic_exchange_n(&p->letter_count, 0, __ATOMIC_RELAXED);
	memcpy(letters, p->letters, count * sizeof(*letters));
	pthread_mutex_unlock(&p->lock);
	for (unsigned i = 0; i < count; i++)
		relay_received(relay, letters[i].buffer, letters[i].size);
	return true;
}

int port_deliver(struct port *p, const void *bytes, uint32_t size, const void *tail,
		 uint32_t tail_size)
{
	struct relay_buffer *buffer;
	unsigned before;

	pthread_mutex_lock(&p->lock);
	if (p->is_closed || p->posted_count == 0) {
		int result = p->is_closed ? -EPIPE : -EAGAIN;

		pthread_mutex_unlock(&p->lock);
		return result;
	}
	buffer = p->posted[--p->posted_count];
	p->writers++;
	pthread_mutex_unlock(&p->lock);

	memcpy(buffer->bytes, bytes, size);
	if (tail_size)
		memcpy(buffer->bytes + size, tail, tail_size);

	pthread_mutex_lock(&p->lock);
	before = __atomic_fetch_add(&p->letter_count, 1, __ATOMIC_RELAXED);
	p->letters[before] = (struct letter){ buffer, size + tail_size };
	if (before == 0) {
		pthread_mutex_unlock(&p->lock);
		eventfd_write(p->fd, 1);
		pthread_mutex_lock(&p->lock);
	}
	if (--p->writers == 0 && p->is_closed)
		pthread_cond_signal(&p->is_quiet);
	pthread_mutex_unlock(&p->lock);
	return 0;
}
