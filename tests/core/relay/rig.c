#include "tests/core/relay/rig.h"

#include <stdio.h>
#include <string.h>
#include <time.h>

#include "common/list.h"
#include "drivers/rma/stager.h"

#define BUFFERS 8
#define LANE_JOBS 4
#define POLL_NS 10000

#define MUST(condition) ((condition) ? (void)0 : breach(__LINE__, #condition))

struct job {
	char *to;
	const char *from;
	uint32_t size;
	char *signal;
	uint64_t addend;
	char copy[GPUDX_SLOT_PAYLOAD];
};

struct stager {
	struct node *node;
	struct lane {
		uint64_t started, finished;
		struct job jobs[LANE_JOBS];
	} lanes[2];
};

/* A sent buffer is read only on delivery, as a NIC might. */
struct packet {
	struct list node;
	struct node *from, *to;
	struct relay_buffer *buffer;
	uint32_t size;
	char bytes[];
};

struct node nodes[RIG_NODES];

static struct {
	struct rig_options options;
	uint64_t random, now, generation;
	struct list packets;
	struct stager stagers[RIG_NODES];
	struct relay_buffer *posted[RIG_NODES][BUFFERS];
	unsigned posted_count[RIG_NODES];
} rig;

int __wrap_clock_gettime(clockid_t clock, struct timespec *ret);
int __wrap_usleep(useconds_t us);

static _Noreturn void breach(int line, const char *condition)
{
	printf("rig.c:%d: seed %u: broken: %s\n", line, rig.options.seed, condition);
	fflush(stdout);
	abort();
}

uint32_t rig_random(uint32_t limit)
{
	rig.random = rig.random * 6364136223846793005U + 1442695040888963407U;
	return (uint32_t)(rig.random >> 33) % limit;
}

int __wrap_clock_gettime(clockid_t clock, struct timespec *ret)
{
	(void)clock;
	*ret = (struct timespec){ (time_t)(rig.now / 1000000000), (long)(rig.now % 1000000000) };
	return 0;
}

/* While one node waits in a control call, the others run. */
int __wrap_usleep(useconds_t us)
{
	rig.now += us * UINT64_C(1000);
	rig_poll();
	return 0;
}

void rig_skip_ms(uint32_t ms)
{
	rig.now += ms * UINT64_C(1000000);
}

/* The proxy. */

void proxy_finished(struct proxy *proxy, rma_ticket ticket, uint32_t count)
{
	struct node *n = CONTAINER_OF(proxy, struct node, q.proxy);

	n->finished += count;
	MUST(ticket < 3 && n->finished <= n->posted);
}

void proxy_fault(struct proxy *proxy, enum rma_fault code, uint32_t peer)
{
	if (!proxy->fault.code)
		proxy->fault = (struct proxy_fault){ .code = code, .peer = peer };
}

bool rig_try(struct node *n, struct rma_op op)
{
	struct rma_backend *backend = n->q.proxy.backend;

	n->posted++;
	if (backend->post(backend, &op, 1, rig_random(3)))
		return true;
	n->posted--;
	return false;
}

void rig_ring(struct node *n, bool is_awaited)
{
	n->q.proxy.backend->ring(n->q.proxy.backend, is_awaited);
}

void rig_poll(void)
{
	rig.now += POLL_NS;
	for (struct node *n = nodes; n < nodes + RIG_NODES; n++)
		if (!n->is_paused)
			n->q.proxy.backend->progress(n->q.proxy.backend);
}

/* The stager. */

static char *spot_bytes(const struct stager *s, struct stager_spot spot, uint32_t size)
{
	const struct rma_window *w = proxy_window(&s->node->q.proxy, spot.place);

	if (!spot.memory)
		return NULL;
	MUST(w->uses == USE_LOCAL && spot.place - w->place + size <= spot.memory->size);
	return spot.memory->host + GPUDX_PLACE_OFFSET(spot.place);
}

static struct job *start_job(struct lane *lane, struct job job)
{
	struct job *slot = &lane->jobs[lane->started % LANE_JOBS];

	if (lane->started - lane->finished == LANE_JOBS)
		return NULL;
	lane->started++;
	*slot = job;
	return slot;
}

static void finish_job(struct lane *lane)
{
	const struct job *job = &lane->jobs[lane->finished++ % LANE_JOBS];

	if (job->size)
		memcpy(job->to, job->from, job->size);
	if (job->signal)
		*(uint64_t *)job->signal += job->addend;
}

uint64_t stager_read(struct stager *s, struct stager_spot from, void *to, uint32_t size)
{
	struct job job = { .to = to, .from = spot_bytes(s, from, size), .size = size };

	return start_job(&s->lanes[STAGER_READS], job) ? s->lanes[STAGER_READS].started : 0;
}

