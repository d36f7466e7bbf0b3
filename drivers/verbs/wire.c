#include "drivers/verbs/wire.h"

#include <sys/random.h>

#include "common/address.h"

int verbs_write_contact(const struct verbs_port *port, uint32_t qp_number, uint8_t reads,
			uint8_t flags, struct rma_contact *ret, struct error *error)
{
	struct verbs_contact contact = {
		.qp_number = htole32(qp_number),
		.lid = htole16(port->link.lid),
		.gid_type = (uint8_t)port->gid.gid_type,
		.mtu = (uint8_t)port->link.active_mtu,
		.reads = reads,
		.flags = flags,
	};

	if (getrandom(&contact.psn, sizeof(contact.psn), 0) < 0)
		return fail_errno(error, "getrandom");
	contact.psn &= htole32(PSN_MASK);
	memcpy(ret->bytes, &contact, sizeof(contact));
	ret->host = (struct gpudx_address){ .port = ROCE_PORT };
	memcpy(ret->host.ip, port->gid.gid.raw, sizeof(ret->host.ip));
	return 0;
}

struct verbs_contact verbs_read_contact(const struct rma_contact *from)
{
	struct verbs_contact c;

	memcpy(&c, from->bytes, sizeof(c));
	c.qp_number = le32toh(c.qp_number);
	c.psn = le32toh(c.psn);
	c.lid = le16toh(c.lid);
	return c;
}

int verbs_check_contact(const struct verbs_port *port, const struct rma_peer *p,
			struct error *error)
{
	static const char *const kinds[] = {
		[IBV_GID_TYPE_IB] = "InfiniBand",
		[IBV_GID_TYPE_ROCE_V1] = "RoCE v1",
		[IBV_GID_TYPE_ROCE_V2] = "RoCE v2",
	};
	const struct verbs_contact c = verbs_read_contact(&p->theirs);
	const struct gpudx_address *host = &p->theirs.host;
	bool has_lid = c.lid != 0 && c.lid < 0xc000;

	if (!verbs_is_connection(c.qp_number) || c.psn > PSN_MASK ||
	    c.gid_type >= ARRAY_SIZE(kinds) || c.mtu < IBV_MTU_256 || c.mtu > IBV_MTU_4096 ||
	    c.reads == 0 || (c.gid_type == IBV_GID_TYPE_IB && !has_lid) ||
	    host->port != ROCE_PORT || address_is_any(host) || address_is_multicast(host))
		return fail(error, EINVAL, "the address names no RDMA connection");
	if (c.gid_type != port->gid.gid_type)
		return fail(error, EINVAL, "the peer uses %s, and this device %s",
			    kinds[c.gid_type], kinds[port->gid.gid_type]);
	if (address_is_v4(host) != address_is_v4(&p->ours.host))
		return fail(error, EINVAL,
			    "one side's GID is IPv4 and the other's IPv6: set gid_index");
	return 0;
}

/* A try lasts 4.096 us times 2 to this. All of them take between a quarter and half the timeout. */
uint8_t verbs_try_exponent(uint64_t timeout_ns)
{
	uint8_t exponent = 8;

	while (exponent < 31 &&
	       (UINT64_C(4096) << (exponent + 1)) * (VERBS_RETRIES + 1) <= timeout_ns / 2)
		exponent++;
	return exponent;
}

struct ibv_ah_attr verbs_path(const struct verbs_port *port, const struct rma_peer *p)
{
	/* Global on InfiniBand too, so that a forged LID reaches no other GID. */
	struct ibv_ah_attr path = {
		.is_global = 1,
		.grh = { .sgid_index = (uint8_t)port->gid.gid_index,
			 .hop_limit = VERBS_HOP_LIMIT,
			 .traffic_class = port->traffic_class },
		.dlid = verbs_port_is_roce(port) ? 0 : verbs_read_contact(&p->theirs).lid,
		.sl = port->service_level,
		.port_num = (uint8_t)port->gid.port_num,
	};

	memcpy(path.grh.dgid.raw, p->theirs.host.ip, sizeof(path.grh.dgid.raw));
	return path;
}

int verbs_cannot_connect(const struct verbs_port *port, const struct rma_peer *p, int code,
			 struct error *error)
{
	char text[ADDRESS_TEXT_ROOM];

	/* On RoCE, the kernel has just looked for the peer's Ethernet address. */
	return fail(error, code == ETIMEDOUT || code == ENETUNREACH ? EHOSTUNREACH : code,
		    "%s cannot connect to %s: %s", verbs_port_name(port),
		    address_format(&p->theirs.host, text), strerror(code));
}
