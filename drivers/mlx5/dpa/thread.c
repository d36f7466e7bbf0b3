/* The DPA's side: it runs the proxy, obeys the daemon between polls, and reports. */
#include <dpaintrin.h>

#include "drivers/mlx5/dpa/mailbox.h"

#define POLLS_A_TURN 1024
#define IDLE_POLLS 16 /* in a row, after which other threads may have the core */
#define SLOTS_A_POLL 256

#define OUTER(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

/* What was written before reaches the host first. */
static void publish(uint64_t *word, uint64_t value)
{
	__dpa_thread_window_writeback();
	gpudx_sys_store64(word, value);
}

static struct dpa_link *outer_link(struct mlx5_link *link)
{
	return OUTER(link, struct dpa_link, link);
}

/* Stopping a queue pair takes a firmware command, which only the daemon can send. */
void mlx5_link_halt(struct mlx5_backend *b, struct mlx5_link *link)
{
	struct dpa_thread *t = OUTER(b, struct dpa_thread, backend);

	t->mailbox->ended[link->peer / 64] |= UINT64_C(1) << link->peer % 64;
	publish(&t->mailbox->end_count, ++t->end_count);
	if (link->end != FAULT_GONE && !outer_link(link)->is_parting &&
	    !proxy_lose_peer(&t->proxy, link->end, link->peer))
		outer_link(link)->untold = link->end;
}

static void report(struct dpa_thread *t)
{
	struct dpa_mailbox *m = t->mailbox;
	const struct proxy *p = &t->proxy;

	gpudx_sys_store64(&m->operations, p->operations);
	gpudx_sys_store64(&m->bytes, p->bytes);
	gpudx_sys_store64(&m->discarded, p->discarded);
	if (t->reported == p->fault.code)
		return;
	m->fault.peer = p->fault.peer;
	m->fault.place = p->fault.place;
	m->fault.size = p->fault.size;
	__dpa_thread_window_writeback();
	t->reported = p->fault.code;
	__atomic_store_n(&m->fault.code, p->fault.code, __ATOMIC_RELAXED);
}

static bool recover(struct dpa_thread *t, enum rma_fault known)
{
	/* A fault that the daemon has not seen is not cleared behind its back. */
	if (t->proxy.fault.code != known || !proxy_recover(&t->proxy))
		return false;
	report(t);
	for (uint32_t peer = 0; peer < t->backend.link_count && !t->proxy.fault.code; peer++) {
		struct dpa_link *l = t->links[peer] ? outer_link(t->links[peer]) : NULL;

		if (l && l->untold) {
			proxy_fault(&t->proxy, l->untold, peer);
			l->untold = 0;
		}
	}
	return true;
}

static void add_link(struct dpa_thread *t, const struct dpa_order *o)
{
	struct dpa_link *l = (struct dpa_link *)(uintptr_t)o->link.address;

	l->link.geometry = o->link.geometry;
	l->link.geometry.ring = l->ring;
	l->link.geometry.completions = l->completions;
	l->link.peer = o->index;
	l->link.their_word = o->link.their_word;
	l->link.their_key = o->link.their_key;
	l->link.heard = l->heard;
	t->links[o->index] = &l->link;
	if (t->backend.link_count <= o->index)
		t->backend.link_count = o->index + 1;
}

static uint64_t part(struct mlx5_link *link)
{
	outer_link(link)->is_parting = true;
	return (mlx5_link_is_idle(link) ? DPA_LINK_IS_IDLE : 0) |
	       (link->is_watched ? DPA_LINK_IS_WATCHED : 0) |
	       (mlx5_link_has_left(link) ? DPA_LINK_HAS_LEFT : 0);
}

