/* Flow rules and their counters. Each rule has a thread, which plays the NIC for its frames. */
#include <arpa/inet.h>
#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>

#include "tests/models/verbs/model.h"

struct counters {
	struct ibv_counters verbs;
	bool counts_packets;
	unsigned flows;
	uint64_t packets;
};

struct flow {
	struct ibv_flow verbs;
	struct queue_pair *qp;
	struct counters *counters;
	struct match match;
	uint16_t tag, tag_mask; /* as on mlx5, any mask asks for a tag, and none takes any */
	uint16_t priority, id;
	bool drops; /* it then has no thread */
	int socket, stop;
	pthread_t thread;
	struct list link;
};

static struct list all = { &all, &all };

struct ibv_counters *counters_create(struct ibv_context *context,
				     struct ibv_counters_init_attr *shape)
{
	struct counters *c = object_new(sizeof(*c));

	REQUIRE(!shape->comp_mask);
	c->verbs.context = context;
	context_of(context)->children++;
	return &c->verbs;
}

int counters_attach(struct ibv_counters *verbs, struct ibv_counter_attach_attr *point,
		    struct ibv_flow *flow)
{
	struct counters *c = (struct counters *)verbs;

	REQUIRE(!flow && !c->flows && point->counter_desc == IBV_COUNTER_PACKETS && !point->index);
	c->counts_packets = true;
	return 0;
}

int counters_read(struct ibv_counters *verbs, uint64_t *values, uint32_t count, uint32_t flags)
{
	const struct counters *c = (struct counters *)verbs;

	LOCKED;
	REQUIRE(count == 1 && !flags);
	*values = c->packets;
	return c->flows ? 0 : EINVAL;
}

int counters_destroy(struct ibv_counters *verbs)
{
	REQUIRE(!((struct counters *)verbs)->flows);
	context_of(verbs->context)->children--;
	object_free(verbs);
	return 0;
}

/* A mask is all ones or all zeros. Returns whether it is ones. */
static bool take_field(void *to, const void *value, const void *mask, size_t size)
{
	const uint8_t *bytes = mask;

	for (size_t i = 0; i < size; i++)
		REQUIRE(bytes[i] == bytes[0] && (bytes[i] == 0 || bytes[i] == 0xff));
	if (bytes[0])
		memcpy(to, value, size);
	return bytes[0];
}

#define TAKE(to, spec, field)                                                                      \
	take_field(to, &(spec).val.field, &(spec).mask.field, sizeof((spec).val.field))

static struct ibv_flow_spec next_spec(const uint8_t **at)
{
	struct ibv_flow_spec spec = { 0 };

	memcpy(&spec.hdr, *at, sizeof(spec.hdr));
	REQUIRE(spec.hdr.size <= sizeof(spec));
	memcpy(&spec, *at, spec.hdr.size);
	*at += spec.hdr.size;
	return spec;
}

/* It knows only the rules that name a whole destination: Ethernet, IP, UDP, and maybe an action. */
static void read_rule(struct flow *f, const struct ibv_flow_attr *rule)
{
	const uint8_t *at = (const uint8_t *)(rule + 1);
	struct ibv_flow_spec eth = next_spec(&at), ip = next_spec(&at), udp = next_spec(&at);
	struct match *m = &f->match;
	uint16_t type = 0, port = 0;

	REQUIRE(rule->type == IBV_FLOW_ATTR_NORMAL && rule->port == 1 && rule->priority < 8);
	REQUIRE(!rule->flags && !rule->comp_mask);
	REQUIRE(eth.hdr.type == IBV_FLOW_SPEC_ETH && eth.hdr.size == sizeof(eth.eth));
	REQUIRE(TAKE(m->mac, eth.eth, dst_mac) && TAKE(&type, eth.eth, ether_type));
	f->tag = ntohs(eth.eth.val.vlan_tag & eth.eth.mask.vlan_tag);
	f->tag_mask = ntohs(eth.eth.mask.vlan_tag);
	f->priority = m->mac[0] & 1 ? 0 : rule->priority; /* all groups share one table */
	m->v4 = type == htons(ETHERTYPE_IP);
	if (m->v4) {
		REQUIRE(ip.hdr.type == IBV_FLOW_SPEC_IPV4 && ip.hdr.size == sizeof(ip.ipv4));
		REQUIRE(TAKE(m->to, ip.ipv4, dst_ip));
		m->has_from = TAKE(m->from, ip.ipv4, src_ip);
	} else {
		REQUIRE(type == htons(ETHERTYPE_IPV6));
		REQUIRE(ip.hdr.type == IBV_FLOW_SPEC_IPV6 && ip.hdr.size == sizeof(ip.ipv6));
		REQUIRE(TAKE(m->to, ip.ipv6, dst_ip));
		m->has_from = TAKE(m->from, ip.ipv6, src_ip);
	}
	REQUIRE(udp.hdr.type == IBV_FLOW_SPEC_UDP && udp.hdr.size == sizeof(udp.tcp_udp));
	REQUIRE(TAKE(&port, udp.tcp_udp, dst_port) && !udp.tcp_udp.mask.src_port);
	m->port = ntohs(port);
	if (rule->num_of_specs == 4) {
		struct ibv_flow_spec action = next_spec(&at);

		f->drops = action.hdr.type == IBV_FLOW_SPEC_ACTION_DROP;
		if (f->drops) {
			REQUIRE(action.hdr.size == sizeof(action.drop) && !(m->mac[0] & 1));
		} else {
			REQUIRE(action.hdr.type == IBV_FLOW_SPEC_ACTION_COUNT);
			f->counters = (struct counters *)action.flow_count.counters;
			REQUIRE(f->counters->counts_packets);
		}
	}
	REQUIRE(rule->num_of_specs == (f->counters || f->drops ? 4 : 3) &&
		at == (const uint8_t *)rule + rule->size);
}

