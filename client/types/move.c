/* Pack, unpack and copy. A call checks and routes all of its moves, and only then makes any. */
#include <inttypes.h>

#include "client/types/staging.h"
#include "client/types/view.h"
#include "dataplane/types/host.h"

/* So many of a call's moves are kept from their check. The rest are worked out twice. */
#define KEPT_MOVES 32

enum route {
	ROUTE_NOTHING,
	ROUTE_CPU,
	ROUTE_CPU_AFTER_STREAM,
	ROUTE_KERNEL,
	ROUTE_DOWNLOAD,
	ROUTE_UPLOAD,
};

struct end {
	struct side side;
	const struct gpudx_type *type; /* NULL for packed bytes */
};

struct move {
	struct end to, from;
	uint64_t size;
	enum route route;
};

struct call {
	struct cuda_stream *stream;
	struct visit visit;
	bool has_waited, is_launching;
	struct launcher launcher;
};

/* Field by field, so as not to clear the launcher's kilobytes. */
static void call_start(struct call *c, void *stream)
{
	c->stream = stream;
	c->visit = (struct visit){ 0 };
	c->has_waited = c->is_launching = false;
}

static int call_end(struct call *c, int r)
{
	if (r == 0 && c->is_launching)
		r = launcher_finish(&c->launcher, last_error());
	visit_end(&c->visit);
	return r;
}

static bool knows_a_gpu(const struct end *e)
{
	return e->type && type_knows_a_gpu(e->type);
}

static int for_kernels(struct call *c, struct end *e, const struct pointer_facts *facts)
{
	return side_for_kernels(&e->side, e->type, &c->visit, facts);
}

static int route_by_memory(struct call *c, struct move *m)
{
	struct error *error = last_error();
	struct pointer_facts to, from;
	int r = visit_start(&c->visit);

	if (r == 0)
		r = gpu_describe_pointer(m->to.side.layout.first, &to, error);
	if (r == 0)
		r = gpu_describe_pointer(m->from.side.layout.first, &from, error);
	if (r != 0)
		return r;

	if (to.for_kernels && from.for_kernels && (to.is_on_gpu || from.is_on_gpu || c->stream)) {
		m->route = ROUTE_KERNEL;
		r = for_kernels(c, &m->to, &to);
		return r < 0 ? r : for_kernels(c, &m->from, &from);
	}
	if (to.is_on_gpu) {
		m->route = ROUTE_UPLOAD;
		return for_kernels(c, &m->to, &to);
	}
	if (from.is_on_gpu) {
		m->route = ROUTE_DOWNLOAD;
		return for_kernels(c, &m->from, &from);
	}
	m->route = ROUTE_CPU_AFTER_STREAM;
	return 0;
}

static int route(struct call *c, struct move *m)
{
	int r;

	m->route = m->size ? ROUTE_CPU : ROUTE_NOTHING;
	if (!m->size)
		return 0;
	if (knows_a_gpu(&m->to) || knows_a_gpu(&m->from))
		return route_by_memory(c, m);
	r = refuse_gpu_memory(m->to.side.layout.first);
	return r < 0 ? r : refuse_gpu_memory(m->from.side.layout.first);
}

static void end_start(struct end *e, const struct gpudx_type *type, uint64_t offset)
{
	e->type = type;
	e->side.plan = NULL;
	e->side.offset = offset;
	e->side.is_across_pcie = false;
}

static int check_view(const struct gpudx_view *view, uint64_t offset, struct end *ret)
{
	end_start(ret, view ? view->type : NULL, offset);
	return view_check(view, &ret->side.layout);
}

static int check_piece(struct call *c, const struct gpudx_piece *p, bool is_pack, struct move *m)
{
	struct end *view = is_pack ? &m->from : &m->to, *packed = is_pack ? &m->to : &m->from;
	int r = check_view(&p->view, p->offset, view);
	uint64_t total;

	if (r < 0)
		return r;
	total = view->side.layout.size;
	if (p->offset > total || p->size > total - p->offset)
		return fail(last_error(), ERANGE,
			    "%zu bytes from offset %" PRIu64 " lie outside the %" PRIu64
			    " packed bytes",
			    p->size, p->offset, total);
	if (p->size && !p->packed)
		return fail(last_error(), EINVAL, "the packed buffer is NULL");
	end_start(packed, NULL, 0);
	packed->side.layout = layout_of_bytes(p->packed, p->size);
	m->size = p->size;
	return route(c, m);
}

