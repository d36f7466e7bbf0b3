/* A spreadsheet saves 65536 as 65,536 or 65.536 or 65 536,00 or 6.5536E+04, by cell and country. */
#include <string.h>
#include <strings.h>

#include "drivers/litepcie/map_rows.h"

#define DIGITS "0123456789"

static bool append(uint64_t *value, unsigned digit)
{
	return !__builtin_mul_overflow(*value, 10, value) &&
	       !__builtin_add_overflow(*value, digit, value);
}

static bool append_all(uint64_t *value, const char *digits, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		if (!append(value, (unsigned)(digits[i] - '0')))
			return false;
	}
	return true;
}

static bool is_point(char c)
{
	return c == '.' || c == ',';
}

static bool is_only(const char *text, const char *set)
{
	return *text && !text[strspn(text, set)];
}

static enum spelling read_hex(const char *digits, uint64_t *ret)
{
	if (!is_only(digits, DIGITS "abcdefABCDEF"))
		return NUMBER_NONE;
	errno = 0;
	*ret = strtoull(digits, NULL, 16);
	return errno ? NUMBER_NONE : NUMBER_EXACT;
}

/* `rest` follows the digits that are already in `value`. */
static enum spelling read_scientific(const char *rest, uint64_t *value)
{
	const char *fraction = rest + is_point(*rest);
	size_t places = strspn(fraction, DIGITS), exponent;

	rest = fraction + places;
	if (*rest != 'e' && *rest != 'E')
		return NUMBER_NONE;
	rest += rest[1] == '+' ? 2 : 1;
	if (!is_only(rest, DIGITS) || strlen(rest) > 3)
		return NUMBER_NONE;
	exponent = strtoul(rest, NULL, 10);
	if (places > exponent && strspn(fraction + exponent, "0") != places - exponent)
		return NUMBER_NONE;
	for (size_t i = 0; i < exponent; i++) {
		if (!append(value, i < places ? (unsigned)(fraction[i] - '0') : 0))
			return NUMBER_NONE;
	}
	return places < exponent ? NUMBER_ROUNDED : NUMBER_EXACT;
}

/* The length of the mark at `text`, if a group of three digits follows it. */
static size_t group_mark(const char *text)
{
	static const char *const marks[] = { ",", ".", " ", "'", "\u00a0", "\u202f", "\u2019" };

	for (size_t i = 0; i < ARRAY_SIZE(marks); i++) {
		size_t length = strlen(marks[i]);

		if (strncmp(text, marks[i], length) == 0 && strspn(text + length, DIGITS) == 3)
			return length;
	}
	return 0;
}

enum spelling map_read_number(const char *text, uint64_t *ret)
{
	size_t lead = strspn(text, DIGITS), length;
	const char *rest = text + lead;
	const bool may_group = lead <= 3 && *text != '0';
	const char mark = *rest;

	if (strncasecmp(text, "0x", 2) == 0)
		return read_hex(text + 2, ret);
	*ret = 0;
	if (!lead || !append_all(ret, text, lead))
		return NUMBER_NONE;
	if (strpbrk(rest, "eE"))
		return read_scientific(rest, ret);
	if (may_group && is_point(mark) && strcmp(rest + 1, "000") == 0)
		return NUMBER_AMBIGUOUS;
	for (; may_group && *rest == mark && (length = group_mark(rest)); rest += length + 3) {
		if (!append_all(ret, rest + length, 3))
			return NUMBER_NONE;
	}
	return !*rest || (is_point(*rest) && is_only(rest + 1, "0")) ? NUMBER_EXACT : NUMBER_NONE;
}
