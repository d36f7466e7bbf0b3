#include "daemon/config/values.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <strings.h>

#include "common/text.h"
#include "ini/words.h"

#define DIGITS "0123456789"
#define LARGEST (UINT64_C(1) << 60) /* so that sums of a few cannot overflow */

/* A number such as "1.5", and what follows it without spaces. */
struct quantity {
	unsigned __int128 digits;
	uint64_t divisor;
	unsigned power; /* of the prefix: 1 for k, 2 for M */
	bool binary;    /* the prefix has an i */
	char unit[16];
	const char *base; /* the unit after its prefix */
};

static bool is_one_of(const char *text, const char *const *words)
{
	while (*words && !word_is(text, *words))
		words++;
	return *words != NULL;
}

#define IS_ONE_OF(text, ...) is_one_of(text, (const char *const[]){ __VA_ARGS__, NULL })

static bool is_unlimited(const char *text)
{
	return IS_ONE_OF(text, "unlimited", "infinity", "no_limit");
}

static bool read_quantity(const char *text, struct quantity *q)
{
	static const char prefixes[] = "kmgt";
	size_t whole = strspn(text, DIGITS), length = 0;
	size_t fraction = text[whole] == '.' ? strspn(text + whole + 1, DIGITS) : 0;
	const char *end = text + whole + (fraction ? fraction + 1 : 0), *prefix;

	*q = (struct quantity){ .divisor = 1 };
	if (whole + fraction == 0 || whole + fraction > 24 || fraction > 9)
		return false;
	for (; text < end; text++)
		if (*text != '.')
			q->digits = q->digits * 10 + (unsigned)(*text - '0');
	while (fraction--)
		q->divisor *= 10;

	for (; *text; text++) {
		if (length == sizeof(q->unit) - 1)
			return false;
		if (*text != ' ')
			q->unit[length++] = *text;
	}
	prefix = length ? strchr(prefixes, tolower((unsigned char)q->unit[0])) : NULL;
	q->power = prefix ? (unsigned)(prefix - prefixes) + 1 : 0;
	q->binary = prefix && tolower((unsigned char)q->unit[1]) == 'i';
	q->base = q->unit + (prefix != NULL) + q->binary;
	return true;
}

static int scale(const char *text, struct quantity *q, uint64_t *ret, struct error *error)
{
	for (unsigned i = 0; i < q->power; i++)
		q->digits *= q->binary ? 1024 : 1000;
	if (q->digits / q->divisor > LARGEST)
		return fail(error, EINVAL, "'%.40s' is too large; write 'unlimited' for no limit",
			    text);
	*ret = (uint64_t)(q->digits / q->divisor);
	return 0;
}

static int not_a(const char *what, const char *text, struct error *error)
{
	if (IS_ONE_OF(text, "none", "off", "no"))
		return fail(error, EINVAL,
			    "'%s' is ambiguous: write 0 to allow nothing, or 'unlimited'", text);
	if (isdigit((unsigned char)*text) && strchr(text, ','))
		return fail(error, EINVAL,
			    "the comma in '%.40s' is ambiguous: write 1.5 for a fraction, and 1500 "
			    "with no separator",
			    text);
	return fail(error, EINVAL, "'%.40s' is not %s, or 'unlimited'", text, what);
}

int value_count(const char *text, uint64_t *ret, struct error *error)
{
	if (is_unlimited(text))
		*ret = UNLIMITED;
	else if (!text_to_number(text, UINT32_MAX, ret))
		return not_a("a whole number up to 4294967295", text, error);
	return 0;
}

int value_size(const char *text, uint64_t *ret, struct error *error)
{
	struct quantity q;

	if (is_unlimited(text)) {
		*ret = UNLIMITED;
		return 0;
	}
	if (!read_quantity(text, &q) || !IS_ONE_OF(q.base, "", "b", "byte", "bytes"))
		return not_a("a size such as 512M or 4 GiB", text, error);
	if (!*q.unit && q.digits && (q.digits < MiB || q.divisor > 1))
		return fail(error, EINVAL, "'%s' needs a unit, as in %sM or %sG", text, text, text);
	/* Memory comes in powers of two, however its unit is spelled. */
	q.binary = true;
	return scale(text, &q, ret, error);
}

/* Whether the writer told capitals from small letters, so that b means bits and B bytes. */
static bool case_is_meant(const char *unit)
{
	bool upper = false, lower = false;

	for (const char *c = unit; *c; c++) {
		upper |= isupper((unsigned char)*c) != 0;
		lower |= islower((unsigned char)*c) != 0;
	}
	return (upper && lower) || strcmp(unit, "kb/s") == 0;
}

