#include "daemon/rma/blob.h"

#include <assert.h>
#include <endian.h>
#include <string.h>

#define MAGIC "GDXR"
#define VERSION 1

enum kind {
	KIND_ADDRESS = 1,
	KIND_KEY,
};

/* Numbers are little-endian, and what has no name is zero. */
struct wire {
	char magic[4];
	uint16_t version, kind;
	char driver[16];
	union {
		struct {
			uint64_t queue, secret[2];
			uint32_t peer, port;
			uint8_t ip[16];
		} address;
		struct {
			uint64_t place, owner, importer, size;
			uint32_t rights;
		} key;
		uint8_t body[72];
	};
	uint8_t bytes[156]; /* the driver's */
	uint32_t checksum;
};

static_assert(sizeof(struct wire) == sizeof(struct gpudx_blob), "published layout");
static_assert(offsetof(struct wire, bytes) == 96, "published layout");

/* CRC-32, as zlib has it. */
static uint32_t checksum_of(const struct wire *w)
{
	uint32_t crc = UINT32_MAX;

	for (size_t i = 0; i < offsetof(struct wire, checksum); i++) {
		crc ^= ((const uint8_t *)w)[i];
		for (int bit = 0; bit < 8; bit++)
			crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
	}
	return htole32(~crc);
}

static void begin(struct wire *w, enum kind kind, const char *driver)
{
	memset(w, 0, sizeof(*w));
	memcpy(w->magic, MAGIC, sizeof(w->magic));
	w->version = htole16(VERSION);
	w->kind = htole16(kind);
	memcpy(w->driver, driver, strnlen(driver, sizeof(w->driver)));
}

static void finish(struct wire *w, struct gpudx_blob *blob)
{
	w->checksum = checksum_of(w);
	memcpy(blob, w, sizeof(*w));
}

void blob_write_address(struct gpudx_blob *blob, const char *driver,
			const struct rma_contact *contact)
{
	struct wire w;

	begin(&w, KIND_ADDRESS, driver);
	w.address.queue = htole64(contact->queue);
	w.address.secret[0] = htole64(contact->secret[0]);
	w.address.secret[1] = htole64(contact->secret[1]);
	w.address.peer = htole32(contact->peer);
	w.address.port = htole32(contact->host.port);
	memcpy(w.address.ip, contact->host.ip, sizeof(w.address.ip));
	memcpy(w.bytes, contact->bytes, sizeof(contact->bytes));
	finish(&w, blob);
}

void blob_write_key(struct gpudx_blob *blob, const char *driver, const struct rma_peer *pair,
		    const struct rma_key *key)
{
	struct wire w;

	begin(&w, KIND_KEY, driver);
	w.key.place = htole64(key->place);
	w.key.owner = htole64(pair->ours.secret[0]);
	w.key.importer = htole64(pair->theirs.secret[0]);
	w.key.size = htole64(key->size);
	w.key.rights = htole32(key->rights);
	memcpy(w.bytes, key->bytes, sizeof(key->bytes));
	finish(&w, blob);
}

static int unwrap(const void *bytes, size_t size, enum kind kind, const char *driver,
		  struct wire *w, struct error *error)
{
	const char *name = kind == KIND_KEY ? "key" : "address";

	if (size != sizeof(*w))
		return fail(error, EBADMSG, "the %s has %zu bytes, not %zu", name, size,
			    sizeof(*w));
	memcpy(w, bytes, sizeof(*w));
	if (memcmp(w->magic, MAGIC, sizeof(w->magic)) != 0)
		return fail(error, EBADMSG,
			    "this is not a gpudx %s: send the blob's bytes unchanged", name);
	if (w->checksum != checksum_of(w))
		return fail(error, EBADMSG,
			    "the %s is cut short or damaged: send all its %zu bytes", name,
			    sizeof(*w));
	if (le16toh(w->version) != VERSION)
		return fail(error, EPROTONOSUPPORT,
			    "the %s has version %u, and this daemon reads version %d", name,
			    le16toh(w->version), VERSION);
	if (le16toh(w->kind) != kind)
		return fail(error, EINVAL, "this blob is %s",
			    kind == KIND_KEY
				    ? "not a key: import what the peer's export gave"
				    : "not an address: connect to what the peer's offer gave");
	if (strncmp(w->driver, driver, sizeof(w->driver)) != 0)
		return fail(error, EPROTONOSUPPORT,
			    "the %s is from the driver '%.16s', and this queue has '%s'", name,
			    w->driver, driver);
	return 0;
}

int blob_read_address(const void *bytes, size_t size, const char *driver, struct rma_contact *ret,
		      struct error *error)
{
	struct wire w;

	if (unwrap(bytes, size, KIND_ADDRESS, driver, &w, error) < 0)
		return error_result(error);
	if (le32toh(w.address.peer) >= GPUDX_RMA_MAX_PEERS || le32toh(w.address.port) > UINT16_MAX)
		return fail(error, EBADMSG, "the address has an impossible peer or port");
	*ret = (struct rma_contact){
		.queue = le64toh(w.address.queue),
		.peer = le32toh(w.address.peer),
		.secret = { le64toh(w.address.secret[0]), le64toh(w.address.secret[1]) },
		.host.port = le32toh(w.address.port),
	};
	memcpy(ret->host.ip, w.address.ip, sizeof(ret->host.ip));
	memcpy(ret->bytes, w.bytes, sizeof(ret->bytes));
	return 0;
}

int blob_read_key(const void *bytes, size_t size, const char *driver, const struct rma_peer *pair,
		  struct rma_key *ret, struct error *error)
{
	struct rma_key key = { 0 };
	uint64_t owner, importer;
	struct wire w;

	if (unwrap(bytes, size, KIND_KEY, driver, &w, error) < 0)
		return error_result(error);
	owner = le64toh(w.key.owner);
	importer = le64toh(w.key.importer);
	if (owner != pair->theirs.secret[0] || importer != pair->ours.secret[0])
		return fail(error, EKEYREJECTED, "%s",
			    owner == pair->ours.secret[0]
				    ? "this is the key that this side exported: swap keys"
				    : "the key is for another peer, or from an earlier connection");

	key.place = le64toh(w.key.place);
	key.size = le64toh(w.key.size);
	key.rights = le32toh(w.key.rights);
	if ((key.size - 1) >> GPUDX_PLACE_OFFSET_BITS || key.rights - 1 >= GPUDX_RMA_ALL ||
	    GPUDX_PLACE_OFFSET(key.place))
		return fail(error, EBADMSG, "the key has an impossible place, size or rights");
	memcpy(key.bytes, w.bytes, sizeof(key.bytes));
	*ret = key;
	return 0;
}