uint64_t stager_write(struct stager *s, struct stager_spot to, const void *from, uint32_t size,
		      struct stager_spot signal, uint64_t addend)
{
	struct job *job = start_job(&s->lanes[STAGER_WRITES],
				    (struct job){ spot_bytes(s, to, size), from, size,
						  spot_bytes(s, signal, 8), addend, "" });

	if (!job)
		return 0;
	if (size <= sizeof(job->copy))
		job->from = memcpy(job->copy, from, size);
	s->node->writes++;
	return s->lanes[STAGER_WRITES].started;
}

int stager_poll(struct stager *s)
{
	for (struct lane *lane = s->lanes; lane < s->lanes + 2; lane++)
		while (lane->finished != lane->started && rig_random(4))
			finish_job(lane);
	return 0;
}

void stager_drain(struct stager *s)
{
	for (struct lane *lane = s->lanes; lane < s->lanes + 2; lane++)
		while (lane->finished != lane->started)
			finish_job(lane);
}

uint64_t stager_finished(const struct stager *s, enum stager_lane lane)
{
	return s->lanes[lane].finished;
}

int stager_add_buffers(struct stager *s, void *buffers, size_t size, struct error *error)
{
	(void)s, (void)buffers, (void)size, (void)error;
	return 0;
}

/* The network. */

static struct node *node_of(struct relay_transport *t)
{
	return CONTAINER_OF(t, struct node, transport);
}

static void launch(struct node *from, struct node *to, struct relay_buffer *buffer,
		   const void *bytes, uint32_t size)
{
	struct packet *p = malloc(sizeof(*p) + size);

	MUST(p);
	*p = (struct packet){ .from = from, .to = to, .buffer = buffer, .size = size };
	memcpy(p->bytes, bytes, size);
	list_append(&rig.packets, &p->node);
	if (p->from)
		p->from->sent++;
}

void rig_forge(struct node *to, const void *bytes, uint32_t size)
{
	launch(NULL, to, NULL, bytes, size);
}

static int net_send(struct relay_transport *t, uint32_t peer, struct relay_buffer *buffer)
{
	MUST(buffer->size + buffer->tail_size <= RIG_MESSAGE_BYTES);
	if (!rig_random(8))
		return -EAGAIN;
	launch(node_of(t), &nodes[peer], buffer, "", 0);
	return 0;
}

static int net_inject(struct relay_transport *t, uint32_t peer, const void *bytes, uint32_t size)
{
	MUST(size <= t->inject_bytes);
	if (!rig_random(8))
		return -EAGAIN;
	launch(node_of(t), &nodes[peer], NULL, bytes, size);
	return 0;
}

static int net_receive(struct relay_transport *t, struct relay_buffer *buffer)
{
	ptrdiff_t i = node_of(t) - nodes;

	MUST(rig.posted_count[i] < BUFFERS);
	rig.posted[i][rig.posted_count[i]++] = buffer;
	return 0;
}

static void retire_packet(struct packet *p, bool is_ok)
{
	if (p->from && p->buffer)
		relay_sent(p->from->relay, p->buffer, is_ok);
	list_remove(&p->node);
	free(p);
}

static void deliver(struct packet *p)
{
	ptrdiff_t i = p->to - nodes;
	struct relay_buffer *into = rig.posted[i][--rig.posted_count[i]], *b = p->buffer;

	memcpy(into->bytes, b ? b->bytes : p->bytes, b ? b->size : p->size);
	if (b && b->tail_size)
		memcpy(into->bytes + b->size, b->tail, b->tail_size);
	relay_received(p->to->relay, into, b ? b->size + b->tail_size : p->size);
	retire_packet(p, true);
}

static bool net_poll(struct relay_transport *t)
{
	struct node *n = node_of(t);
	bool has_delivered = false;

	list_for_each(struct packet, p, &rig.packets, node) {
		if (p->to != n || n->is_cut_off || (p->from && p->from->is_cut_off))
			continue;
		if (rig.posted_count[n - nodes] && rig_random(3)) {
			deliver(p);
			has_delivered = true;
		} else if (t->is_ordered) {
			break;
		}
	}
	return has_delivered;
}

static void net_abandon(struct relay_transport *t, uint32_t peer, enum rma_fault why)
{
	MUST(why == FAULT_GONE || why == FAULT_UNREACHABLE);
	list_for_each(struct packet, p, &rig.packets, node)
		if (p->from == node_of(t) && p->to == &nodes[peer])
			retire_packet(p, false);
}

/* The daemon. */

static struct rma_window *add_window(struct node *n, uint64_t size, uint32_t uses, uint32_t peer)
{
	uint64_t i = 1;