int value_rate(const char *text, uint64_t *ret_bytes, struct error *error)
{
	struct quantity q;
	const char *per;
	bool bits;
	int r;

	if (is_unlimited(text)) {
		*ret_bytes = UNLIMITED;
		return 0;
	}
	if (IS_ONE_OF(text, "0", "none", "off", "no"))
		return fail(
			error, EINVAL,
			"'%s' is ambiguous: write 'unlimited', or 'destinations = none' to forbid "
			"sending",
			text);
	if (!read_quantity(text, &q))
		return not_a("a rate such as 10 Gbit/s or 100 MB/s", text, error);

	bits = strncasecmp(q.base, "bit", 3) == 0;
	if (bits || strncasecmp(q.base, "byte", 4) == 0) {
		per = q.base + (bits ? 3 : 4);
		per += tolower((unsigned char)*per) == 's';
	} else {
		bits = *q.base == 'b';
		per = q.base + (bits || *q.base == 'B');
	}
	if (!IS_ONE_OF(per, "", "/s", "ps", "/sec"))
		return not_a("a rate such as 10 Gbit/s or 100 MB/s", text, error);
	if (per == q.base || (per == q.base + 1 && !case_is_meant(q.unit)))
		return fail(error, EINVAL,
			    "'%.40s' could be bits or bytes: write the unit as in 10 Gbit/s or 100 "
			    "MB/s",
			    text);

	q.divisor *= bits ? 8 : 1;
	r = scale(text, &q, ret_bytes, error);
	if (r == 0 && *ret_bytes == 0)
		return fail(
			error, EINVAL,
			"'%.40s' is under a byte a second; 'destinations = none' forbids sending",
			text);
	return r;
}

/* A leading zero is refused, since it is what a separator leaves behind, as in "5,000". */
static bool read_plain(const char *text, size_t length, uint64_t max, uint64_t *ret)
{
	char copy[24];

	if (length >= sizeof(copy) || (length > 1 && *text == '0'))
		return false;
	snprintf(copy, sizeof(copy), "%.*s", (int)length, text);
	return text_to_number(copy, max, ret);
}

bool value_range(const char *text, uint64_t max, uint64_t *ret_first, uint64_t *ret_last)
{
	const char *dash = strchrnul(text, '-'), *last = *dash ? dash + 1 : text;

	return read_plain(text, (size_t)(dash - text), max, ret_first) &&
	       read_plain(last, strlen(last), max, ret_last) && *ret_first <= *ret_last;
}

int value_ports(const char *text, struct port_range *ret, struct error *error)
{
	uint64_t first, last;

	if (!value_range(text, UINT16_MAX, &first, &last) || last == 0)
		return fail(error, EINVAL,
			    "'%.40s' is not a port from 1 to 65535, or a rising range such as "
			    "5000-5999",
			    text);
	*ret = (struct port_range){ (uint16_t)MAX(first, 1), (uint16_t)last };
	return 0;
}

/* "ADDRESS/LENGTH:PORTS", cut up in a copy. Absent parts are NULL. */
struct address_parts {
	char copy[VALUE_ROOM];
	char *length, *ports;
	bool bracketed, dotted;
	struct gpudx_address address;
};

static bool split_address(const char *text, struct address_parts *p)
{
	char *ip = p->copy;

	*p = (struct address_parts){ .bracketed = *text == '[' };
	if (snprintf(p->copy, sizeof(p->copy), "%s", text) >= (int)sizeof(p->copy) ||
	    strchr(text, '%'))
		return false;
	if (p->bracketed) {
		char *rest = text_cut(++ip, ']');

		if (!rest)
			return false;
		p->ports = text_cut(rest, ':');
		p->length = text_cut(*rest ? rest : ip, '/');
		if (*rest)
			return false;
	} else if ((p->length = text_cut(ip, '/'))) {
		p->ports = text_cut(p->length, ':');
	} else if (strchr(ip, ':') == strrchr(ip, ':')) {
		p->ports = text_cut(ip, ':');
	}
	p->dotted = !strchr(ip, ':');
	return address_parse(ip, &p->address);
}

/* Whether a bare IPv6 address, such as ::1:53, also reads as an address and a port. */
static bool may_end_in_port(struct address_parts *p)
{
	char *colon = strrchr(p->copy, ':');
	struct gpudx_address shorter;

	if (p->bracketed || p->length || !colon || colon[1 + strspn(colon + 1, DIGITS)])
		return false;
	*colon = '\0';
	return address_parse(p->copy, &shorter);
}

