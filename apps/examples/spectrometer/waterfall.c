#include "waterfall.h"

#include <err.h>
#include <limits.h>
#include <math.h>
#include <png.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SHADES 64

/* From night through violet and ember to candlelight, always getting lighter. */
static void fill_palette(uint8_t palette[SHADES][3])
{
	static const int stops[8][3] = { { 6, 5, 24 },     { 42, 14, 86 },   { 100, 24, 122 },
					 { 160, 42, 112 }, { 214, 72, 78 },  { 246, 126, 40 },
					 { 252, 192, 58 }, { 255, 252, 200 } };

	for (int i = 0; i < SHADES; i++) {
		int stop = (i ? i - 1 : 0) / 9, past = i - 9 * stop;

		for (int c = 0; c < 3; c++)
			palette[i][c] =
				(stops[stop][c] * (9 - past) + stops[stop + 1][c] * past) / 9;
	}
}

static int compare(const void *a, const void *b)
{
	return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

/* Shades go by decibels, from the noise floor to the strongest signal. */
static void shade(const struct waterfall *w, size_t height, uint8_t pixels[ROWS][COLUMNS])
{
	static float sorted[ROWS * COLUMNS];
	size_t size = height * COLUMNS;
	float top, bottom;

	memcpy(sorted, w->rows, size * sizeof(float));
	qsort(sorted, size, sizeof(float), compare);
	top = sorted[size - 1];
	bottom = fmaxf(sorted[size / 16], top * 1e-9F);

	for (size_t y = 0; y < height; y++) {
		const float *row = w->rows[(w->count - height + y) % ROWS];

		for (size_t x = 0; x < COLUMNS; x++)
			pixels[y][x] = (uint8_t)lrintf(
				(SHADES - 1) *
				fminf(fmaxf(logf(row[x] / bottom) / logf(top / bottom), 0), 1));
	}
}

void waterfall_save(const struct waterfall *waterfall, const char *path)
{
	static uint8_t pixels[ROWS][COLUMNS], palette[SHADES][3];
	png_image image = { .version = PNG_IMAGE_VERSION,
			    .width = COLUMNS,
			    .height = waterfall->count < ROWS ? waterfall->count : ROWS,
			    .format = PNG_FORMAT_RGB_COLORMAP,
			    .colormap_entries = SHADES };
	char draft[PATH_MAX + 8];

	fill_palette(palette);
	shade(waterfall, image.height, pixels);
	snprintf(draft, sizeof(draft), "%s.new", path);
	if (!png_image_write_to_file(&image, draft, 0, pixels, 0, palette))
		errx(1, "cannot write %s: %s", draft, image.message);
	if (rename(draft, path) < 0)
		err(1, "cannot replace %s", path);
}
