/* Contexts, ports, addresses and events. */
#include <endian.h>
#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#include "tests/models/uverbs/kernel.h"

#define GID_TABLE 8
#define EVENT_PORT_ACTIVE 9
#define EVENT_PORT_ERROR 10

static bool is_taken_down[UVERBS_DEVICES];

static enum uverbs_link link_layer(void)
{
	return uverbs_nic.link ? uverbs_nic.link() : UVERBS_LINK_OTHER;
}

static uint64_t guid_of(unsigned device)
{
	return htobe64(UINT64_C(0xfffe000001) + device);
}

void uverbs_mac(unsigned device, uint8_t ret[6])
{
	memcpy(ret, (uint8_t[]){ 0x02, 0x1a, 0x2b, 0x3c, 0x4d, (uint8_t)(device + 1) }, 6);
}

bool uverbs_gid(unsigned device, unsigned index, struct ib_uverbs_gid_entry *ret)
{
	bool is_roce = link_layer() == UVERBS_LINK_ROCE;

	if (index >= (is_roce ? 4 : 1))
		return false;
	*ret = (struct ib_uverbs_gid_entry){
		.gid = { htobe64(UINT64_C(0xfe80) << 48), guid_of(device) },
		.gid_index = index,
		.port_num = 1,
	};
	if (is_roce) {
		ret->gid_type = index % 2 ? IB_UVERBS_GID_TYPE_ROCE_V2 : IB_UVERBS_GID_TYPE_ROCE_V1;
		ret->netdev_ifindex = 1;
	}
	if (index >= 2) {
		ret->gid[0] = 0;
		ret->gid[1] = htobe64(UINT64_C(0xffffc0000201) + device);
	}
	return true;
}

int uverbs_device_of_gid(const void *gid)
{
	struct ib_uverbs_gid_entry entry;

	for (unsigned device = 0; device < UVERBS_DEVICES; device++)
		for (unsigned i = 0; uverbs_gid(device, i, &entry); i++)
			if (memcmp(entry.gid, gid, sizeof(entry.gid)) == 0)
				return (int)device;
	return -1;
}

static int get_context(struct uverbs_call *call)
{
	uint64_t support = IB_UVERBS_CORE_SUPPORT_OPTIONAL_MR_ACCESS;
	uint32_t vectors = 4;

	uverbs_output(call, UVERBS_ATTR_GET_CONTEXT_NUM_COMP_VECTORS, &vectors, sizeof(vectors));
	uverbs_output(call, UVERBS_ATTR_GET_CONTEXT_CORE_SUPPORT, &support, sizeof(support));
	return uverbs_nic.open ? uverbs_nic.open(call) : 0;
}

static int open_events(struct uverbs_call *call)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		return -errno;
	call->context->event_fd = ends[1];
	uverbs_attr(call, UVERBS_ATTR_ASYNC_EVENT_ALLOC_FD_HANDLE)->data_s64 = ends[0];
	return 0;
}

void uverbs_event(const struct uverbs_context *context, uint32_t type, uint64_t element)
{
	struct ib_uverbs_async_event_desc event = { .element = element, .event_type = type };

	send(context->event_fd, &event, sizeof(event), MSG_NOSIGNAL | MSG_DONTWAIT);
}

void uverbs_set_port(unsigned device, bool is_up)
{
	uverbs_lock();
	is_taken_down[device] = !is_up;
	for (const struct uverbs_context *c = context_after(NULL); c; c = context_after(c))
		if (c->device == device)
			uverbs_event(c, is_up ? EVENT_PORT_ACTIVE : EVENT_PORT_ERROR, 1);
	uverbs_unlock();
}

static int query_device(struct uverbs_call *call)
{
	struct ib_uverbs_ex_query_device_resp *out = call->out;

	out->base = (struct ib_uverbs_query_device_resp){
		.node_guid = guid_of(call->context->device),
		.sys_image_guid = guid_of(call->context->device),
		.max_mr_size = UINT64_MAX,
		.page_size_cap = ~(uint64_t)(UVERBS_PAGE - 1),
		.vendor_id = uverbs_nic.pci_vendor,
		.vendor_part_id = uverbs_nic.pci_device,
		.max_qp = 16384,
		.max_qp_wr = 32768,
		.max_sge = 30,
		.max_sge_rd = 30,
		.max_cq = 16384,
		.max_cqe = (1 << 22) - 1,
		.max_mr = 16384,
		.max_pd = 16384,
		.max_ah = 16384,
		.max_pkeys = 1,
		.phys_port_cnt = 1,
	};
	out->response_length = call->out_size < sizeof(*out) ? call->out_size : sizeof(*out);
	return uverbs_nic.query_device ? uverbs_nic.query_device(call, &out->base) : 0;
}

