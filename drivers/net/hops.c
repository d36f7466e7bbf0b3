/* A tx queue's table of hops, which only its worker touches. */
#include <sys/eventfd.h>

#include "drivers/net/resolver.h"

#define SET_BITS 8
#define WAYS 4

struct entry {
	uint64_t era; /* 0 while unused */
	uint8_t ip[16];
	struct hop hop;
};

struct hops {
	struct netif *netif;
	struct inquiry inquiry;
	unsigned evictions;
	struct entry sets[1 << SET_BITS][WAYS];
};

int hops_open(struct netif *netif, const struct gpudx_address *local, int ttl, struct hops **ret,
	      struct error *error)
{
	struct hops *hops = calloc(1, sizeof(*hops));

	if (!hops)
		return fail(error, ENOMEM, "the daemon is out of memory");
	hops->netif = netif;
	hops->inquiry.local = *local;
	hops->inquiry.ttl = ttl;
	hops->inquiry.is_first = true;
	pthread_mutex_lock(&netif->lock);
	hops->inquiry.next = netif->inquiries;
	netif->inquiries = &hops->inquiry;
	pthread_mutex_unlock(&netif->lock);
	*ret = hops;
	return 0;
}

void hops_close(struct hops *hops)
{
	struct inquiry **at;

	if (!hops)
		return;
	pthread_mutex_lock(&hops->netif->lock);
	for (at = &hops->netif->inquiries; *at != &hops->inquiry;)
		at = &(*at)->next;
	*at = hops->inquiry.next;
	pthread_mutex_unlock(&hops->netif->lock);
	free(hops);
}

static struct entry *set_of(struct hops *hops, const struct gpudx_address *peer)
{
	const uint32_t *w = peer->ip_words;

	return hops->sets[be32toh(w[0] ^ w[1] ^ w[2] ^ w[3]) * 0x9e3779b1U >> (32 - SET_BITS)];
}

static struct entry *look_up(struct hops *hops, const struct gpudx_address *peer)
{
	struct entry *set = set_of(hops, peer);

	for (struct entry *e = set; e < set + WAYS && e->era; e++)
		if (memcmp(e->ip, peer->ip, sizeof(e->ip)) == 0)
			return e;
	return NULL;
}

static struct entry *keep_answer(struct hops *hops)
{
	const struct inquiry *q = &hops->inquiry;
	struct entry *e = look_up(hops, &q->peer), *set = set_of(hops, &q->peer);

	for (unsigned way = 0; !e && way < WAYS; way++)
		if (!set[way].era)
			e = &set[way];
	if (!e)
		e = &set[hops->evictions++ % WAYS];
	e->era = q->era;
	e->hop = q->answer;
	memcpy(e->ip, q->peer.ip, sizeof(e->ip));
	return e;
}

static const struct hop *inquire(struct hops *hops, const struct gpudx_address *peer)
{
	struct inquiry *q = &hops->inquiry;
	enum inquiry_state state = atomic_load_explicit(&q->state, memory_order_acquire);
	const struct entry *e;

	if (state == INQUIRY_ASKED)
		return NULL;
	if (state == INQUIRY_ANSWERED) {
		e = keep_answer(hops);
		q->is_first &= e->hop.refusal == DROP_LINK_DOWN;
		atomic_store_explicit(&q->state, INQUIRY_FREE, memory_order_relaxed);
		/* Even if its era is over, or a restless network would stop the queue. */
		if (memcmp(e->ip, peer->ip, sizeof(e->ip)) == 0)
			return &e->hop;
	}
	e = look_up(hops, peer);
	q->peer = *peer;
	q->was_silent = e && e->hop.refusal == DROP_UNREACHABLE;
	q->give_up_ms = 0;
	atomic_store_explicit(&q->state, INQUIRY_ASKED, memory_order_release);
	eventfd_write(hops->netif->bell, 1);
	return NULL;
}

const struct hop *hops_known(struct hops *hops, const struct gpudx_address *peer)
{
	const struct entry *e = look_up(hops, peer);

	return e && e->era == atomic_load_explicit(&hops->netif->era, memory_order_relaxed)
		       ? &e->hop
		       : NULL;
}

const struct hop *hops_find(struct hops *hops, const struct gpudx_address *peer)
{
	static const struct hop link_down = { .refusal = DROP_LINK_DOWN };
	const struct hop *known = hops_known(hops, peer);

	if (known)
		return known;
	/* A new queue asks anyway: the thread may not have heard yet that the link came up. */
	if (hops->inquiry.is_first || netif_is_up(hops->netif))
		return inquire(hops, peer);
	return &link_down;
}