static void move_by_cpu(const struct move *m)
{
	const struct side *to = &m->to.side, *from = &m->from.side;

	if (!m->to.type)
		host_pack(&from->layout, from->offset, to->layout.first, m->size);
	else if (!m->from.type)
		host_unpack(&to->layout, to->offset, from->layout.first, m->size);
	else
		host_copy(&to->layout, &from->layout);
}

static int make(struct call *c, const struct move *m)
{
	const struct side *to = &m->to.side, *from = &m->from.side;
	int r = 0;

	switch (m->route) {
	case ROUTE_NOTHING:
		break;
	case ROUTE_CPU_AFTER_STREAM:
		if (!c->has_waited)
			r = CUDA_CALL(last_error(), cuStreamSynchronize, c->stream);
		c->has_waited = true;
		if (r == 0)
			move_by_cpu(m);
		break;
	case ROUTE_CPU:
		move_by_cpu(m);
		break;
	case ROUTE_KERNEL:
		if (!c->is_launching)
			launcher_start(&c->launcher, c->stream);
		c->is_launching = true;
		return launcher_add(&c->launcher, to, from, m->size, last_error());
	case ROUTE_DOWNLOAD:
		return staging_download(to, from, m->size, c->stream, last_error());
	case ROUTE_UPLOAD:
		return staging_upload(to, from, m->size, c->stream, last_error());
	}
	return r;
}

static int move_one(const struct gpudx_view *view, uint64_t offset, void *packed, size_t size,
		    bool is_pack, void *stream)
{
	struct gpudx_piece piece = { view ? *view : (struct gpudx_view){ 0 }, offset, packed,
				     size };
	struct call c;
	struct move m;
	int r;

	call_start(&c, stream);
	r = check_piece(&c, &piece, is_pack, &m);
	return call_end(&c, r != 0 ? r : make(&c, &m));
}

static int blame_piece(size_t i)
{
	struct error cause = *last_error();

	return fail(last_error(), cause.code, "piece %zu: %s", i, cause.message);
}

static int move_many(const struct gpudx_piece *pieces, size_t count, bool is_pack, void *stream)
{
	struct move moves[KEPT_MOVES + 1];
	struct call c;
	int r = 0;

	if (count && !pieces)
		return fail(last_error(), EINVAL, "the array of pieces is NULL");
	call_start(&c, stream);
	for (size_t i = 0; i < count; i++)
		if (check_piece(&c, &pieces[i], is_pack, &moves[MIN(i, KEPT_MOVES)]) != 0)
			return call_end(&c, blame_piece(i));
	for (size_t i = 0; r == 0 && i < count; i++) {
		struct move *m = &moves[MIN(i, KEPT_MOVES)];

		if (i >= KEPT_MOVES)
			r = check_piece(&c, &pieces[i], is_pack, m);
		if (r == 0)
			r = make(&c, m);
	}
	return call_end(&c, r);
}

int gpudx_pack(const struct gpudx_view *from, uint64_t offset, void *packed, size_t size,
	       void *cuda_stream)
{
	return move_one(from, offset, packed, size, true, cuda_stream);
}

int gpudx_unpack(const struct gpudx_view *to, uint64_t offset, const void *packed, size_t size,
		 void *cuda_stream)
{
	return move_one(to, offset, (void *)packed, size, false, cuda_stream);
}

int gpudx_pack_many(const struct gpudx_piece *pieces, size_t count, void *cuda_stream)
{
	return move_many(pieces, count, true, cuda_stream);
}

int gpudx_unpack_many(const struct gpudx_piece *pieces, size_t count, void *cuda_stream)
{
	return move_many(pieces, count, false, cuda_stream);
}

int gpudx_copy(const struct gpudx_view *to, const struct gpudx_view *from, void *cuda_stream)
{
	struct call c;
	struct move m;
	int r = check_view(to, 0, &m.to);

	if (r == 0)
		r = check_view(from, 0, &m.from);
	if (r != 0)
		return r;
	m.size = m.from.side.layout.size;
	if (m.to.side.layout.size != m.size)
		return fail(last_error(), EINVAL,
			    "the source packs to %" PRIu64
			    " bytes, but the destination to %" PRIu64,
			    m.size, m.to.side.layout.size);
	call_start(&c, cuda_stream);
	r = route(&c, &m);
	return call_end(&c, r != 0 ? r : make(&c, &m));
}
