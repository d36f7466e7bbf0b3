/* A peer's connections, from their offer to their end. */
#include <sys/mman.h>

#include "drivers/mlx5/dpa/dpa.h"

#define PARTING_NS (2 * GPUDX_SECOND) /* for the last operations, and again for the goodbye */

#define SPOT(p, member)                                                                            \
	((struct mlx5_spot){ (p)->umem->umem_id, offsetof(struct link_memory, member) })

void mlx5_link_ring(struct mlx5_link *link)
{
	gpudx_mlx5_ring(&link->geometry, &link->sender);
}

/* Kernels learn of it from their lanes, which now flush whatever is posted. */
void mlx5_link_halt(struct mlx5_backend *b, struct mlx5_link *link)
{
	struct mlx5_peer *p = CONTAINER_OF(link, struct mlx5_peer, link);

	mlx5_qp_stop(&p->sender.qp);
	if (link->end != FAULT_GONE && !p->is_parting)
		rma_peer_lost(CONTAINER_OF(b, struct mlx5_queue, backend)->q, link->peer,
			      link->end);
	lanes_stop(&p->lanes);
}

int sender_create(struct mlx5_nic *nic, const struct mlx5_cq_options *cq,
		  struct mlx5_qp_options *qp, struct sender *s, struct error *error)
{
	if (mlx5_cq_create(nic, cq, &s->cq, error) < 0)
		return error_result(error);
	s->page = mlx5_page_take(nic);
	qp->cq = s->cq.number;
	qp->uar_page = s->page->uar->page_id;
	if (mlx5_qp_create(nic, qp, &s->qp, error) == 0)
		return 0;
	sender_destroy(nic, s);
	return error_result(error);
}

void sender_destroy(struct mlx5_nic *nic, struct sender *s)
{
	mlx5_object_destroy(&s->qp);
	mlx5_object_destroy(&s->cq);
	mlx5_page_give_back(nic, s->page);
	s->page = NULL;
}

/* Queue pairs go first, then keys, and memory last. */
static void destroy(struct mlx5_queue *m, struct mlx5_peer *p)
{
	lanes_keep(m, &p->lanes, 0);
	sender_destroy(&m->nic, &p->sender);
	verbs_deregister(&p->heard);
	lanes_free_memory(m, &p->lanes);
	if (m->dpa)
		dpa_free_link(m, p);
	if (p->umem)
		mlx5dv_devx_umem_dereg(p->umem);
	if (p->memory)
		munmap(p->memory, sizeof(*p->memory));
	free(p);
}

