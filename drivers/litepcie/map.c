#include "drivers/litepcie/map.h"

#include <ctype.h>
#include <fcntl.h>
#include <iconv.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "drivers/litepcie/map_rows.h"

#define WORD 4
#define ADDRESS_SPACE (UINT64_C(1) << 32)
#define NO_NUMBER UINT64_MAX

struct entry {
	enum row_kind kind;
	uint32_t line;
	char *name;
	const char *text; /* shares the name's allocation */
	uint64_t value, size;
};

struct map {
	struct entry *entries; /* in the end, by kind and name */
	size_t count, room;
	uint32_t base;
};

static const char *const kind_names[ROW_KINDS] = { "block", "register", "constant", "region" };

static int take_number(struct reading *reading, const struct row *row, const char *what,
		       const char *text, uint64_t *ret)
{
	static const char *const faults[] = {
		[NUMBER_ROUNDED] = "which a spreadsheet has rounded; use the file that LiteX wrote",
		[NUMBER_AMBIGUOUS] = "which could be either of two numbers; write only its digits",
		[NUMBER_NONE] = "which is not a whole number",
	};
	enum spelling spelling = map_read_number(text, ret);

	if (spelling == NUMBER_EXACT)
		return 0;
	if (!*text)
		return fail(reading->error, EINVAL, "%s %.80s has no %s; is the file cut short?",
			    kind_names[row->kind], row->name, what);
	return fail(reading->error, EINVAL, "the %s of %s %.80s is '%.40s', %s", what,
		    kind_names[row->kind], row->name, text, faults[spelling]);
}

static uint64_t constant_value(const char *text)
{
	uint64_t value;

	if (strcasecmp(text, "true") == 0 || strcasecmp(text, "false") == 0)
		return strcasecmp(text, "true") == 0;
	return map_read_number(text, &value) <= NUMBER_ROUNDED ? value : NO_NUMBER;
}

int map_add(struct reading *reading, const struct row *row)
{
	struct entry entry = { .kind = row->kind, .line = reading->line };
	const char *text = strcasecmp(row->value, "None") == 0 ? "" : row->value;
	size_t length = strlen(row->name);
	struct map *map = reading->map;
	int r = 0;

	if (!length)
		return fail(reading->error, EINVAL, "the %s has no name; is the file cut short?",
			    kind_names[row->kind]);
	if (length > MAP_MAX_NAME)
		return fail(reading->error, EINVAL, "the name '%.40s...' is over %d bytes",
			    row->name, MAP_MAX_NAME);
	if (map->count == MAP_MAX_ROWS)
		return fail(reading->error, EINVAL, "the map has over %d rows", MAP_MAX_ROWS);
	if (row->kind == ROW_CONSTANT)
		entry.value = constant_value(text);
	else
		r = take_number(reading, row, "address", row->value, &entry.value);
	if (r == 0 && (row->kind == ROW_REGISTER || row->kind == ROW_REGION))
		r = take_number(reading, row, "size", row->size, &entry.size);
	if (r < 0)
		return r;

	if (map->count == map->room) {
		struct entry *more = reallocarray(map->entries, 2 * map->room + 64, sizeof(*more));

		if (!more)
			return fail(reading->error, ENOMEM, "out of memory");
		map->entries = more;
		map->room = 2 * map->room + 64;
	}
	if (asprintf(&entry.name, "%s%c%s", row->name, '\0', text) < 0)
		return fail(reading->error, ENOMEM, "out of memory");
	for (char *c = entry.name; *c; c++)
		*c = (char)tolower((unsigned char)*c);
	entry.text = entry.name + length + 1;
	map->entries[map->count++] = entry;
	return 0;
}

static int order(uint64_t a, uint64_t b)
{
	return (a > b) - (a < b);
}

static int by_name(const void *left, const void *right)
{
	const struct entry *a = left, *b = right;

	return a->kind != b->kind ? order(a->kind, b->kind) : strcmp(a->name, b->name);
}

static int by_address(const void *left, const void *right)
{
	const struct entry *a = left, *b = right;

	if (a->kind != b->kind)
		return order(a->kind, b->kind);
	return a->value != b->value ? order(a->value, b->value) : by_name(a, b);
}

static const struct entry *find(const struct map *map, enum row_kind kind, const char *name)
{
	const struct entry key = { .kind = kind, .name = (char *)name };

	return bsearch(&key, map->entries, map->count, sizeof(key), by_name);
}

/* A row may be repeated, but not contradicted: that is two bitstreams' maps in one file. */
static int check_repeats(struct reading *reading)
{
	for (size_t i = 1; i < reading->map->count; i++) {
		const struct entry *b = &reading->map->entries[i], *a = b - 1;

		if (by_name(a, b) != 0 ||
		    (a->value == b->value && a->size == b->size &&
		     (a->value != NO_NUMBER || strcmp(a->text, b->text) == 0)))
			continue;
		reading->line = MAX(a->line, b->line);
		return fail(reading->error, EINVAL, "%s %.80s has another value on line %u",
			    kind_names[a->kind], a->name, MIN(a->line, b->line));
	}
	return 0;
}

