#include <complex.h>
#include <fftw3.h>
#include <math.h>

#include "spectra.h"

void add_spectra_on_cpu(struct samples s, int count, float row[COLUMNS])
{
	static fftwf_complex block[2 * COLUMNS];
	static float hann[2 * COLUMNS];
	static fftwf_plan plan;

	if (!plan) {
		plan = fftwf_plan_dft_1d(s.length, block, block, FFTW_FORWARD, FFTW_ESTIMATE);
		for (int i = 0; i < s.length; i++)
			hann[i] = (float)(0.5 - 0.5 * cos(2 * M_PI * i / s.length));
	}
	while (count--) {
		for (int i = 0; i < s.length; i++, s.data += s.stride)
			block[i] = hann[i] * (s.data[0] + I * (s.is_complex ? s.data[1] : 0));
		fftwf_execute(plan);
		for (int column = 0; column < COLUMNS; column++) {
			fftwf_complex z = block[s.is_complex ? column ^ COLUMNS / 2 : column];

			row[column] += crealf(z) * crealf(z) + cimagf(z) * cimagf(z);
		}
	}
}
