/* Links whose rings lie in the DPA's memory, and the thread's table of windows. */
#include "drivers/mlx5/dpa/dpa.h"

static uint64_t address_of(const struct mlx5_peer *p)
{
	return round_up(p->dpa_memory, NIC_PAGE);
}

static struct mlx5_spot spot(const struct dpa *d, const struct mlx5_peer *p, size_t offset)
{
	return (struct mlx5_spot){ d->names.umem, address_of(p) + offset - d->names.umem_address };
}

static int make_queues(struct mlx5_queue *m, struct mlx5_peer *p, struct error *error)
{
	const struct mlx5_caps *caps = &m->nic.caps;
	uint8_t bits = MIN(MLX5_LINK_ENTRY_BITS, MIN(caps->entry_bits, caps->completion_bits));
	struct mlx5_cq_options cq = { spot(m->dpa, p, offsetof(struct dpa_link, completions)),
				      spot(m->dpa, p, offsetof(struct dpa_link, cq_record)), bits };
	struct mlx5_qp_options qp = { .ring = spot(m->dpa, p, offsetof(struct dpa_link, ring)),
				      .entry_bits = bits,
				      .send_dbr_mode = MLX5_NO_DBR_INT,
				      .uar_page = m->dpa->names.uar_page };

	if (mlx5_cq_create(&m->nic, &cq, &p->sender.cq, error) < 0)
		return error_result(error);
	qp.cq = p->sender.cq.number;
	if (mlx5_qp_create(&m->nic, &qp, &p->sender.qp, error) < 0)
		return error_result(error);
	p->link.geometry = queue_geometry(m, p->sender.qp.number, bits);
	p->link.heard = &p->memory->heard;
	return 0;
}

int dpa_make_link(struct mlx5_queue *m, struct mlx5_peer *p, struct error *error)
{
	struct dpa_process *process = m->dpa->process;
	const char *call = gpudx_dpa_runtime.allocate(process, DPA_LINK_BYTES, &p->dpa_memory);

	p->word = address_of(p) + offsetof(struct dpa_link, heard);
	if (!call)
		call = gpudx_dpa_runtime.expose(process, p->word,
						sizeof(((struct dpa_link *)0)->heard), &p->dpa_key,
						&p->word_key);
	return call ? dpa_failed(call, error) : make_queues(m, p, error);
}

void dpa_free_link(struct mlx5_queue *m, struct mlx5_peer *p)
{
	gpudx_dpa_runtime.hide(p->dpa_key);
	gpudx_dpa_runtime.free(m->dpa->process, p->dpa_memory);
}

void dpa_connect_link(struct mlx5_queue *m, const struct mlx5_peer *p)
{
	struct dpa_order order = {
		.verb = DPA_ADD_LINK,
		.index = p->link.peer,
		.link = { address_of(p), p->link.geometry, p->link.their_word, p->link.their_key },
	};

	dpa_order(m, &order, 0);
}

static uint64_t tell(struct mlx5_queue *m, enum dpa_verb verb, const struct mlx5_link *link,
		     uint32_t value)
{
	return dpa_order(m,
			 &(struct dpa_order){ .verb = verb, .index = link->peer, .value = value },
			 DPA_LINK_IS_IDLE);
}

/* Enough of a copy for mlx5_link_is_idle() and mlx5_link_has_left(). */
static void copy_parting_link(struct mlx5_queue *m)
{
	struct mlx5_peer *p = m->dpa->parting;
	uint64_t state;

	if (!p)
		return;
	state = tell(m, DPA_PART, &p->link, 0);
	p->link.sender.next = !(state & DPA_LINK_IS_IDLE);
	p->link.is_watched = state & DPA_LINK_IS_WATCHED;
	p->memory->heard = state & DPA_LINK_HAS_LEFT ? MLX5_GOODBYE : 0;
}

void dpa_greet(struct mlx5_queue *m, const struct mlx5_link *link, enum mlx5_greeting greeting)
{
	tell(m, DPA_GREET, link, greeting);
	copy_parting_link(m);
}

void dpa_end_link(struct mlx5_queue *m, const struct mlx5_link *link, enum rma_fault why)
{
	tell(m, DPA_END_LINK, link, why);
}

void dpa_begin_parting(struct mlx5_queue *m, struct mlx5_peer *p)
{
	m->dpa->parting = p;
	copy_parting_link(m);
}

void dpa_end_parting(struct mlx5_queue *m)
{
	dpa_end_link(m, &m->dpa->parting->link, FAULT_GONE);
	tell(m, DPA_REMOVE_LINK, &m->dpa->parting->link, 0);
	m->dpa->parting = NULL;
}

void dpa_wait(struct mlx5_queue *m)
{
	usleep(50);
	copy_parting_link(m);
}

void dpa_set_window(struct mlx5_queue *m, uint64_t place, const struct rma_window *w)
{
	struct dpa_order order = { .verb = DPA_SET_WINDOW, .index = GPUDX_PLACE_INDEX(place) };

	if (w)
		order.window = *w;
	order.window.state = NULL;
	dpa_order(m, &order, 0);
}

struct mlx5_link *dpa_find_user(struct mlx5_queue *m, const struct rma_window *w)
{
	struct dpa_order order = { .verb = DPA_FIND_USER, .window.place = w->place };
	uint64_t peer = dpa_order(m, &order, RMA_NO_PEER);

	return peer < m->backend.link_count ? m->links[peer] : NULL;
}
