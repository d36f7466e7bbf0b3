/* A descriptor is a packet of its own, whose items give a NumPy header, or a format and a shape. */
#include "dataplane/frames/formats/spead_heap.h"

enum {
	ITEM_SHAPE = 0x12,
	ITEM_FORMAT = 0x13,
	ITEM_ID = 0x14,
	ITEM_NUMPY = 0x15
};

static void add_axis(struct description *d, uint64_t length)
{
	if (d->axes == ARRAY_SIZE(d->shape) || length > MAX_CELL_BYTES * 8)
		d->shapeless = true;
	else
		d->shape[d->axes++] = (int64_t)length;
}

/* `type` is one of NumPy's letters. */
static void set_element(struct description *d, char type, uint32_t bits, bool big_endian)
{
	bool integer = type == 'i' || type == 'u';
	bool in_numpy = bits >= 8 && bits <= 128 && !(bits & (bits - 1));

	d->element_bits = bits;
	if (integer && bits <= SAMPLE_MAX_BITS)
		d->coding = (struct coding){ .bits = (uint8_t)bits,
					     .big_endian = big_endian,
					     .is_unsigned = type == 'u' };
	if (in_numpy && (((integer || (type == 'f' && bits > 8)) && bits <= 64) ||
			 (type == 'c' && bits >= 64) || (type == 'b' && bits == 8)))
		snprintf(d->dtype, sizeof(d->dtype), "%c%c%u", bits == 8 ? '|' : "<>"[big_endian],
			 type, bits / 8);
}

/* What follows `key` and its colon in a Python dictionary, or "". */
static const char *after_key(const char *text, const char *key)
{
	const char *at = strstr(text, key);

	if (!at)
		return "";
	at += strlen(key);
	return at + strspn(at, "'\": ");
}

static void read_numpy(struct description *d, const uint8_t *bytes, size_t size)
{
	char text[512] = "";
	const char *type, *shape, *digits;
	uint64_t number;

	memcpy(text, bytes, MIN(size, sizeof(text) - 1));
	type = after_key(text, "descr");
	digits = type + strnlen(type, 2);
	if (*type && strchr("<>|=", *type) && keys_number(&digits, 16, &number))
		set_element(d, type[1], (uint32_t)number * 8, *type == '>');
	shape = after_key(text, "shape");
	while (shape += strspn(shape, "(, L"), keys_number(&shape, UINT64_MAX, &number))
		add_axis(d, number);
	d->shapeless |= *shape != ')';
	if (*after_key(text, "fortran_order") != 'T')
		return;
	for (uint32_t i = 0; i < d->axes / 2; i++) {
		int64_t length = d->shape[i];

		d->shape[i] = d->shape[d->axes - 1 - i];
		d->shape[d->axes - 1 - i] = length;
	}
}

static uint64_t load_be(const uint8_t *p, uint32_t bytes)
{
	uint64_t value = 0;

	while (bytes--)
		value = value << 8 | *p++;
	return value;
}

bool spead_describe(struct wire descriptor, uint32_t address_bits, uint32_t item,
		    struct description *ret)
{
	const struct spead_parser reader = { .address_bits = address_bits, .time_item = ITEM_ID };
	uint32_t address_bytes = address_bits / 8, id_bytes = 8 - address_bytes;
	struct pointers pointers = { .address_bits = address_bits };
	const uint8_t *payload;
	struct spead_packet p;
	struct item_span e;

	if (spead_read(&reader, descriptor, &p) != VERDICT_DATA || p.time != item)
		return false;
	payload = descriptor.data + p.start;
	pointers.heap_bytes = p.size;
	pointers_add(&pointers, descriptor.data, &p);
	pointers_sort(&pointers);

	*ret = (struct description){ 0 };
	if (pointers_find(&pointers, ITEM_NUMPY, &e) && e.size) {
		read_numpy(ret, payload + e.offset, e.size);
		return true;
	}
	/* A letter and a width. Several make a record, which stays bytes, as does 'c' for text. */
	if (pointers_find(&pointers, ITEM_FORMAT, &e) && e.size == 1 + id_bytes &&
	    payload[e.offset] != 'c')
		set_element(ret, (char)payload[e.offset],
			    (uint32_t)load_be(payload + e.offset + 1, id_bytes), true);
	if (!pointers_find(&pointers, ITEM_SHAPE, &e))
		return true;
	/* Each axis is a flag that it varies, and a length. */
	for (uint64_t at = e.offset; at + address_bytes < e.offset + e.size;
	     at += 1 + address_bytes) {
		ret->shapeless |= payload[at] != 0;
		add_axis(ret, load_be(payload + at + 1, address_bytes));
	}
	return true;
}
