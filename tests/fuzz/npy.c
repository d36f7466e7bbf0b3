/* Any bytes as a .npy file: they are refused with a sentence, or converted element by element. */
#include "apps/matmul/npy.h"

#include <math.h>

#include "apps/matmul/client.h"
#include "fuzz.h"

static float from_half(uint16_t bits)
{
	int exponent = bits >> 10 & 31, fraction = bits & 1023;
	float size = ldexpf((float)(exponent ? 1024 + fraction : fraction), MAX(exponent, 1) - 25);

	if (exponent == 31)
		size = fraction ? NAN : INFINITY;
	return bits & 0x8000 ? -size : size;
}

/* By the compiler's own types, where the parser shifts bits. */
static float expected(const struct npy *npy, size_t row, size_t column)
{
	size_t index = npy->fortran ? column * npy->rows + row : row * npy->columns + column;
	union {
		uint8_t bytes[8];
		int8_t i1;
		int16_t i2;
		int32_t i4;
		int64_t i8;
		uint64_t u8;
		float f4;
		double f8;
	} v = { { 0 } };

	for (unsigned i = 0; i < npy->width; i++)
		v.bytes[npy->big_endian ? npy->width - 1 - i : i] =
			npy->data[index * npy->width + i];
	if (npy->kind == 'b')
		return v.u8 ? 1 : 0;
	if (npy->kind == 'u')
		return (float)v.u8;
	if (npy->kind == 'f')
		return npy->width == 2 ? from_half(v.u8) : npy->width == 4 ? v.f4 : (float)v.f8;
	if (npy->width <= 2)
		return npy->width == 1 ? (float)v.i1 : (float)v.i2;
	return npy->width == 4 ? (float)v.i4 : (float)v.i8;
}

static bool same(float a, float b)
{
	return a == b || (isnan(a) && isnan(b));
}

static void check_elements(const struct npy *npy)
{
	size_t count = (size_t)npy->rows * npy->columns, size = NPY_HEADER_BYTES + 4 * count;
	autofree float *file = allocate(size);
	float *floats = file + NPY_HEADER_BYTES / 4;
	const float *as_they_are = npy_floats(npy);
	struct npy again;

	npy_convert(npy, floats);
	for (size_t i = 0; i < count; i++) {
		REQUIRE(same(floats[i], expected(npy, i / npy->columns, i % npy->columns)));
		REQUIRE(!as_they_are || same(floats[i], as_they_are[i]));
	}

	npy_header(npy->rows, npy->columns, (char *)file);
	REQUIRE(npy_parse(file, size, &again) == 0 && npy_floats(&again) == floats);
	REQUIRE(again.rows == npy->rows && again.columns == npy->columns);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct npy npy;
	int r = npy_parse(data, size, &npy);
	size_t used;

	if (r) {
		REQUIRE(r == -EINVAL);
		require_sentence(matmul_last_error());
		return 0;
	}
	REQUIRE(npy.rows >= 1 && npy.rows <= 16384 && npy.columns >= 1 && npy.columns <= 16384);
	used = (size_t)(npy.data - data) + (size_t)npy.rows * npy.columns * npy.width;
	REQUIRE(npy.data > data && used <= size);
	check_elements(&npy);
	REQUIRE(npy_parse(data, used - 1, &npy) == -EINVAL);
	return 0;
}