static bool fits_tag(const struct flow *f, int tag)
{
	return !f->tag_mask || (tag != NO_TAG && (tag & f->tag_mask) == f->tag);
}

static bool share_destination(const struct flow *a, const struct flow *b)
{
	return a->match.port == b->match.port &&
	       memcmp(a->match.to, b->match.to, sizeof(a->match.to)) == 0;
}

static void deliver(struct flow *f, const uint8_t *frame, uint32_t size, int tag)
{
	LOCKED;
	if (!fits_tag(f, tag))
		return;
	list_for_each(struct flow, other, &all, link)
		if (other->priority < f->priority && share_destination(f, other) &&
		    fits_tag(other, tag))
			return;
	if (f->counters)
		f->counters->packets++;
	qp_receive(f->qp, frame, size);
}

static void *receive(void *argument)
{
	struct flow *f = argument;
	struct pollfd fds[] = { { f->stop, POLLIN, 0 }, { f->socket, POLLIN, 0 } };
	uint8_t frame[MOST_FRAME];

	while (poll(fds, ARRAY_SIZE(fds), -1) < 0 || !fds[0].revents) {
		int tag;

		for (uint32_t size; (size = wire_read(f->socket, frame, &tag));)
			deliver(f, frame, size, tag);
	}
	return NULL;
}

/* Equal rules each get a copy. Of two that merely overlap, a NIC would heed only one. */
static void enlist(struct flow *f)
{
	static uint16_t ids;

	LOCKED;
	list_for_each(struct flow, other, &all, link)
		REQUIRE(other->match.has_from == f->match.has_from ||
			other->priority != f->priority || !share_destination(f, other));
	list_append(&all, &f->link);
	f->id = ++ids;
	f->qp->flows++;
	if (f->counters)
		f->counters->flows++;
}

struct ibv_flow *flow_create(struct ibv_qp *qp, struct ibv_flow_attr *rule)
{
	struct flow *f;

	errno = ENXIO;
	if (has("no-steering"))
		return NULL;
	f = object_new(sizeof(*f));
	f->verbs.context = qp->context;
	f->qp = (struct queue_pair *)qp;
	read_rule(f, rule);
	enlist(f);
	if (f->drops)
		return &f->verbs;
	f->stop = eventfd(0, EFD_CLOEXEC);
	f->socket = wire_divert(&f->match, f->id);
	REQUIRE(pthread_create(&f->thread, NULL, receive, f) == 0);
	return &f->verbs;
}

int flow_destroy(struct ibv_flow *verbs)
{
	struct flow *f = (struct flow *)verbs;

	if (!f->drops) {
		wire_restore(f->id);
		eventfd_write(f->stop, 1);
		pthread_join(f->thread, NULL);
		close(f->stop);
		close(f->socket);
	}
	LOCKED;
	list_remove(&f->link);
	f->qp->flows--;
	if (f->counters)
		f->counters->flows--;
	object_free(f);
	return 0;
}