	while (n->windows[i].uses)
		MUST(++i < RIG_WINDOWS);
	n->windows[i] = (struct rma_window){
		.place = i << GPUDX_PLACE_INDEX_SHIFT | rig.generation++ % 128
								<< GPUDX_PLACE_OFFSET_BITS,
		.size = size,
		.uses = uses,
		.peer = peer,
	};
	return &n->windows[i];
}

uint64_t rig_attach(struct node *n, uint64_t size)
{
	struct rma_window *w = add_window(n, size, USE_LOCAL, RMA_NO_PEER);
	ptrdiff_t i = w - n->windows;

	n->memories[i] = (struct memory){ .size = size, .host = calloc(1, size) };
	n->grants[i] = (struct rma_grant){ .memory = &n->memories[i] };
	MUST(n->memories[i].host);
	return w->place;
}

char *rig_bytes(const struct node *n, uint64_t attached)
{
	return n->memories[GPUDX_PLACE_INDEX(attached)].host + GPUDX_PLACE_OFFSET(attached);
}

uint64_t rig_export(struct node *owner, uint64_t attached, const struct node *to, uint32_t rights)
{
	const struct memory *memory = &owner->memories[GPUDX_PLACE_INDEX(attached)];
	struct rma_window *w = add_window(owner, memory->size, USE_EXPORT, (uint32_t)(to - nodes));

	owner->grants[w - owner->windows] = (struct rma_grant){ memory, attached, rights };
	return w->place;
}

uint64_t rig_import(struct node *n, const struct node *owner, uint64_t exported)
{
	struct rma_window *w =
		add_window(n, GiB, USE_GET | USE_PUT | USE_ADD, (uint32_t)(owner - nodes));

	relay_import(n->relay, w, &(struct rma_key){ .place = exported });
	return w->place;
}

void rig_drop(struct node *n, uint64_t place)
{
	uint32_t i = GPUDX_PLACE_INDEX(place);

	relay_drop(n->relay, &n->windows[i]);
	if (n->memories[i].host)
		memset(n->memories[i].host, 0xdd, n->memories[i].size);
	free(n->memories[i].host);
	n->memories[i] = (struct memory){ 0 };
	n->windows[i] = (struct rma_window){ 0 };
}

static struct rma_contact contact(uint32_t node, uint32_t peer)
{
	return (struct rma_contact){ .peer = peer, .secret = { 0x5ec0 + node, 0x7e70 + peer } };
}

static void start_node(uint32_t i)
{
	struct node *n = &nodes[i];
	struct error error;

	rig.stagers[i].node = n;
	*n = (struct node){
		.q = { .proxy = { .windows = n->windows, .window_count = RIG_WINDOWS },
		       .peer_timeout_ns = rig.options.timeout_ms * UINT64_C(1000000),
		       .windows = n->windows,
		       .grants = n->grants,
		       .peers = n->peers,
		       .peer_count = RIG_NODES,
		       .stager = &rig.stagers[i] },
		.transport = { RIG_MESSAGE_BYTES, BUFFERS, BUFFERS, 128,
			       rig.options.has_tails ? 1024 : 0, rig.options.is_ordered, true,
			       net_send, net_inject, net_receive, net_poll, net_abandon },
	};
	MUST(relay_create(&n->q, &n->transport, &n->relay, &error) == 0);
	n->q.proxy.backend = relay_backend(n->relay);
	for (uint32_t peer = 0; peer < RIG_NODES; peer++) {
		n->peers[peer] = (struct rma_peer){ true, true, contact(i, peer), contact(peer, i),
						    NULL, 0 };
		MUST(relay_connect(n->relay, peer, &error) == 0);
	}
}

void rig_start(const struct rig_options *options)
{
	memset(&rig, 0, sizeof(rig));
	rig.options = *options;
	rig.random = options->seed;
	rig.now = UINT64_C(1000000000);
	list_init(&rig.packets);
	for (uint32_t i = 0; i < RIG_NODES; i++)
		start_node(i);
}

void rig_stop(void)
{
	for (struct node *n = nodes; n < nodes + RIG_NODES; n++)
		n->is_paused = n->is_cut_off = false;
	for (struct node *n = nodes; n < nodes + RIG_NODES; n++) {
		for (uint32_t peer = 0; peer < RIG_NODES; peer++)
			relay_disconnect(n->relay, peer, false);
		MUST(n->finished == n->posted);
	}
	list_for_each(struct packet, p, &rig.packets, node)
		retire_packet(p, false);
	for (struct node *n = nodes; n < nodes + RIG_NODES; n++) {
		relay_destroy(n->relay);
		for (uint32_t i = 0; i < RIG_WINDOWS; i++)
			free(n->memories[i].host);
	}
}