static int check_bus(struct reading *reading)
{
	static const char *const widths[] = { "config_csr_data_width", "config_csr_alignment" };

	for (size_t i = 0; i < ARRAY_SIZE(widths); i++) {
		const struct entry *width = find(reading->map, ROW_CONSTANT, widths[i]);

		if (!width || width->value == 32)
			continue;
		reading->line = width->line;
		return fail(reading->error, EINVAL,
			    "%s is '%.40s', and LitePCIe needs 32; build with --csr-data-width 32",
			    width->name, width->text);
	}
	return 0;
}

static int check_place(struct reading *reading, const struct entry *e, const struct entry *region)
{
	uint64_t words = e->kind == ROW_REGISTER ? e->size : 1, end = region->value + region->size;

	reading->line = e->line;
	if (e->value % WORD)
		return fail(reading->error, EINVAL,
			    "%s %.80s is at 0x%" PRIx64 ", which is not a multiple of 4",
			    kind_names[e->kind], e->name, e->value);
	if (e->value < region->value || e->value >= end || words > (end - e->value) / WORD)
		return fail(reading->error, EINVAL,
			    "%s %.80s, at 0x%" PRIx64 ", is not inside the csr region of line %u, "
			    "which is 0x%" PRIx64 " to 0x%" PRIx64,
			    kind_names[e->kind], e->name, e->value, region->line, region->value,
			    end);
	if (!words)
		return fail(reading->error, EINVAL, "register %.80s has a size of 0", e->name);
	return 0;
}

static int check_places(struct reading *reading)
{
	struct map *map = reading->map;
	const struct entry *region = find(map, ROW_REGION, "csr");
	int r = 0;

	/* LiteX writes the regions last, so this finds a file that was cut between two rows. */
	if (!region)
		return fail(reading->error, EINVAL,
			    "the file is cut short: it ends without the memory region named csr");
	reading->line = region->line;
	if (region->value % WORD || region->value >= ADDRESS_SPACE ||
	    region->size > ADDRESS_SPACE - region->value)
		return fail(reading->error, EINVAL,
			    "the csr region must start at a multiple of 4 and end within 4 GiB");
	map->base = (uint32_t)region->value;
	for (size_t i = 0; i < map->count && r == 0; i++) {
		if (map->entries[i].kind <= ROW_REGISTER)
			r = check_place(reading, &map->entries[i], region);
	}
	return r;
}

static int check_overlaps(struct reading *reading)
{
	for (size_t i = 1; i < reading->map->count; i++) {
		const struct entry *b = &reading->map->entries[i], *a = b - 1;

		if (a->kind != ROW_REGISTER || b->kind != ROW_REGISTER || by_name(a, b) == 0 ||
		    a->value + a->size * WORD <= b->value)
			continue;
		reading->line = b->line;
		return fail(reading->error, EINVAL, "register %.80s overlaps %.80s, of line %u",
			    b->name, a->name, a->line);
	}
	return 0;
}

static int check(struct reading *reading)
{
	struct map *map = reading->map;
	int r;

	if (!map->count) {
		reading->line = 1;
		return fail(reading->error, EINVAL,
			    "this is not a register map: it should be the csr.csv or csr.json that "
			    "LiteX wrote with the bitstream");
	}
	qsort(map->entries, map->count, sizeof(*map->entries), by_name);
	r = check_repeats(reading);
	if (r == 0)
		r = check_bus(reading);
	if (r == 0)
		r = check_places(reading);
	if (r < 0)
		return r;
	qsort(map->entries, map->count, sizeof(*map->entries), by_address);
	r = check_overlaps(reading);
	qsort(map->entries, map->count, sizeof(*map->entries), by_name);
	return r;
}

static const char *wide_encoding(const char *bytes, size_t size)
{
	if (size >= 2 && (memcmp(bytes, "\xff\xfe", 2) == 0 || (bytes[0] && !bytes[1])))
		return "UTF-16LE";
	if (size >= 2 && (memcmp(bytes, "\xfe\xff", 2) == 0 || (!bytes[0] && bytes[1])))
		return "UTF-16BE";
	return NULL;
}

/* `to` has room for twice `size`. Returns the end of the text, or NULL. */
static char *to_utf8(char *to, const char *bytes, size_t size)
{
	const char *encoding = wide_encoding(bytes, size);
	size_t room = 2 * size;
	iconv_t converter;

	if (!encoding)
		return mempcpy(to, bytes, size);
	converter = iconv_open("UTF-8", encoding);
	if ((intptr_t)converter == -1)
		return NULL;
	/* Half a character at the end is left for the checks of a file that is cut short. */
	if (iconv(converter, (char **)&bytes, &size, &to, &room) == SIZE_MAX && errno != EINVAL)
		to = NULL;
	iconv_close(converter);
	return to;
}

