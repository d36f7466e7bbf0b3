#include "drivers/verbs/port.h"

#include "common/address.h"
#include "common/text.h"

#define ANY UINT32_MAX
#define MOST_GIDS 2000 /* in use on a device; the kernel takes a buffer of under 64 KiB */

/* What the section asks for. */
struct wish {
	const char *name; /* or NULL */
	uint32_t port, gid_index, ifindex;
	bool is_for_packets;
	const struct verbs_family *family;
};

static int check_range(const char *value, unsigned least, unsigned most, struct error *error)
{
	uint64_t n;

	if (!text_to_number(value, most, &n) || n < least)
		return fail(error, EINVAL, "'%.40s' is not a number from %u to %u", value, least,
			    most);
	return 0;
}

int verbs_check_name(const char *value, struct error *error)
{
	if (!*value || strlen(value) >= IBV_SYSFS_NAME_MAX || strpbrk(value, "/ \t"))
		return fail(error, EINVAL,
			    "'%.40s' is not the name of one RDMA device; see 'rdma link'", value);
	return 0;
}

int verbs_check_port(const char *value, struct error *error)
{
	return check_range(value, 1, UINT8_MAX, error);
}

int verbs_check_byte(const char *value, struct error *error)
{
	return check_range(value, 0, UINT8_MAX, error);
}

int verbs_check_service_level(const char *value, struct error *error)
{
	return check_range(value, 0, 15, error);
}

const struct driver_key verbs_port_keys[] = {
	VERBS_PORT_KEYS,
	{ "udp", setting_check_switch },
	{ "verify_checksums", setting_check_switch },
	{ NULL, NULL },
};

static uint32_t number_of(const struct device *device, const char *key, uint32_t unset)
{
	const char *text = device_setting(device, key);
	uint64_t n;

	return text && text_to_number(text, UINT8_MAX, &n) ? (uint32_t)n : unset;
}

/* Higher for a GID that more peers can reach, and 0 for one that will not do. */
static int rank(const struct ibv_gid_entry *entry, const struct wish *wish)
{
	struct in6_addr ip;

	if (entry->gid_index > UINT8_MAX || (wish->port != ANY && entry->port_num != wish->port) ||
	    (wish->ifindex != ANY && entry->ndev_ifindex != wish->ifindex) ||
	    (wish->gid_index != ANY && entry->gid_index != wish->gid_index))
		return 0;
	if (entry->gid_type != IBV_GID_TYPE_ROCE_V2)
		return entry->gid_type == IBV_GID_TYPE_IB ? 4 : 1;
	memcpy(&ip, entry->gid.raw, sizeof(ip));
	if (IN6_IS_ADDR_LINKLOCAL(&ip))
		return 2;
	return IN6_IS_ADDR_V4MAPPED(&ip) ? 4 : 3;
}

/* Takes the best GID of the open device's active ports. Returns whether there is one. */
static bool choose_gid(struct verbs_port *port, const struct wish *wish)
{
	autofree struct ibv_gid_entry *all = calloc(MOST_GIDS, sizeof(*all));
	ssize_t count = all ? ibv_query_gid_table(port->context, all, MOST_GIDS, 0) : 0;
	int best = 0;

	for (ssize_t i = 0; i < count; i++) {
		struct ibv_port_attr link;

		if (rank(&all[i], wish) > best &&
		    ibv_query_port(port->context, (uint8_t)all[i].port_num, &link) == 0 &&
		    (link.state == IBV_PORT_ACTIVE || wish->is_for_packets)) {
			best = rank(&all[i], wish);
			port->link = link;
			port->gid = all[i];
		}
	}
	return best > 0;
}

/* With RoCE turned off, a port has no GID by which to tell its interface. */
static bool take_named_port(struct verbs_port *port, const struct wish *wish)
{
	port->gid.port_num = wish->port == ANY ? 1 : wish->port;
	return wish->is_for_packets && wish->name &&
	       ibv_query_port(port->context, (uint8_t)port->gid.port_num, &port->link) == 0;
}

