/* Power spectra, by cuFFT or by FFTW. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

#define COLUMNS 1024

/* One channel of a frame. Real samples give 0 to half their rate; complex ones have 0 mid-way. */
struct samples {
	const float *data;
	size_t stride; /* in floats */
	bool is_complex;
	int length; /* of a transform: COLUMNS if complex, else twice that */
};

/* Windows and transforms `count` blocks of samples, and adds their power to `row`. */
void add_spectra_on_cpu(struct samples samples, int count, float row[COLUMNS]);
void add_spectra_on_gpu(struct samples samples, int count, float row[COLUMNS]);

#ifdef __cplusplus
}
#endif
