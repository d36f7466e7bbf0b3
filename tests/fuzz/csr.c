/*
 * Any bytes as a register map: it is refused with its line and a sentence, or every register that
 * it gives is an aligned word that a 32-bit address reaches. Saving it on Windows changes nothing.
 */
#include "drivers/litepcie/map.h"

#include <ctype.h>

#include "fuzz.h"

static struct map *parse(const void *bytes, size_t size, uint32_t lines)
{
	struct map *map = NULL;
	struct error error;
	unsigned long line;
	char *cause;
	int r = map_parse("f", bytes, size, &map, &error);

	REQUIRE(r == (map ? 0 : -EINVAL));
	if (map)
		return map;
	line = strtoul(error.message + 2, &cause, 10);
	REQUIRE(strncmp(error.message, "f:", 2) == 0 && line >= 1 && line <= lines);
	REQUIRE(strncmp(cause, ": ", 2) == 0);
	require_sentence(cause + 2);
	return NULL;
}

static void check_offset(const struct map *map, int64_t offset)
{
	REQUIRE(offset == -1 || (offset % 4 == 0 && map_base(map) + offset <= UINT32_MAX));
}

static void check_name(const struct map *map, const struct map *same, const char *name)
{
	const char *text = map_text(map, "%s", name), *other = map_text(same, "%s", name);

	check_offset(map, map_register(map, "%s", name));
	check_offset(map, map_block(map, "%s", name));
	REQUIRE(map_register(map, "%s", name) == map_register(same, "%s", name));
	REQUIRE(map_block(map, "%s", name) == map_block(same, "%s", name));
	REQUIRE(map_number(map, "%s", name) == map_number(same, "%s", name));
	REQUIRE(text ? other && strcmp(text, other) == 0 : !other);
	REQUIRE(!text == !map_line(map, name) && (text || map_number(map, "%s", name) == -1));
}

/* Each word of the input may be a name. */
static void check_names(const struct map *map, const struct map *same, const uint8_t *data,
			size_t size)
{
	autofree char *word = allocate(size + 1);
	size_t length = 0;

	for (size_t i = 0; i <= size; i++) {
		if (i < size && (isalnum(data[i]) || data[i] == '_')) {
			word[length++] = (char)tolower(data[i]);
		} else if (length) {
			word[length] = '\0';
			check_name(map, same, word);
			length = 0;
		}
	}
}

/* ASCII as UTF-16, with a byte order mark and CRLF. */
static struct map *parse_as_on_windows(const uint8_t *data, size_t size, uint32_t lines)
{
	autofree uint16_t *text = allocate(2 + 4 * size);
	uint16_t *end = text;

	*end++ = 0xfeff;
	for (size_t i = 0; i < size; i++) {
		if (data[i] == '\n' && (i == 0 || data[i - 1] != '\r'))
			*end++ = '\r';
		*end++ = data[i];
	}
	return parse(text, 2 * (size_t)(end - text), lines);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct map *map, *same;
	bool is_ascii = true;
	uint32_t lines = 1;

	for (size_t i = 0; i < size; i++) {
		lines += data[i] == '\n' || data[i] == '\r';
		is_ascii &= data[i] && data[i] < 0x80;
	}
	map = parse(data, size, lines);
	same = is_ascii ? parse_as_on_windows(data, size, lines) : parse(data, size, lines);
	REQUIRE(!map == !same);
	if (map)
		check_names(map, same, data, size);
	map_free(map);
	map_free(same);
	return 0;
}