static int make_memory(struct mlx5_queue *m, struct mlx5_peer *p, struct error *error)
{
	struct memory pages = { .size = sizeof(*p->memory) };

	pages.host =
		mmap(NULL, pages.size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (pages.host == MAP_FAILED)
		return fail(error, ENOMEM, "the daemon is out of memory");
	p->memory = (struct link_memory *)pages.host;
	return mlx5_umem_register(&m->nic, &pages, &p->umem, error);
}

/* It keeps a record: a CPU writes one for next to nothing, and queues without are scarce. */
static int make_link(struct mlx5_queue *m, struct mlx5_peer *p, struct error *error)
{
	const struct mlx5_caps *caps = &m->nic.caps;
	uint8_t bits = MIN(MLX5_LINK_ENTRY_BITS, MIN(caps->entry_bits, caps->completion_bits));
	struct mlx5_cq_options cq = { SPOT(p, completions), SPOT(p, cq_record), bits };
	struct mlx5_qp_options qp = { .ring = SPOT(p, ring),
				      .record = SPOT(p, record),
				      .entry_bits = bits };
	struct gpudx_raw_geometry *g = &p->link.geometry;

	if (verbs_register(&m->nic.port, &p->memory->heard, sizeof(p->memory->heard),
			   IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE, &p->heard,
			   error) < 0 ||
	    sender_create(&m->nic, &cq, &qp, &p->sender, error) < 0)
		return error_result(error);
	p->word = p->heard.address;
	p->word_key = p->heard.mr->rkey;
	*g = queue_geometry(m, p->sender.qp.number, bits);
	g->ring = p->memory->ring;
	g->completions = p->memory->completions;
	g->record = p->memory->record;
	g->doorbell = mlx5_page_register(p->sender.page, qp.send_dbr_mode);
	p->link.heard = &p->memory->heard;
	return 0;
}

static int write_contact(const struct mlx5_queue *m, const struct mlx5_peer *p,
			 struct rma_contact *ours, struct error *error)
{
	struct mlx5_contact contact = {
		.word = htole64(p->word),
		.word_key = htole32(p->word_key),
		.lane_count = (uint8_t)p->lanes.count,
		.posts_to_lanes = p->lanes.memory != NULL,
	};

	for (uint32_t i = 0; i < p->lanes.count; i++)
		contact.lanes[i] = htole32(p->lanes.senders[i].qp.number);
	memcpy(ours->bytes, &contact, sizeof(contact));
	return verbs_write_contact(&m->nic.port, p->sender.qp.number,
				   (uint8_t)(1U << m->nic.caps.served_read_bits), 0, ours, error);
}

int peer_offer(struct rma_queue *q, uint32_t peer, struct error *error)
{
	struct mlx5_peer *p = calloc(1, sizeof(*p));
	struct mlx5_queue *m = q->state;

	if (!p)
		return fail(error, ENOMEM, "the daemon is out of memory");
	p->link.peer = peer;
	if (make_memory(m, p, error) < 0 || (m->dpa ? dpa_make_link : make_link)(m, p, error) < 0 ||
	    lanes_create(m, p, error) < 0 || write_contact(m, p, &q->peers[peer].ours, error) < 0) {
		destroy(m, p);
		return error_result(error);
	}
	q->peers[peer].state = p;
	return 0;
}

static int read_contact(const struct rma_contact *from, struct mlx5_contact *c, struct error *error)
{
	bool is_sound;

	memcpy(c, from->bytes, sizeof(*c));
	c->word = le64toh(c->word);
	c->word_key = le32toh(c->word_key);
	is_sound = c->lane_count >= 1 && c->lane_count <= MOST_LANES;
	for (unsigned i = 0; is_sound && i < c->lane_count; i++) {
		c->lanes[i] = le32toh(c->lanes[i]);
		is_sound = verbs_is_connection(c->lanes[i]);
	}
	return is_sound ? 0 : fail(error, EINVAL, "the address names no RDMA connection");
}

int peer_connect(struct rma_queue *q, uint32_t peer, struct error *error)
{
	struct mlx5_peer *p = peer_of(q, peer);
	struct mlx5_queue *m = q->state;
	struct mlx5_contact theirs;
	struct mlx5_route route;

	if (read_contact(&q->peers[peer].theirs, &theirs, error) < 0 ||
	    mlx5_route_find(&m->nic, &q->peers[peer], q->peer_timeout_ns, &route, error) < 0 ||
	    mlx5_qp_connect(&m->nic, &p->sender.qp, &route, route.theirs.qp_number, error) < 0 ||
	    lanes_connect(m, &p->lanes, &route, &theirs, error) < 0)
		return error_result(error);
	p->link.their_word = theirs.word;
	p->link.their_key = theirs.word_key;
	if (m->dpa)
		dpa_connect_link(m, p);
	m->links[peer] = &p->link;
	m->backend.link_count = MAX(m->backend.link_count, peer + 1);
	return 0;
}

static bool is_there(const struct mlx5_link *link)
{
	return !link->end && !mlx5_link_has_left(link);
}

static void say_goodbye(struct mlx5_queue *m, struct mlx5_peer *p)
{
	uint64_t deadline = gpudx_now() + PARTING_NS;
	struct mlx5_link *link = &p->link;
	enum mlx5_health health;

	do
		health = lanes_health(&p->lanes);
	while (is_there(link) && (health == MLX5_BUSY || !mlx5_link_is_idle(link)) &&
	       queue_wait(m, deadline));
	/* A lane that refused a request has made the peer end the link, so nobody would answer. */
	if (!is_there(link) || health == MLX5_BROKEN)
		return;
	queue_greet(m, link, MLX5_GOODBYE);
	deadline = gpudx_now() + PARTING_NS;
	while (is_there(link) && !mlx5_link_is_idle(link) && queue_wait(m, deadline))
		;
}

void peer_disconnect(struct rma_queue *q, uint32_t peer, bool is_polite)
{
	struct mlx5_peer *p = peer_of(q, peer);
	struct mlx5_queue *m = q->state;

	if (!p)
		return;
	p->is_parting = true;
	if (m->dpa && m->links[peer])
		dpa_begin_parting(m, p);
	/* Until a key has passed, the peer neither uses the link nor watches it. */
	if (is_polite && m->links[peer] && (p->link.is_watched || p->has_exported))
		say_goodbye(m, p);
	if (m->dpa && m->links[peer])
		dpa_end_parting(m);
	else
		mlx5_link_end(&m->backend, &p->link, FAULT_GONE);
	m->links[peer] = NULL;
	q->peers[peer].state = NULL;
	destroy(m, p);
}
