/*
 * Any bytes as an address and as a key: each is refused with a sentence, or is within its limits
 * and means the same when written out again. Most inputs are edits to a good blob.
 */
#include "daemon/rma/blob.h"

#include "fuzz.h"

#define DRIVER "local"
#define CHECKSUM_AT 252

static const struct rma_peer owner = { .ours.secret = { 1, 2 }, .theirs.secret = { 3, 4 } };
static const struct rma_peer importer = { .ours.secret = { 3, 4 }, .theirs.secret = { 1, 2 } };

static void seal(uint8_t *bytes)
{
	static uint32_t table[256];
	uint32_t crc = UINT32_MAX;

	for (uint32_t i = table[255] ? 256 : 0; i < 256; i++) {
		table[i] = i;
		for (int bit = 0; bit < 8; bit++)
			table[i] = table[i] % 2 ? table[i] / 2 ^ 0xedb88320 : table[i] / 2;
	}
	for (size_t i = 0; i < CHECKSUM_AT; i++)
		crc = table[(crc ^ bytes[i]) & 0xff] ^ crc >> 8;
	for (int i = 0; i < 4; i++)
		bytes[CHECKSUM_AT + i] = (uint8_t)(~crc >> 8 * i);
}

static bool refused(int r, const struct error *error)
{
	if (r == 0)
		return false;
	REQUIRE(r == -error->code);
	REQUIRE(r == -EBADMSG || r == -EINVAL || r == -EPROTONOSUPPORT || r == -EKEYREJECTED);
	require_sentence(error->message);
	return true;
}

static bool is_address(const void *bytes, size_t size)
{
	struct gpudx_blob again;
	struct rma_contact c;
	struct error error;

	if (refused(blob_read_address(bytes, size, DRIVER, &c, &error), &error))
		return false;
	REQUIRE(c.peer < GPUDX_RMA_MAX_PEERS && c.host.port <= UINT16_MAX && !c.host.scope);
	blob_write_address(&again, DRIVER, &c);
	REQUIRE(memcmp(again.bytes + 24, (const char *)bytes + 24, 48) == 0);
	REQUIRE(memcmp(again.bytes + 96, (const char *)bytes + 96, sizeof(c.bytes)) == 0);
	return true;
}

static bool is_key(const void *bytes, size_t size)
{
	struct gpudx_blob again;
	struct error error;
	struct rma_key k;

	if (refused(blob_read_key(bytes, size, DRIVER, &importer, &k, &error), &error))
		return false;
	REQUIRE(k.size >= 1 && k.size <= 1024 * GiB && k.rights >= 1 && k.rights <= GPUDX_RMA_ALL);
	blob_write_key(&again, DRIVER, &owner, &k);
	REQUIRE(memcmp(again.bytes + 24, (const char *)bytes + 24, 36) == 0);
	REQUIRE(memcmp(again.bytes + 96, (const char *)bytes + 96, sizeof(k.bytes)) == 0);
	REQUIRE(blob_read_key(bytes, size, DRIVER, &owner, &k, &error) == -EKEYREJECTED);
	return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input in = { data, size };
	uint32_t how = below(&in, 8);
	struct gpudx_blob good, blob;
	int kinds;

	REQUIRE(is_address(data, size) + is_key(data, size) <= 1);
	if (how & 1)
		blob_write_key(&good, DRIVER, &owner, &(struct rma_key){ .size = 1, .rights = 1 });
	else
		blob_write_address(&good, DRIVER, &owner.ours);
	blob = good;
	/* A CRC of 32 bits finds any one wrong byte. */
	for (unsigned edits = how > 1 ? 16 : 1; in.left && edits; edits--) {
		uint32_t at = below(&in, sizeof(blob));

		blob.bytes[at] = (uint8_t)take(&in, 1);
	}
	if (how > 1)
		seal(blob.bytes);
	kinds = is_address(&blob, sizeof(blob)) + is_key(&blob, sizeof(blob));
	REQUIRE(memcmp(&blob, &good, sizeof(blob)) == 0 ? kinds == 1 : kinds <= (how > 1));
	return 0;
}
