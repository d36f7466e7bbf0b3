/* Picks a provider, and opens and closes a queue's objects. No two queues share any. */
#include "drivers/fabric/fabric.h"

#define API_VERSION FI_VERSION(1, 14)

int fabric_result(struct error *error, const char *function, int result)
{
	if (result >= 0)
		return 0;
	return fail(error, -result < FI_ERRNO_OFFSET ? -result : EIO, "libfabric's %s failed: %s",
		    function, fi_strerror(-result));
}

/*
 * From 2.1 on, the provider efa lists "efa-direct" first, which has no messages longer than a
 * packet and another protocol. Not every version heeds a hint about the size.
 */
static int choose(struct fabric_queue *f, const struct fabric_options *o, const struct fi_info *all)
{
	for (const struct fi_info *info = all; info; info = info->next) {
		if (info->ep_attr->max_msg_size < fabric_message_bytes(o) ||
		    strcmp(info->fabric_attr->name, "efa-direct") == 0)
			continue;
		f->info = fi_dupinfo(info);
		return f->info ? 0 : -FI_ENOMEM;
	}
	return -FI_ENODATA;
}

static int query(struct fabric_queue *f, const struct fabric_options *o, const char *provider)
{
	struct fi_info *hints = fi_allocinfo(), *all = NULL;
	int r;

	if (!hints)
		return -FI_ENOMEM;
	/*
	 * Or efa would join this host's queues by shared memory, with signal handlers of its own.
	 */
	hints->caps = FI_MSG | (strcasecmp(provider, "efa") == 0 ? FI_REMOTE_COMM : 0);
	hints->mode = FI_CONTEXT | FI_CONTEXT2;
	hints->tx_attr->inject_size = RELAY_HEADER_BYTES;
	hints->ep_attr->type = FI_EP_RDM;
	if (f->mode == &fabric_connections) {
		hints->ep_attr->type = FI_EP_MSG;
		hints->ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
	}
	hints->domain_attr->mr_mode =
		FI_MR_LOCAL | FI_MR_ALLOCATED | FI_MR_VIRT_ADDR | FI_MR_PROV_KEY | FI_MR_ENDPOINT;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
	hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
	hints->domain_attr->name = (char *)o->domain;
	hints->fabric_attr->prov_name = (char *)provider;
	r = fi_getinfo(API_VERSION, o->address, NULL, o->address ? FI_SOURCE : 0, hints, &all);
	if (r == 0)
		r = choose(f, o, all);
	fi_freeinfo(all);
	hints->domain_attr->name = hints->fabric_attr->prov_name = NULL;
	fi_freeinfo(hints);
	return r;
}

static int find_provider(struct fabric_queue *f, const struct fabric_options *o,
			 struct error *error)
{
	bool is_tcp = strcasecmp(o->provider, "tcp") == 0;
	int r = -FI_ENODATA;

	f->mode = is_tcp ? &fabric_connections : &fabric_datagrams;
	/* The faster of the two was called "net" until it replaced the other in 1.18. */
	if (is_tcp && fi_version() < FI_VERSION(1, 18))
		r = query(f, o, "net");
	if (r == -FI_ENODATA)
		r = query(f, o, o->provider);
	if (r == -FI_ENODATA)
		return fail(error, ENODEV, "libfabric has no provider '%s' for %s: see 'fi_info'",
			    o->provider,
			    o->address  ? o->address
			    : o->domain ? o->domain
					: "this host");
	return fabric_result(error, "fi_getinfo", r);
}

int fabric_open_cq(struct fabric_queue *f, enum fi_wait_obj wait, struct error *error)
{
	struct fi_cq_attr attributes = { .format = FI_CQ_FORMAT_MSG, .wait_obj = wait };

	return FABRIC_CALL(error, fi_cq_open, f->domain, &attributes, &f->cq, NULL);
}

static int register_buffers(struct fabric_queue *f, struct error *error)
{
	int mode = f->info->domain_attr->mr_mode;
	size_t size;
	void *memory = relay_memory(f->relay, &size);

	if (!(mode & FI_MR_LOCAL))
		return 0;
	if (FABRIC_CALL(error, fi_mr_reg, f->domain, memory, size, FI_SEND | FI_RECV, 0, 0, 0,
			&f->mr, NULL) < 0)
		return error_result(error);
	if ((mode & FI_MR_ENDPOINT) &&
	    (FABRIC_CALL(error, fi_mr_bind, f->mr, &f->receiver->fid, 0) < 0 ||
	     FABRIC_CALL(error, fi_mr_enable, f->mr) < 0))
		return error_result(error);
	f->descriptor = fi_mr_desc(f->mr);
	return 0;
}

int fabric_open(struct fabric_queue *f, const struct fabric_options *options, struct error *error)
{
	struct fid *named;

	if (find_provider(f, options, error) < 0 ||
	    FABRIC_CALL(error, fi_fabric, f->info->fabric_attr, &f->fabric, NULL) < 0 ||
	    FABRIC_CALL(error, fi_domain, f->fabric, f->info, &f->domain, NULL) < 0 ||
	    f->mode->open(f, &named, error) < 0)
		return error_result(error);
	fabric_init_transport(f, options);
	if (fabric_learn_address(f, named, error) < 0 ||
	    relay_create(f->q, &f->transport, &f->relay, error) < 0)
		return error_result(error);
	return register_buffers(f, error);
}

void fabric_close(struct fabric_queue *f)
{
	if (f->relay && f->mode->end_calls)
		f->mode->end_calls(f);
	FABRIC_CLOSE(f->listener);
	FABRIC_CLOSE(f->receiver);
	FABRIC_CLOSE(f->mr);
	FABRIC_CLOSE(f->av);
	FABRIC_CLOSE(f->cq);
	FABRIC_CLOSE(f->eq);
	FABRIC_CLOSE(f->domain);
	FABRIC_CLOSE(f->fabric);
	fi_freeinfo(f->info);
	relay_destroy(f->relay);
}