static uint64_t carry_out(struct dpa_thread *t, const struct dpa_order *o)
{
	const struct mlx5_link *user;

	switch (o->verb) {
	case DPA_PAUSE:
	case DPA_RESUME:
		t->is_running = o->verb == DPA_RESUME;
		break;
	case DPA_SET_WINDOW:
		t->windows[o->index] = o->window;
		if (t->proxy.window_count <= o->index)
			t->proxy.window_count = o->index + 1;
		break;
	case DPA_FIND_USER:
		user = mlx5_backend_user(&t->backend, &o->window);
		return user ? user->peer : RMA_NO_PEER;
	case DPA_SETTLE:
		return proxy_is_settled(&t->proxy);
	case DPA_RECOVER:
		return recover(t, o->value);
	case DPA_ADD_LINK:
		add_link(t, o);
		break;
	case DPA_GREET:
		t->links[o->index]->is_watched = true;
		mlx5_link_greet(&t->backend, t->links[o->index], o->value);
		break;
	case DPA_PART:
		return part(t->links[o->index]);
	case DPA_END_LINK:
		mlx5_link_end(&t->backend, t->links[o->index], o->value);
		break;
	case DPA_REMOVE_LINK:
		t->links[o->index] = NULL;
		t->mailbox->ended[o->index / 64] &= ~(UINT64_C(1) << o->index % 64);
		/* The link's memory is to be another's, so none of it may stay in the cache. */
		__dpa_thread_memory_writeback();
		break;
	}
	return 0;
}

static bool obey(struct dpa_thread *t)
{
	struct dpa_mailbox *m = t->mailbox;
	uint64_t number = gpudx_sys_load_acquire64(&m->ordered);

	if (number == t->answered)
		return false;
	__dpa_thread_window_read_inv();
	m->answer = carry_out(t, &m->order);
	report(t);
	t->answered = number;
	publish(&m->answered, number);
	return true;
}

static uint32_t budget(const struct dpa_thread *t)
{
	uint64_t allowance = gpudx_sys_load64(&t->mailbox->allowance), used = t->proxy.operations;

	if (!t->is_running || t->is_garbled || allowance <= used)
		return 0;
	return allowance - used < SLOTS_A_POLL ? (uint32_t)(allowance - used) : SLOTS_A_POLL;
}

static void watch(struct dpa_thread *t)
{
	uint64_t now = gpudx_sys_load64(&t->mailbox->clock_ns);

	if (now - t->watched_at < mlx5_backend_period(&t->backend))
		return;
	mlx5_backend_watch(&t->backend, now - t->watched_at);
	t->watched_at = now;
}

/* Returns whether there was work. */
static bool poll(struct dpa_thread *t)
{
	bool has_obeyed;
	int r;

	__dpa_thread_window_read_inv();
	has_obeyed = obey(t);
	r = proxy_poll(&t->proxy, budget(t));
	if (r < 0) {
		t->is_garbled = true;
		gpudx_sys_store64(&t->mailbox->is_garbled, true);
	}
	watch(t);
	if (r || t->reported != t->proxy.fault.code)
		report(t);
	__dpa_thread_window_writeback();
	return r || has_obeyed;
}

/* The daemon has emptied the channels. */
static void start(struct dpa_thread *t)
{
	struct proxy *p = &t->proxy;

	p->backend = &t->backend.calls;
	p->channels = t->channels;
	p->channel_count = t->setup.channel_count;
	p->slot_bits = t->setup.slot_bits;
	p->has_payloads = t->setup.has_payloads;
	p->windows = t->windows;
	for (uint32_t i = 0; i < p->channel_count; i++)
		p->channels[i].head = p->channels[i].opened_at = GPUDX_RMA_FIRST_SEQ;
	mlx5_backend_start(&t->backend, p, t->links, t->setup.timeout_ns);
}

static void move_channels(struct proxy *p, struct gpudx_rma_header *header)
{
	uint64_t bytes = proxy_channel_bytes(p->slot_bits, p->has_payloads);

	p->header = header;
	for (uint32_t i = 0; i < p->channel_count; i++)
		p->channels[i].shared = (void *)((char *)(header + 1) + i * bytes);
}

void dpa_take_turn(struct dpa_thread *t, struct dpa_mailbox *mailbox,
		   struct gpudx_rma_header *header)
{
	if (!t->turns)
		start(t);
	t->mailbox = mailbox;
	if (t->proxy.header != header)
		move_channels(&t->proxy, header);
	for (unsigned polls = 0, idle = 0; polls < POLLS_A_TURN && idle < IDLE_POLLS; polls++)
		idle = poll(t) ? 0 : idle + 1;
	gpudx_sys_store64(&mailbox->turns, ++t->turns);
	__dpa_thread_window_writeback();
	/* The next turn may be on another core. */
	__dpa_thread_memory_writeback();
}