static int find(struct ibv_device **all, const struct device *device, const struct wish *wish,
		struct verbs_port *port, struct error *error)
{
	const char *closed = NULL;
	bool has_candidate = false;
	int why_closed = 0;

	for (struct ibv_device **d = all; d && *d; d++) {
		/* iWARP connects only through its own handshake. */
		if ((*d)->transport_type != IBV_TRANSPORT_IB ||
		    (wish->family->includes && !wish->family->includes(*d)) ||
		    (wish->name && strcmp(ibv_get_device_name(*d), wish->name) != 0))
			continue;
		has_candidate = true;
		port->context = wish->family->open(*d);
		if (!port->context) {
			closed = ibv_get_device_name(*d);
			why_closed = errno;
			continue;
		}
		if (ibv_query_device(port->context, &port->limits) == 0 &&
		    (choose_gid(port, wish) || take_named_port(port, wish)))
			return 0;
		verbs_port_close(port);
	}
	if (!has_candidate)
		return fail(error, ENODEV,
			    "device '%s': this host has no %s device%s%s; see 'rdma link'",
			    device->name, wish->family->name, wish->name ? " named " : "",
			    wish->name ? wish->name : "");
	if (closed) {
		errno = why_closed;
		return fail_errno(error, "device '%s': cannot open %s in /dev/infiniband%s",
				  device->name, closed, wish->family->how);
	}
	if (wish->is_for_packets)
		return fail(error, ENODEV,
			    "device '%s': no RDMA port is known to be %s's: bring that up, or set "
			    "rdma_device; see 'rdma link'",
			    device->name, device->interface);
	return fail(error, ENETDOWN,
		    "device '%s': no RDMA port is active and has the GID asked for%s%s; see "
		    "'ibv_devinfo -v'",
		    device->name, *device->interface ? " on " : "", device->interface);
}

static int open_port(const struct verbs_family *family, const struct device *device,
		     bool for_packets, struct verbs_port *port, struct error *error)
{
	struct wish wish = {
		.name = device_setting(device, "rdma_device"),
		.port = number_of(device, "rdma_port", ANY),
		.gid_index = for_packets ? ANY : number_of(device, "gid_index", ANY),
		.ifindex = *device->interface ? if_nametoindex(device->interface) : ANY,
		.is_for_packets = for_packets,
		.family = family,
	};
	struct ibv_device **all;
	int r;

	if (wish.ifindex == 0)
		return fail(error, ENODEV, "there is no interface '%s'", device->interface);
	all = ibv_get_device_list(NULL);
	r = find(all, device, &wish, port, error);
	if (all)
		ibv_free_device_list(all);
	if (r)
		return r;

	port->pkey_index = (uint16_t)number_of(device, "pkey_index", 0);
	port->traffic_class = (uint8_t)number_of(device, "traffic_class", 0);
	port->service_level = (uint8_t)number_of(device, "service_level", 0);
	port->pd = ibv_alloc_pd(port->context);
	if (!port->pd)
		return fail_errno(error, "%s gives no protection domain", verbs_port_name(port));
	return 0;
}

static const struct verbs_family any_device = { "RoCE or InfiniBand", "", NULL, ibv_open_device };

int verbs_port_open_among(const struct verbs_family *family, const struct device *device,
			  struct verbs_port *port, struct error *error)
{
	return open_port(family, device, false, port, error);
}

int verbs_port_open(const struct device *device, struct verbs_port *port, struct error *error)
{
	return open_port(&any_device, device, false, port, error);
}

int verbs_port_open_ethernet(const struct device *device, struct verbs_port *port,
			     struct error *error)
{
	int r = open_port(&any_device, device, true, port, error);

	if (r == 0 && !verbs_port_is_roce(port))
		return fail(error, EINVAL,
			    "%s's link layer is InfiniBand, and udp = on needs Ethernet",
			    verbs_port_name(port));
	return r;
}

void verbs_port_close(struct verbs_port *port)
{
	if (port->pd)
		ibv_dealloc_pd(port->pd);
	if (port->context)
		ibv_close_device(port->context);
	*port = (struct verbs_port){ 0 };
}
