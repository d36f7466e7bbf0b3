/* Any bytes as a frame from a NIC, whole and split after its headers. */
#include "drivers/net/envelope.h"
#include "fuzz.h"

static bool same(const struct datagram *a, const struct datagram *b)
{
	return memcmp(&a->from, &b->from, sizeof(a->from)) == 0 &&
	       memcmp(&a->to, &b->to, sizeof(a->to)) == 0 && a->offset == b->offset &&
	       a->size == b->size && a->vlan == b->vlan && a->checksum == b->checksum;
}

/* From a copy of exactly `kept` bytes, so that a read past them is seen. */
static enum drop_cause parse(const uint8_t *data, uint32_t kept, uint32_t size, struct datagram *d)
{
	autofree uint8_t *copy = memcpy(allocate(kept), data, kept);
	enum drop_cause cause = datagram_parse(copy, kept, size, d);
	struct datagram slow;

	REQUIRE(datagram_parse_any(copy, kept, size, &slow) == cause && same(d, &slow));
	REQUIRE(cause == DROP_NONE || drop_name(RX, cause));
	return cause;
}

static void send_again(const struct datagram *d, const uint8_t *payload)
{
	struct envelope_spec spec = { .from = d->from, .to = d->to, .vlan = d->vlan, .ttl = 1 };
	uint8_t headers[DATAGRAM_MAX_HEADERS];
	struct datagram again, expected = *d;
	struct envelope e;

	envelope_init(&e, &spec);
	envelope_write(&e, headers, (uint16_t)d->to.port, d->size);
	envelope_seal(&e, headers, checksum_bytes(payload, d->size));
	REQUIRE(parse(headers, e.size, e.size + d->size, &again) == DROP_NONE);
	REQUIRE(datagram_is_intact(&again, payload, false));
	REQUIRE(!d->checksum ||
		datagram_is_intact(d, payload, false) == (d->checksum == again.checksum));
	expected.offset = e.size;
	expected.checksum = again.checksum;
	REQUIRE(same(&again, &expected));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	uint32_t whole = (uint32_t)size;
	struct datagram d, split;
	enum drop_cause cause = parse(data, whole, whole, &d);

	if (cause != DROP_NONE) {
		REQUIRE(parse(data, MIN(whole, DATAGRAM_MAX_HEADERS), whole, &split) != DROP_NONE);
		return 0;
	}
	REQUIRE(d.offset <= DATAGRAM_MAX_HEADERS && (uint64_t)d.offset + d.size <= size);
	REQUIRE(parse(data, d.offset, whole, &split) == DROP_NONE && same(&d, &split));
	REQUIRE(parse(data, d.offset - 1 - data[0] % d.offset, whole, &split) != DROP_NONE);
	send_again(&d, data + d.offset);
	return 0;
}
