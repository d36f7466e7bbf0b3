/* The driver's keys, and the daemon's calls. */
#include <stdio.h>

#include "common/address.h"
#include "common/text.h"
#include "drivers/fabric/fabric.h"

#define DEFAULT_FRAGMENT_KIB 512
#define DEFAULT_BUFFERS 16
#define PEER_BYTES (32 * KiB) /* with its connection, so the quota bounds descriptors too */

static int check_address(const char *value, struct error *error)
{
	struct gpudx_address address;

	if (!address_parse(value, &address) || address_is_any(&address) ||
	    address_is_multicast(&address))
		return fail(error, EINVAL, "'%s' is not an IP address that a peer could reach",
			    value);
	return 0;
}

static int check_power_of_two(const char *value, unsigned long least, unsigned long most,
			      struct error *error)
{
	uint64_t n;

	if (!text_to_number(value, most, &n) || n < least || !powerof2(n))
		return fail(error, EINVAL, "'%s' is not a power of two from %lu to %lu", value,
			    least, most);
	return 0;
}

static int check_fragment(const char *value, struct error *error)
{
	return check_power_of_two(value, 4, 4096, error);
}

static int check_buffers(const char *value, struct error *error)
{
	return check_power_of_two(value, 4, 128, error);
}

static const struct driver_key keys[] = {
	{ "provider", NULL },         { "address", check_address },
	{ "domain", NULL },           { "fragment_kib", check_fragment },
	{ "buffers", check_buffers }, { NULL, NULL },
};

static uint32_t number_or(const char *value, uint32_t otherwise)
{
	return value ? (uint32_t)strtoul(value, NULL, 10) : otherwise;
}

static struct fabric_options options_of(const struct device *device)
{
	const char *provider = device_setting(device, "provider");

	return (struct fabric_options){
		.provider = provider ? provider : "tcp",
		.address = device_setting(device, "address"),
		.domain = device_setting(device, "domain"),
		.fragment_bytes = 1024 * number_or(device_setting(device, "fragment_kib"),
						   DEFAULT_FRAGMENT_KIB),
		.buffers = number_or(device_setting(device, "buffers"), DEFAULT_BUFFERS),
	};
}

static int check(const struct device *device, struct error *error)
{
	struct fabric_options o = options_of(device);
	bool is_efa = strcasecmp(o.provider, "efa") == 0;

	if (is_efa && o.address)
		return fail(error, EINVAL, "an EFA device has no IP address: name its 'domain'");
	if (!is_efa && !o.address)
		return fail(error, EINVAL, "the provider '%s' needs the 'address' to listen on",
			    o.provider);
	return 0;
}

static void describe(struct device *device)
{
	struct fabric_options o = options_of(device);
	const char *where = o.address ? o.address : o.domain;

	snprintf(device->description, sizeof(device->description),
		 "libfabric %u.%u, %.32s on %.64s", FI_MAJOR(fi_version()), FI_MINOR(fi_version()),
		 o.provider, where ? where : "its first domain");
}

static struct rma_cost cost(const struct device *device)
{
	struct fabric_options o = options_of(device);

	return (struct rma_cost){ UINT64_C(2) * o.buffers * fabric_message_bytes(&o), PEER_BYTES };
}

static void close_queue(struct rma_queue *q)
{
	fabric_close(q->state);
	free(q->state);
	q->fd = -1;
}

static int open_queue(struct device *device, struct rma_queue *q, struct error *error)
{
	struct fabric_options options = options_of(device);
	struct fabric_queue *f = calloc(1, sizeof(*f));

	if (!f)
		return fail(error, ENOMEM, "no memory for the queue");
	f->q = q;
	q->state = f;
	if (fabric_open(f, &options, error) < 0) {
		close_queue(q);
		return error_result(error);
	}
	q->proxy.backend = relay_backend(f->relay);
	snprintf(q->why, sizeof(q->why),
		 "the fabric driver sends messages, so GPU memory is staged through the host's");
	return 0;
}

static int offer(struct rma_queue *q, uint32_t peer, struct error *error)
{
	struct fabric_queue *f = q->state;
	struct rma_contact *ours = &q->peers[peer].ours;

	(void)error;
	ours->host = f->contact.host;
	memcpy(ours->bytes, f->contact.bytes, sizeof(ours->bytes));
	f->peers[peer] = (struct fabric_peer){ 0 };
	return 0;
}

static int connect_peer(struct rma_queue *q, uint32_t peer, struct error *error)
{
	_Alignas(8) char address[FABRIC_ADDRESS_ROOM];
	struct fabric_queue *f = q->state;

	if (fabric_address_of(f, &q->peers[peer].theirs, address, error) < 0 ||
	    f->mode->connect(f, peer, address, error) < 0)
		return error_result(error);
	if (relay_connect(f->relay, peer, error) < 0) {
		f->transport.abandon(&f->transport, peer, FAULT_UNREACHABLE);
		return error_result(error);
	}
	return 0;
}

static void disconnect(struct rma_queue *q, uint32_t peer, bool is_polite)
{
	struct fabric_queue *f = q->state;

	relay_disconnect(f->relay, peer, is_polite);
	/* A peer that we never connected may have called. */
	f->transport.abandon(&f->transport, peer, FAULT_GONE);
}

static const struct rma_driver fabric_rma = {
	.cost = cost,
	.open = open_queue,
	.close = close_queue,
	.offer = offer,
	.connect = connect_peer,
	.disconnect = disconnect,
	.import = relay_only_import,
	.drop = relay_only_drop,
};

const struct driver fabric_driver = {
	.name = "fabric",
	.keys = keys,
	.check = check,
	.describe = describe,
	.rma = &fabric_rma,
};
