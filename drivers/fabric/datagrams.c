/* One reliable endpoint for all peers, in any order: what EFA has. */
#include "drivers/fabric/fabric.h"

/* Providers lose or mishandle the sends to an address that is removed, so none ever is. */
#define MOST_ADDRESSES (4 * GPUDX_RMA_MAX_PEERS)

static int open_endpoint(struct fabric_queue *f, struct fid **ret_named, struct error *error)
{
	struct fi_av_attr table = { .type = FI_AV_TABLE };

	/* EFA has nothing to wait on, or only what fi_trywait() must arm each time. */
	if (f->info->addr_format != FI_ADDR_EFA && fabric_open_cq(f, FI_WAIT_FD, error) == 0)
		fi_control(&f->cq->fid, FI_GETWAIT, &f->q->fd);
	else if (fabric_open_cq(f, FI_WAIT_NONE, error) < 0)
		return error_result(error);
	if (FABRIC_CALL(error, fi_av_open, f->domain, &table, &f->av, NULL) < 0 ||
	    FABRIC_CALL(error, fi_endpoint, f->domain, f->info, &f->receiver, NULL) < 0 ||
	    FABRIC_CALL(error, fi_ep_bind, f->receiver, &f->av->fid, 0) < 0 ||
	    FABRIC_CALL(error, fi_ep_bind, f->receiver, &f->cq->fid, FI_TRANSMIT | FI_RECV) < 0 ||
	    FABRIC_CALL(error, fi_enable, f->receiver) < 0)
		return error_result(error);
	*ret_named = &f->receiver->fid;
	return 0;
}

static int insert(struct fabric_queue *f, uint32_t peer, const void *address, struct error *error)
{
	struct fabric_peer *p = &f->peers[peer];

	if (f->address_count >= MOST_ADDRESSES)
		return fail(error, ENOSPC, "a queue can meet %d others in its life: open it again",
			    MOST_ADDRESSES);
	if (fi_av_insert(f->av, address, 1, &p->address, 0, NULL) != 1)
		return fail(error, EHOSTUNREACH, "the provider '%s' refuses the peer's address",
			    f->info->fabric_attr->prov_name);
	f->address_count = MAX(f->address_count, p->address + 1);
	p->ep = f->receiver;
	return 0;
}

const struct fabric_mode fabric_datagrams = { .open = open_endpoint, .connect = insert };
