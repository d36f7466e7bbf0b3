#include "common/text.h"

#include <string.h>
#include <strings.h>

/* Returns the length of the character at `s`, or 0 if it is not well-formed UTF-8. */
static size_t decode(const uint8_t *s, size_t size, uint32_t *ret)
{
	static const uint32_t least[] = { 0, 0, 0x80, 0x800, 0x10000 };
	size_t length = s[0] < 0x80 ? 1 : (size_t)__builtin_clz(~((uint32_t)s[0] << 24));
	uint32_t c = length == 1 ? s[0] : s[0] & (0xffU >> length);

	if ((s[0] & 0xc0) == 0x80 || length > 4 || length > size)
		return 0;
	for (size_t i = 1; i < length; i++) {
		if ((s[i] & 0xc0) != 0x80)
			return 0;
		c = c << 6 | (s[i] & 0x3f);
	}
	if (c < least[length] || c > 0x10ffff || (c >= 0xd800 && c <= 0xdfff))
		return 0;
	*ret = c;
	return length;
}

static bool is_printable(uint32_t c)
{
	bool control = c < 0x20 || (c >= 0x7f && c <= 0x9f);
	bool reorders = (c >= 0x2028 && c <= 0x202e) || (c >= 0x2066 && c <= 0x2069);

	return !control && !reorders;
}

void text_printable(char *to, size_t room, const void *from, size_t size)
{
	const uint8_t *s = from, *end = s + size;

	while (s < end) {
		uint32_t c = 0;
		size_t length = decode(s, (size_t)(end - s), &c);
		bool keep = length && is_printable(c);
		size_t written = keep ? length : 1;

		if (written >= room)
			break;
		memcpy(to, keep ? (const void *)s : "?", written);
		to += written;
		room -= written;
		s += MAX(length, 1);
	}
	*to = '\0';
}

char *text_cut(char *text, char mark)
{
	char *at = strchr(text, mark);

	if (at)
		*at++ = '\0';
	return at;
}

bool text_to_number(const char *text, uint64_t max, uint64_t *ret)
{
	unsigned long long value;
	char *end;

	if (*text < '0' || *text > '9')
		return false;
	errno = 0;
	value = strtoull(text, &end, 10);
	if (errno || *end || value > max)
		return false;
	*ret = value;
	return true;
}

bool text_to_bool(const char *text, bool *ret)
{
	static const char *const words[] = { "off", "on", "no", "yes", "false", "true", "0", "1" };

	for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
		if (strcasecmp(text, words[i]) == 0) {
			*ret = i % 2;
			return true;
		}
	}
	return false;
}
