#include "drivers/efa/port.h"

#include <sys/mman.h>
#include <sys/random.h>

#define PORT 1
#define UNPRIVILEGED_KEYS 0x7fffffffU
#define RETRIES_FOR_BUFFER 3 /* then we send it again, if the peer is still wanted */

static bool take_if_efa(struct ibv_device *candidate, struct efa_port *port, int *why_closed)
{
	struct verbs_port *v = &port->verbs;

	/* The others have one, and opening them is not free. */
	if (candidate->transport_type == IBV_TRANSPORT_IB)
		return false;
	v->context = ibv_open_device(candidate);
	if (!v->context) {
		*why_closed = errno;
		return false;
	}
	if (efadv_query_device(v->context, (struct efadv_device_attr *)&port->info,
			       sizeof(port->info)) == 0 &&
	    ibv_query_device(v->context, &v->limits) == 0 &&
	    ibv_query_port(v->context, PORT, &v->link) == 0 && v->link.state == IBV_PORT_ACTIVE &&
	    ibv_query_gid(v->context, PORT, 0, &v->gid.gid) == 0)
		return true;
	efa_port_close(port);
	return false;
}

static int find(const struct device *device, const char *name, struct efa_port *port,
		struct error *error)
{
	struct ibv_device **all = ibv_get_device_list(NULL);
	int why_closed = 0;

	for (struct ibv_device **d = all; d && *d; d++)
		if ((!name || strcmp(ibv_get_device_name(*d), name) == 0) &&
		    take_if_efa(*d, port, &why_closed))
			break;
	if (all)
		ibv_free_device_list(all);
	if (port->verbs.context)
		return 0;
	errno = why_closed;
	if (why_closed)
		return fail_errno(error, "device '%s': cannot open %s in /dev/infiniband",
				  device->name, name ? name : "an EFA device");
	return fail(error, ENODEV,
		    "device '%s': this host has no active EFA device%s%s; see 'ibv_devinfo'",
		    device->name, name ? " named " : "", name ? name : "");
}

int efa_port_open(const struct device *device, const char *name, struct efa_port *port,
		  struct error *error)
{
	uint32_t lacking;

	if (efa_library_find(&port->library, error) < 0 || find(device, name, port, error) < 0)
		return error_result(error);
	lacking = ~port->info.capabilities & (EFA_READS | EFA_WRITES);
	if (lacking || port->info.max_rdma_size == 0)
		return fail(error, EOPNOTSUPP, "%s has no RDMA %s: use 'driver = fabric' for it",
			    efa_port_name(port), lacking == EFA_READS ? "read" : "write");
	port->verbs.has_short_addresses = true;
	port->verbs.pd = ibv_alloc_pd(port->verbs.context);
	if (!port->verbs.pd)
		return fail_errno(error, "%s gives no protection domain", efa_port_name(port));
	return 0;
}

void efa_port_close(struct efa_port *port)
{
	if (port->verbs.pd)
		ibv_dealloc_pd(port->verbs.pd);
	if (port->verbs.context)
		ibv_close_device(port->verbs.context);
	port->verbs = (struct verbs_port){ 0 };
}

static uint32_t power_of_two_within(uint32_t n)
{
	return n ? 1U << (31 - __builtin_clz(n)) : 0;
}

uint32_t efa_send_depth(const struct efa_port *port, uint32_t wanted, bool has_inline_writes)
{
	struct efa_depth_question question = { .flags = EFA_DEPTH_INLINE_WRITES,
					       .rdma_parts = 1,
					       .inline_bytes = sizeof(uint64_t) };
	int most = port->verbs.limits.max_qp_wr;

	/* Only a device with wide entries takes more inline than a narrow one holds. */
	if (has_inline_writes &&
	    (!port->library.max_depth || port->info.max_wide_inline <= port->info.max_inline))
		return 0;
	if (has_inline_writes)
		most = port->library.max_depth(port->verbs.context, &question, sizeof(question));
	wanted = MIN(wanted, (uint32_t)port->verbs.limits.max_cqe / 2);
	return power_of_two_within(MIN(MIN(wanted, port->info.max_sends), (uint32_t)MAX(most, 0)));
}

uint32_t efa_receive_depth(const struct efa_port *port, uint32_t wanted)
{
	wanted = MIN(wanted, (uint32_t)port->verbs.limits.max_cqe / 2);
	return power_of_two_within(MIN(wanted, port->info.max_receives));
}