int value_destination(const char *text, struct destination *ret, struct error *error)
{
	struct port_range ports = { 0, UINT16_MAX };
	struct address_parts p;
	struct destination d;
	uint8_t mask[16] = { 0 };
	uint64_t length = 128;
	char fixed[VALUE_ROOM];

	if (!split_address(text, &p))
		return fail(error, EINVAL,
			    "'%.60s' is not a destination such as 10.0.0.0/8, 192.0.2.1:53 or "
			    "[fd00::]/8:5000-5999; host names and %%zones are not read",
			    text);
	if (may_end_in_port(&p))
		return fail(error, EINVAL, "'%s' is ambiguous: write [%s] or [%s]:%s", text, text,
			    p.copy, strrchr(text, ':') + 1);
	if (p.length && !text_to_number(p.length, p.dotted ? 32 : 128, &length))
		return fail(error, EINVAL, "in '%s', the length after '/' is from 0 to %d", text,
			    p.dotted ? 32 : 128);
	if (p.length && p.dotted)
		length += 96;
	if (p.ports && value_ports(p.ports, &ports, error) < 0)
		return error_result(error);
	if (length == 128 && address_is_any(&p.address))
		return fail(
			error, EINVAL,
			"'%s' is nobody's address: write 0.0.0.0/0 or [::]/0 for a whole family",
			text);

	for (unsigned bit = 0; bit < length; bit++)
		mask[bit / 8] |= 0x80 >> bit % 8;
	d = (struct destination){ .first_port = ports.first,
				  .last_port = ports.last,
				  .v4 = length >= 96 && address_is_v4(&p.address) };
	memcpy(d.mask, mask, sizeof(mask));
	memcpy(d.ip, p.address.ip, sizeof(d.ip));
	d.ip[0] &= d.mask[0];
	d.ip[1] &= d.mask[1];
	if (memcmp(d.ip, p.address.ip, sizeof(d.ip)) != 0)
		return fail(
			error, EINVAL,
			"'%s' is ambiguous: write %s for the network, or no '/' for the one host",
			text, destination_format(&d, fixed));
	*ret = d;
	return 0;
}

int value_endpoint(const char *text, struct gpudx_address *ret, struct error *error)
{
	struct address_parts p;
	uint64_t port;

	if (!split_address(text, &p) || p.length || !p.ports ||
	    !text_to_number(p.ports, UINT16_MAX, &port))
		return fail(
			error, EINVAL,
			"'%.60s' is not an address and port such as 127.0.0.1:9574 or [::1]:9574",
			text);
	*ret = p.address;
	ret->port = (uint32_t)port;
	return 0;
}

void text_append_item(char *list, size_t room, const char *item)
{
	size_t used = strlen(list);
	bool fits = used + strlen(", ") + strlen(item) + sizeof(", ...") <= room;

	if (!strstr(list, "..."))
		snprintf(list + used, room - used, "%s%s", used ? ", " : "", fits ? item : "...");
}

void text_append_range(char *list, size_t room, unsigned first, unsigned last)
{
	char item[24];

	if (first == last)
		snprintf(item, sizeof(item), "%u", first);
	else
		snprintf(item, sizeof(item), "%u-%u", first, last);
	text_append_item(list, room, item);
}

const char *size_format(uint64_t bytes, char text[VALUE_ROOM])
{
	static const char *const units[] = { "bytes", "KiB", "MiB", "GiB", "TiB" };
	size_t unit = 0;

	/* Exact, or a refusal could show an amount that seems to fit. */
	for (; bytes && bytes % 1024 == 0 && unit + 1 < ARRAY_SIZE(units); unit++)
		bytes /= 1024;
	snprintf(text, VALUE_ROOM, "%" PRIu64 " %s", bytes, units[unit]);
	return text;
}

const char *destination_format(const struct destination *d, char text[VALUE_ROOM])
{
	int length = __builtin_popcountll(d->mask[0]) + __builtin_popcountll(d->mask[1]);
	char ip[INET6_ADDRSTRLEN], prefix[16] = "", ports[24] = "";

	inet_ntop(d->v4 ? AF_INET : AF_INET6, (const uint8_t *)d->ip + (d->v4 ? 12 : 0), ip,
		  sizeof(ip));
	if (length < 128)
		snprintf(prefix, sizeof(prefix), "/%d", d->v4 ? length - 96 : length);
	if (d->first_port)
		text_append_range(ports, sizeof(ports), d->first_port, d->last_port);
	snprintf(text, VALUE_ROOM, "%s%s%s%s%s%s", d->v4 ? "" : "[", ip, d->v4 ? "" : "]", prefix,
		 *ports ? ":" : "", ports);
	return text;
}
