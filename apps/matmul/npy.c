#include "npy.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "apps/common/npy_header.h"
#include "fail.h"
#include "protocol.h"

#define MAGIC "\x93NUMPY"
#define TILE 64U

/* The header is a Python dictionary of three keys. */
struct text {
	const char *at, *end;
};

static bool take(struct text *t, const char *word)
{
	size_t length = strlen(word);

	while (t->at < t->end && (*t->at == ' ' || *t->at == '\t' || *t->at == '\n'))
		t->at++;
	if ((size_t)(t->end - t->at) < length || memcmp(t->at, word, length) != 0)
		return false;
	t->at += length;
	return true;
}

/* Cuts a longer string short, and hides all but printable ASCII. */
static bool take_string(struct text *t, char *to, size_t room)
{
	size_t length = 0;
	char quote;

	if (!take(t, "'") && !take(t, "\""))
		return false;
	for (quote = t->at[-1]; t->at < t->end && *t->at != quote; t->at++)
		if (length + 1 < room)
			to[length++] = (char)(*t->at >= ' ' && *t->at <= '~' ? *t->at : '?');
	to[length] = '\0';
	return take(t, quote == '"' ? "\"" : "'");
}

static bool take_number(struct text *t, uint64_t *ret)
{
	const char *start;

	take(t, "");
	for (start = t->at, *ret = 0; t->at < t->end && *t->at >= '0' && *t->at <= '9'; t->at++)
		if (__builtin_mul_overflow(*ret, 10, ret) ||
		    __builtin_add_overflow(*ret, *t->at - '0', ret))
			return false;
	if (t->at == start)
		return false;
	take(t, "L"); /* from Python 2 */
	return true;
}

static int damaged(void)
{
	return matmul_fail(-EINVAL, "the .npy header is damaged");
}

static int parse_descr(struct text *t, struct npy *npy)
{
	static const char *const known[] = { "f2", "f4", "f8", "i1", "i2", "i4",
					     "i8", "u1", "u2", "u4", "u8", "b1" };
	char descr[24] = "";

	if (take(t, "["))
		return matmul_fail(-EINVAL, "it holds records, not numbers");
	if (!take_string(t, descr, sizeof(descr)))
		return damaged();
	for (size_t i = 0; i < sizeof(known) / sizeof(*known); i++) {
		if (descr[0] && strchr("<>|=", descr[0]) && strcmp(descr + 1, known[i]) == 0) {
			npy->big_endian = descr[0] == '>';
			npy->kind = descr[1];
			npy->width = (unsigned)(descr[2] - '0');
			return 0;
		}
	}
	return matmul_fail(-EINVAL,
			   "its dtype is '%s': save float16, float32, float64, integers or bool",
			   descr);
}

static int parse_order(struct text *t, struct npy *npy)
{
	npy->fortran = take(t, "True");
	return npy->fortran || take(t, "False") ? 0 : damaged();
}

static int parse_shape(struct text *t, struct npy *npy)
{
	uint64_t sides[2] = { 0, 0 }, side;
	size_t count = 0;

	if (!take(t, "("))
		return damaged();
	for (bool more = true; !take(t, ")"); more = take(t, ","), count++) {
		if (!more || !take_number(t, &side))
			return damaged();
		if (count < 2)
			sides[count] = side;
	}
	if (count != 2)
		return matmul_fail(-EINVAL, "it is %zu-dimensional, and a matrix has 2 dimensions",
				   count);
	if (sides[0] - 1 >= MATMUL_MAX_SIDE || sides[1] - 1 >= MATMUL_MAX_SIDE)
		return matmul_fail(-EINVAL,
				   "it is %" PRIu64 " x %" PRIu64 ": sides go from 1 to %u",
				   sides[0], sides[1], MATMUL_MAX_SIDE);
	npy->rows = (uint32_t)sides[0];
	npy->columns = (uint32_t)sides[1];
	return 0;
}

static int parse_header(struct text *t, struct npy *npy)
{
	static const struct {
		const char *name;
		int (*parse)(struct text *t, struct npy *npy);
	} keys[] = { { "descr", parse_descr },
		     { "fortran_order", parse_order },
		     { "shape", parse_shape } };
	unsigned seen = 0;

	if (!take(t, "{"))
		return damaged();
	for (bool more = true; !take(t, "}"); more = take(t, ",")) {
		char name[16];
		unsigned i = 0;

		if (!more || !take_string(t, name, sizeof(name)) || !take(t, ":"))
			return damaged();
		while (i < 3 && strcmp(name, keys[i].name) != 0)
			i++;
		if (i == 3)
			return damaged();
		if (keys[i].parse(t, npy) < 0)
			return -EINVAL;
		seen |= 1U << i;
	}
	take(t, "");
	return seen == 7 && t->at == t->end ? 0 : damaged();
}