/* Returns 0 or an errno value. */
static int make_ready(const struct efa_port *port, const struct efa_qp *qp)
{
	struct ibv_qp_attr a = { .qp_state = IBV_QPS_INIT,
				 .port_num = PORT,
				 .qkey = qp->key,
				 .rnr_retry = RETRIES_FOR_BUFFER };
	int retries = port->info.capabilities & EFA_COUNTS_RETRIES ? IBV_QP_RNR_RETRY : 0;
	int r = ibv_modify_qp(qp->verbs, &a,
			      IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);

	a.qp_state = IBV_QPS_RTR;
	r = r ? r : ibv_modify_qp(qp->verbs, &a, IBV_QP_STATE);
	a.qp_state = IBV_QPS_RTS;
	return r ? r : ibv_modify_qp(qp->verbs, &a, IBV_QP_STATE | IBV_QP_SQ_PSN | retries);
}

int efa_qp_open(const struct efa_port *port, const struct efa_qp_wish *wish, struct efa_qp *ret,
		struct error *error)
{
	struct ibv_qp_init_attr_ex shape = {
		.send_cq = wish->cq,
		.recv_cq = wish->cq,
		.cap = { wish->sends, wish->receives, 1, 1, wish->inline_bytes },
		.qp_type = IBV_QPT_DRIVER,
		.sq_sig_all = 1,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = port->verbs.pd,
		.send_ops_flags =
			IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_RDMA_WRITE,
	};
	struct efa_qp_shape own = { .type = EFADV_QP_DRIVER_TYPE_SRD,
				    .flags = wish->has_inline_writes ? EFA_QP_INLINE_WRITES : 0 };
	struct efa_qp qp = { 0 };

	if (getrandom(&qp.key, sizeof(qp.key), 0) < 0)
		return fail_errno(error, "getrandom");
	qp.key &= UNPRIVILEGED_KEYS;
	qp.verbs = efadv_create_qp_ex(port->verbs.context, &shape,
				      (struct efadv_qp_init_attr *)&own, sizeof(own));
	if (!qp.verbs)
		return fail_errno(error, "%s gives no further queue pair", efa_port_name(port));
	errno = make_ready(port, &qp);
	if (errno == 0)
		errno = port->library.query_rings(qp.verbs, &qp.ring, &qp.receives,
						  sizeof(qp.ring));
	if (errno) {
		error_set_errno(error, "%s cannot start a queue pair", efa_port_name(port));
		efa_qp_close(&qp);
		return error_result(error);
	}
	*ret = qp;
	return 0;
}

static void unmap(void *start, uint64_t size)
{
	uintptr_t within = (uintptr_t)start % (uintptr_t)getpagesize();

	if (start)
		munmap((char *)start - within, within + size);
}

/*
 * A tenant that has the context can destroy a queue first, or hold it. libefa then keeps its pages
 * mapped, and they would keep the context, with all that the tenant made in it, for ever.
 */
static void unmap_ring(const struct efa_ring *ring)
{
	unmap(ring->buffer, (uint64_t)ring->entries * ring->entry_bytes);
	unmap(ring->doorbell, sizeof(uint32_t));
}

void efa_qp_close(struct efa_qp *qp)
{
	if (qp->verbs && ibv_destroy_qp(qp->verbs) != 0) {
		unmap_ring(&qp->ring);
		unmap_ring(&qp->receives);
	}
	qp->verbs = NULL;
}

void efa_cq_close(const struct efa_port *port, struct ibv_cq *cq)
{
	struct efa_ring ring = { 0 };

	if (cq && ibv_destroy_cq(cq) != 0 && port->library.query_cq(cq, &ring, sizeof(ring)) == 0)
		unmap_ring(&ring);
}

int efa_meet(const struct efa_port *port, const uint8_t gid[16], struct ibv_ah **ret,
	     uint16_t *ret_number, struct error *error)
{
	struct ibv_ah_attr where = { .is_global = 1, .port_num = PORT };
	struct efadv_ah_attr about = { 0 };
	struct ibv_ah *handle;

	memcpy(where.grh.dgid.raw, gid, sizeof(where.grh.dgid.raw));
	handle = ibv_create_ah(port->verbs.pd, &where);
	if (!handle)
		return fail(error, errno == ENOMEM ? ENOMEM : EHOSTUNREACH,
			    "%s gives no address handle for the peer: %s", efa_port_name(port),
			    strerror(errno));
	if (ret_number && (errno = efadv_query_ah(handle, &about, sizeof(about)))) {
		error_set_errno(error, "%s does not number its address handles",
				efa_port_name(port));
		ibv_destroy_ah(handle);
		return error_result(error);
	}
	if (ret_number)
		*ret_number = about.ahn;
	*ret = handle;
	return 0;
}
