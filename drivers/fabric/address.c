/* Between a provider's addresses and contacts. */
#include "common/address.h"
#include "drivers/fabric/fabric.h"

/* An EFA address starts with the device's GID, which has the form of an IPv6 address. */
#define EFA_ADDRESS_BYTES 24 /* the rest is a pointer, which means nothing to a peer */

/* A contact's bytes. */
enum {
	AT_PROTOCOL = 0, /* 32 bits, little-endian */
	AT_ENDPOINT_TYPE = 4,
	AT_MESSAGE_PAGES = 6, /* 16 bits */
	AT_ADDRESS = 8,
};

int fabric_learn_address(struct fabric_queue *f, struct fid *named, struct error *error)
{
	uint32_t protocol = htole32(f->info->ep_attr->protocol);
	uint16_t pages = htole16((uint16_t)(f->transport.message_bytes / 4096));
	struct rma_contact *c = &f->contact;
	union {
		union sockaddr_ip ip;
		char bytes[FABRIC_ADDRESS_ROOM];
	} name = { .bytes = "" };
	size_t size = sizeof(name);

	if (FABRIC_CALL(error, fi_getname, named, &name, &size) < 0)
		return error_result(error);
	memcpy(c->bytes + AT_PROTOCOL, &protocol, sizeof(protocol));
	memcpy(c->bytes + AT_MESSAGE_PAGES, &pages, sizeof(pages));
	c->bytes[AT_ENDPOINT_TYPE] = (uint8_t)f->info->ep_attr->type;
	switch (f->info->addr_format) {
	case FI_SOCKADDR:
	case FI_SOCKADDR_IN:
	case FI_SOCKADDR_IN6:
		c->host = address_from_sockaddr(&name.ip);
		return 0;
	case FI_ADDR_EFA:
		memcpy(c->host.ip, name.bytes, sizeof(c->host.ip));
		memcpy(c->bytes + AT_ADDRESS, name.bytes, EFA_ADDRESS_BYTES);
		return 0;
	default:
		return fail(error, EAFNOSUPPORT,
			    "the provider '%s' has addresses that policy cannot judge",
			    f->info->fabric_attr->prov_name);
	}
}

int fabric_address_of(const struct fabric_queue *f, const struct rma_contact *contact,
		      void *ret_address, struct error *error)
{
	struct gpudx_address host = contact->host;
	char text[ADDRESS_TEXT_ROOM];

	if (memcmp(contact->bytes, f->contact.bytes, AT_MESSAGE_PAGES) != 0)
		return fail(error, EPROTONOSUPPORT,
			    "the peer's device has another provider than this one's, '%s'",
			    f->info->fabric_attr->prov_name);
	if (memcmp(contact->bytes, f->contact.bytes, AT_ADDRESS) != 0)
		return fail(error, EPROTONOSUPPORT, "the two devices differ in 'fragment_kib'");
	memset(ret_address, 0, FABRIC_ADDRESS_ROOM);
	if (f->info->addr_format == FI_ADDR_EFA) {
		if (memcmp(contact->bytes + AT_ADDRESS, host.ip, sizeof(host.ip)) != 0)
			return fail(error, EINVAL, "the address names two different hosts");
		memcpy(ret_address, contact->bytes + AT_ADDRESS, EFA_ADDRESS_BYTES);
		return 0;
	}
	host.scope = f->contact.host.scope;
	if (address_family(&host) != address_family(&f->contact.host) || address_is_any(&host) ||
	    address_is_multicast(&host) || host.port - 1 >= UINT16_MAX)
		return fail(error, EINVAL, "this device cannot reach a peer at %s",
			    address_format(&host, text));
	address_to_sockaddr(&host, ret_address);
	return 0;
}