int npy_parse(const void *file, size_t size, struct npy *ret)
{
	const uint8_t *bytes = file;
	struct npy npy = { 0 };
	uint32_t length = 0;
	size_t start, needed;

	if (size >= 4 && memcmp(bytes, "PK\3\4", 4) == 0)
		return matmul_fail(-EINVAL,
				   "it is an .npz archive: save one array with numpy.save");
	if (size == 0 || memcmp(bytes, MAGIC, size < 6 ? size : 6) != 0)
		return matmul_fail(-EINVAL, "it is %snot a .npy file", size ? "" : "empty, ");
	if (size >= 8 && (bytes[6] < 1 || bytes[6] > 3))
		return matmul_fail(-EINVAL, "its .npy version is %u.%u, not 1, 2 or 3", bytes[6],
				   bytes[7]);

	start = size >= 8 && bytes[6] == 1 ? 10 : 12;
	if (size >= start)
		memcpy(&length, bytes + 8, start - 8);
	if (size < start || size - start < length)
		return matmul_fail(-EINVAL, "it is truncated inside the header");
	npy.data = bytes + start + length;
	if (parse_header(&(struct text){ (const char *)bytes + start, (const char *)npy.data },
			 &npy))
		return -EINVAL;

	needed = (size_t)npy.rows * npy.columns * npy.width;
	if (size - start - length < needed)
		return matmul_fail(-EINVAL,
				   "it is truncated: %u x %u needs %zu bytes, and %zu follow",
				   npy.rows, npy.columns, needed, size - start - length);
	*ret = npy;
	return 0;
}

const float *npy_floats(const struct npy *npy)
{
	if (npy->kind != 'f' || npy->width != 4 || npy->big_endian || npy->fortran ||
	    (uintptr_t)npy->data % 4)
		return NULL;
	return (const float *)npy->data;
}

static float from_half(uint32_t bits)
{
	uint32_t exponent = bits >> 10 & 31, fraction = bits & 1023;
	float size;

	if (exponent == 31)
		size = fraction ? NAN : INFINITY;
	else if (exponent == 0)
		size = (float)fraction * 0x1p-24F;
	else
		size = (float)(fraction + 1024) * (float)(1U << exponent) * 0x1p-25F;
	return bits >> 15 ? -size : size;
}

static float element(const struct npy *npy, size_t index)
{
	const uint8_t *at = npy->data + index * npy->width;
	unsigned spare = (64 - 8 * npy->width) % 64;
	union {
		uint64_t bits;
		float f4;
		double f8;
	} value = { 0 };

	for (unsigned i = 0; i < npy->width; i++)
		value.bits = value.bits << 8 | at[npy->big_endian ? i : npy->width - 1 - i];
	switch (npy->kind) {
	case 'b':
		return value.bits != 0;
	case 'u':
		return (float)value.bits;
	case 'i':
		return (float)((int64_t)(value.bits << spare) >> spare);
	default:
		if (npy->width == 2)
			return from_half((uint32_t)value.bits);
		return npy->width == 4 ? value.f4 : (float)value.f8;
	}
}

/* In strips, so that transposing stays in the cache. */
void npy_convert(const struct npy *npy, float *to)
{
	size_t row_step = npy->fortran ? 1 : npy->columns,
	       column_step = npy->fortran ? npy->rows : 1;
	uint32_t strip = npy->fortran ? TILE : npy->columns;

	for (uint32_t left = 0; left < npy->columns; left += strip) {
		uint32_t right = matmul_min(left + strip, npy->columns);

		for (size_t row = 0; row < npy->rows; row++)
			for (size_t column = left; column < right; column++)
				to[row * npy->columns + column] =
					element(npy, row * row_step + column * column_step);
	}
}

void npy_header(uint32_t rows, uint32_t columns, char header[NPY_HEADER_BYTES])
{
	_Static_assert(NPY_HEADER_BYTES >= NPY_HEADER_ROOM(2), "the header fits");

	npy_write_header(header, NPY_HEADER_BYTES, "<f4", (int64_t[]){ rows, columns }, 2);
}