static int read_text(struct reading *reading, const char *bytes, size_t size)
{
	autofree char *text = calloc(2 * size + 1, 1);
	char *start = text, *end;

	if (!text)
		return fail(reading->error, ENOMEM, "out of memory");
	end = to_utf8(text, bytes, size);
	if (!end || memchr(text, '\0', (size_t)(end - text)))
		return fail(reading->error, EINVAL,
			    "this is not text; give LiteX's csr.csv or csr.json, or save the "
			    "spreadsheet as CSV");
	while (strncmp(start, "\ufeff", 3) == 0)
		start += 3;
	if (start[strspn(start, " \t\r\n")] == '{')
		return map_read_json(reading, start);
	return map_read_csv(reading, start);
}

static int refuse_size(const char *path, struct error *error)
{
	return fail(error, EFBIG, "%s is over %d MiB, which no register map is", path,
		    (int)(MAP_MAX_BYTES / MiB));
}

int map_parse(const char *path, const void *bytes, size_t size, struct map **ret,
	      struct error *error)
{
	struct error cause;
	struct reading reading = { .error = &cause };

	if (size > MAP_MAX_BYTES)
		return refuse_size(path, error);
	reading.map = calloc(1, sizeof(*reading.map));
	if (!reading.map)
		return fail(error, ENOMEM, "out of memory");
	if (read_text(&reading, bytes, size) < 0 || check(&reading) < 0) {
		map_free(reading.map);
		return fail(error, cause.code, "%s:%u: %s", path, MAX(reading.line, 1),
			    cause.message);
	}
	*ret = reading.map;
	return 0;
}

int map_load(const char *path, struct map **ret, struct error *error)
{
	autoclose int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
	autofree char *bytes = NULL;
	struct stat status;
	size_t size = 0;
	ssize_t got;

	if (fd < 0 || fstat(fd, &status) < 0)
		return fail_errno(error, "cannot open the register map %s", path);
	if (!S_ISREG(status.st_mode))
		return fail(error, EINVAL, "%s is not a file; give LiteX's csr.csv or csr.json",
			    path);
	if ((uint64_t)status.st_size > MAP_MAX_BYTES)
		return refuse_size(path, error);
	bytes = malloc((size_t)status.st_size + 1);
	if (!bytes)
		return fail(error, ENOMEM, "out of memory");
	while ((got = read(fd, bytes + size, (size_t)status.st_size - size)) > 0)
		size += (size_t)got;
	if (got < 0)
		return fail_errno(error, "cannot read %s", path);
	return map_parse(path, bytes, size, ret, error);
}

void map_free(struct map *map)
{
	if (!map)
		return;
	for (size_t i = 0; i < map->count; i++)
		free(map->entries[i].name);
	free(map->entries);
	free(map);
}

uint32_t map_base(const struct map *map)
{
	return map->base;
}

PRINTF_LIKE(3, 0)
static const struct entry *find_formatted(const struct map *map, enum row_kind kind,
					  const char *format, va_list args)
{
	char name[MAP_MAX_NAME + 1];

	if (vsnprintf(name, sizeof(name), format, args) > MAP_MAX_NAME)
		return NULL;
	return find(map, kind, name);
}

int64_t map_register(const struct map *map, const char *format, ...)
{
	const struct entry *entry;
	va_list args;

	va_start(args, format);
	entry = find_formatted(map, ROW_REGISTER, format, args);
	va_end(args);
	return entry ? (int64_t)(entry->value - map->base) : -1;
}

int64_t map_block(const struct map *map, const char *format, ...)
{
	const struct entry *entry;
	va_list args;

	va_start(args, format);
	entry = find_formatted(map, ROW_BLOCK, format, args);
	va_end(args);
	return entry ? (int64_t)(entry->value - map->base) : -1;
}

const char *map_text(const struct map *map, const char *format, ...)
{
	const struct entry *entry;
	va_list args;

	va_start(args, format);
	entry = find_formatted(map, ROW_CONSTANT, format, args);
	va_end(args);
	return entry ? entry->text : NULL;
}

int64_t map_number(const struct map *map, const char *format, ...)
{
	const struct entry *entry;
	va_list args;

	va_start(args, format);
	entry = find_formatted(map, ROW_CONSTANT, format, args);
	va_end(args);
	return entry && entry->value <= UINT32_MAX ? (int64_t)entry->value : -1;
}

uint32_t map_line(const struct map *map, const char *constant)
{
	const struct entry *entry = find(map, ROW_CONSTANT, constant);

	return entry ? entry->line : 0;
}
