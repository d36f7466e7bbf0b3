#include "client/file/fragments.h"

#include <netinet/in.h>
#include <string.h>

/* An IPv4 id comes round after 65536 packets, and must not find an older datagram's remains. */
#define PATIENCE_PACKETS 16384
#define PATIENCE_NS (30 * GPUDX_SECOND)

static void give_up(struct fragments *f, struct datagram *d)
{
	if (d->in_use)
		f->lost(f, &d->first.to);
	d->in_use = false;
}

void fragments_flush(struct fragments *f)
{
	for (unsigned i = 0; i < f->used; i++)
		give_up(f, f->datagrams[i]);
}

void fragments_free(struct fragments *f)
{
	while (f->used)
		free(f->datagrams[--f->used]);
}

static bool belongs(const struct datagram *d, const struct headers *h)
{
	return d->in_use && d->first.fragment.id == h->fragment.id &&
	       memcmp(d->first.from.ip, h->from.ip, sizeof(h->from.ip)) == 0 &&
	       memcmp(d->first.to.ip, h->to.ip, sizeof(h->to.ip)) == 0;
}

/* The fragment's datagram, else a free entry, else the one that has waited longest, or NULL. */
static struct datagram *find(struct fragments *f, const struct headers *h)
{
	struct datagram *spare = NULL;

	for (unsigned i = 0; i < f->used; i++) {
		struct datagram *d = f->datagrams[i];

		if (belongs(d, h))
			return d;
		if (!spare || (spare->in_use && (!d->in_use || d->packet < spare->packet)))
			spare = d;
	}
	if ((!spare || spare->in_use) && f->used < FRAGMENTS_DATAGRAMS) {
		f->datagrams[f->used] = calloc(1, sizeof(*spare));
		if (f->datagrams[f->used])
			return f->datagrams[f->used++];
	}
	if (spare)
		give_up(f, spare);
	return spare;
}

/* A repeat is harmless. Other bytes for the same place are another datagram's, with the same id. */
static bool contradicts(const struct datagram *d, const struct headers *h)
{
	uint32_t offset = h->fragment.offset, end = offset + h->payload.size;

	if ((d->size && end > d->size) || (h->fragment.last && end < d->reach))
		return true;
	if (d->cut || offset >= d->reach)
		return false;
	for (uint32_t at = 0; at < h->payload.kept; at += 8)
		if (d->present[(offset + at) / 8] &&
		    memcmp(d->data + offset + at, h->payload.data + at,
			   MIN(8, h->payload.kept - at)) != 0)
			return true;
	return false;
}

static void begin(struct datagram *d, const struct headers *h)
{
	memset(d->present, 0, (d->reach + 7) / 8);
	d->first = *h;
	d->size = d->reach = d->blocks = 0;
	d->in_use = true;
	d->cut = false;
}

static void place(struct datagram *d, const struct headers *h)
{
	uint32_t offset = h->fragment.offset, end = offset + h->payload.size;

	memcpy(d->data + offset, h->payload.data, h->payload.kept);
	for (uint32_t block = offset / 8; block < (end + 7) / 8; block++) {
		d->blocks += !d->present[block];
		d->present[block] = 1;
	}
	d->cut |= h->payload.kept < h->payload.size;
	d->reach = MAX(d->reach, end);
	if (h->fragment.last)
		d->size = end;
	if (offset == 0) {
		d->first.fragment.protocol = h->fragment.protocol;
		if (h->fragment.protocol == IPPROTO_UDP && h->payload.kept >= 4)
			d->first.to.port = load_be16(h->payload.data + 2);
	}
}

bool fragments_add(struct fragments *f, struct headers *h, uint64_t packet, uint64_t time_ns)
{
	uint32_t size = h->payload.size;
	struct datagram *d;

	if (size == 0 || (uint64_t)h->fragment.offset + size >= FRAGMENTS_BYTES ||
	    (!h->fragment.last && size % 8))
		return false;
	d = find(f, h);
	if (!d) {
		f->lost(f, &h->to);
		return false;
	}
	if (d->in_use && (packet - d->packet > PATIENCE_PACKETS ||
			  time_ns > d->time_ns + PATIENCE_NS || contradicts(d, h)))
		give_up(f, d);
	if (!d->in_use)
		begin(d, h);
	d->packet = packet;
	d->time_ns = time_ns;
	place(d, h);
	if (!d->size || d->blocks < (d->size + 7) / 8)
		return false;

	d->in_use = false;
	*h = d->first;
	h->payload = (struct extent){ d->data, d->cut ? 0 : d->size, d->size };
	return d->cut || headers_from_protocol(h->fragment.protocol, h->payload, h) == CARRIES_UDP;
}