static int query_port(struct uverbs_call *call)
{
	enum uverbs_link link = link_layer();
	bool is_down = is_taken_down[call->context->device] || uverbs_has("port-down");
	struct ib_uverbs_query_port_resp port = {
		.max_msg_sz = 1 << 30,
		.gid_tbl_len = link == UVERBS_LINK_OTHER ? 1 : GID_TABLE,
		.pkey_tbl_len = 1,
		.lid = link == UVERBS_LINK_INFINIBAND ? uverbs_lid(call->context->device) : 0,
		.state = is_down ? 1 : 4,
		.phys_state = is_down ? 3 : 5,
		.max_mtu = 5,
		.active_mtu = link == UVERBS_LINK_ROCE ? 3 : 5,
		.active_width = 2,
		.active_speed = 128,
		.link_layer = link,
		.flags = link == UVERBS_LINK_ROCE ? IB_UVERBS_QPF_GRH_REQUIRED : 0,
	};

	if (uverbs_number(call, UVERBS_ATTR_QUERY_PORT_PORT_NUM) != 1)
		return -EINVAL;
	uverbs_output(call, UVERBS_ATTR_QUERY_PORT_RESP, &port, sizeof(port));
	return 0;
}

static int query_gid(struct uverbs_call *call)
{
	uint64_t index = uverbs_number(call, UVERBS_ATTR_QUERY_GID_ENTRY_GID_INDEX);
	struct ib_uverbs_gid_entry entry;

	if (uverbs_number(call, UVERBS_ATTR_QUERY_GID_ENTRY_PORT) != 1 || index >= GID_TABLE)
		return -EINVAL;
	if (!uverbs_gid(call->context->device, (unsigned)index, &entry))
		return -ENODATA;
	uverbs_output(call, UVERBS_ATTR_QUERY_GID_ENTRY_RESP_ENTRY, &entry, sizeof(entry));
	return 0;
}

static int query_gids(struct uverbs_call *call)
{
	struct ib_uverbs_gid_entry entries[GID_TABLE];
	uint64_t count = 0;

	while (uverbs_gid(call->context->device, (unsigned)count, &entries[count]))
		count++;
	if (uverbs_number(call, UVERBS_ATTR_QUERY_GID_TABLE_ENTRY_SIZE) != sizeof(*entries) ||
	    uverbs_attr(call, UVERBS_ATTR_QUERY_GID_TABLE_RESP_ENTRIES)->len <
		    count * sizeof(*entries))
		return -EINVAL;
	uverbs_output(call, UVERBS_ATTR_QUERY_GID_TABLE_RESP_ENTRIES, entries,
		      count * sizeof(*entries));
	uverbs_output(call, UVERBS_ATTR_QUERY_GID_TABLE_RESP_NUM_ENTRIES, &count, sizeof(count));
	return 0;
}

const struct uverbs_handler device_handlers[] = {
	{ UVERBS_METHOD(UVERBS_OBJECT_DEVICE, UVERBS_METHOD_GET_CONTEXT), get_context },
	{ UVERBS_METHOD(UVERBS_OBJECT_ASYNC_EVENT, UVERBS_METHOD_ASYNC_EVENT_ALLOC), open_events },
	{ UVERBS_WRITE(QUERY_DEVICE), query_device },
	{ UVERBS_WRITE_EX(QUERY_DEVICE), query_device },
	{ UVERBS_METHOD(UVERBS_OBJECT_DEVICE, UVERBS_METHOD_QUERY_PORT), query_port },
	{ UVERBS_METHOD(UVERBS_OBJECT_DEVICE, UVERBS_METHOD_QUERY_GID_ENTRY), query_gid },
	{ UVERBS_METHOD(UVERBS_OBJECT_DEVICE, UVERBS_METHOD_QUERY_GID_TABLE), query_gids },
	{ UVERBS_METHOD(UVERBS_OBJECT_CQ, UVERBS_METHOD_CQ_DESTROY), uverbs_destroy },
	{ UVERBS_METHOD(UVERBS_OBJECT_QP, UVERBS_METHOD_QP_DESTROY), uverbs_destroy },
	{ UVERBS_METHOD(UVERBS_OBJECT_AH, UVERBS_METHOD_AH_DESTROY), uverbs_destroy },
	{ 0 },
};
