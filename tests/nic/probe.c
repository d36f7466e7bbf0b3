/* drivers/net as a driver would use it, in a form that Python can call. */
#include "drivers/net/netif.h"

struct sender {
	struct netif *netif;
	struct hops *hops;
};

const char *probe_parse(const uint8_t *frame, uint32_t size, bool unfinished, struct datagram *ret);
uint16_t probe_checksum(const void *data, size_t size);
const char *probe_open(struct sender *s, const char *name, const struct gpudx_address *local,
		       int ttl);
void probe_close(struct sender *s);
const char *probe_build(struct sender *s, const struct gpudx_address *peer, const void *payload,
			bool offload, uint8_t *frame, uint32_t *size);

/* Those that return text give NULL for success. */
const char *probe_parse(const uint8_t *frame, uint32_t size, bool unfinished, struct datagram *ret)
{
	enum drop_cause cause = datagram_parse(frame, size, size, ret);

	if (cause == DROP_NONE && !datagram_is_intact(ret, frame + ret->offset, unfinished))
		cause = DROP_BAD_CHECKSUM;
	return cause == DROP_NONE ? NULL : drop_name(RX, cause);
}

uint16_t probe_checksum(const void *data, size_t size)
{
	return be16toh(checksum_fold(checksum_bytes(data, size)));
}

const char *probe_open(struct sender *s, const char *name, const struct gpudx_address *local,
		       int ttl)
{
	static struct error error;

	if (netif_open(name, &s->netif, &error) ||
	    hops_open(s->netif, local, ttl, &s->hops, &error))
		return error.message;
	return NULL;
}

void probe_close(struct sender *s)
{
	hops_close(s->hops);
	netif_close(s->netif);
}

/* `size` is the payload's, and then the frame's. */
const char *probe_build(struct sender *s, const struct gpudx_address *peer, const void *payload,
			bool offload, uint8_t *frame, uint32_t *size)
{
	const struct hop *hop;

	while (!(hop = hops_find(s->hops, peer)))
		usleep(50);
	if (hop->refusal != DROP_NONE)
		return drop_name(TX, hop->refusal);
	if (*size > hop->max_payload)
		return drop_name(TX, DROP_TOO_LARGE);
	envelope_write(&hop->envelope, frame, (uint16_t)peer->port, *size);
	memcpy(frame + hop->envelope.size, payload, *size);
	if (offload)
		envelope_seal_for_offload(&hop->envelope, frame);
	else
		envelope_seal(&hop->envelope, frame, checksum_bytes(payload, *size));
	*size += hop->envelope.size;
	return NULL;
}
