/*
 * A live spectrometer: draws a stream's first channel as a waterfall, frequency across and time
 * down. The picture is renewed each second, until the stream ends or Ctrl-C.
 *
 *   example-spectrometer udp://0.0.0.0:4991 vita49 waterfall.png 64
 *   example-spectrometer file:scan.vdif vdif waterfall.png
 */
#include <err.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>

#include <gpudx/frames.h>

#include "waterfall.h"

#ifdef HAVE_CUDA
#define MEMORY GPUDX_MEMORY_AUTO
#else
#define MEMORY GPUDX_MEMORY_HOST
#define add_spectra_on_gpu add_spectra_on_cpu
#endif

static struct gpudx_queue *rx;
static struct waterfall waterfall;

static void stop(int number)
{
	(void)number;
	gpudx_queue_stop(rx); /* NOLINT(bugprone-signal-handler,cert-*): it is safe here */
}

/*
 * Each `average` spectra make a row. Samples at the frame's end that fill no transform are unused.
 */
static void add_frame(const struct gpudx_frame *frame, long average)
{
	static float row[COLUMNS];
	static long summed;
	struct samples s = { .is_complex = strcmp(frame->dtype, "<c8") == 0 };
	void (*add_spectra)(struct samples, int, float *) = add_spectra_on_cpu;
	size_t a_step = (size_t)frame->shape[1] / frame->steps;

	if (frame->flags & GPUDX_FRAME_ON_GPU)
		add_spectra = add_spectra_on_gpu;
	s.length = s.is_complex ? COLUMNS : 2 * COLUMNS;
	s.stride = frame->bytes / sizeof(float) / (size_t)(frame->shape[0] * frame->shape[1]);
	s.data = (const float *)frame->data + frame->begin * a_step * s.stride;

	for (long left = (long)((frame->end - frame->begin) * a_step / s.length); left;) {
		int count = (int)MIN(left, average - summed);

		add_spectra(s, count, row);
		s.data += s.stride * s.length * count;
		left -= count;
		summed = (summed + count) % average;
		if (summed == 0) {
			memcpy(waterfall.rows[waterfall.count++ % ROWS], row, sizeof(row));
			memset(row, 0, sizeof(row));
		}
	}
}

int main(int argc, char **argv)
{
	struct gpudx_stream_options options = { .size = sizeof(options),
						.memory = MEMORY,
						.convert = GPUDX_SAMPLE_F32 };
	struct gpudx_queue_options queue = { .size = sizeof(queue), .memory = MEMORY };
	struct gpudx_queue_info info = { .size = sizeof(info) };
	struct gpudx_stream_stats stats = { .size = sizeof(stats) };
	long average = argc == 5 ? strtol(argv[4], NULL, 10) : 1;
	struct gpudx_tenant *tenant = NULL; /* a file needs no daemon */
	struct gpudx_stream *stream;
	int r;

	if (argc < 4 || argc > 5 || average < 1)
		errx(2, "usage: URL FORMAT PICTURE.png [SPECTRA_A_ROW]");
	options.format = argv[2];
	if ((strncmp(argv[1], "file:", 5) != 0 && gpudx_connect(NULL, &tenant) < 0) ||
	    gpudx_rx_open(tenant, argv[1], &queue, &rx) < 0 ||
	    gpudx_queue_get_info(rx, &info) < 0 || gpudx_stream_open(&rx, 1, &options, &stream) < 0)
		errx(1, "%s", gpudx_last_error());
	signal(SIGINT, stop);
	warnx("reading %s", info.url);

	for (time_t saved = time(NULL);;) {
		const struct gpudx_frame *frame;

		r = gpudx_stream_next(stream, &frame, GPUDX_SECOND);
		if (r == 0) {
			add_frame(frame, average);
			gpudx_frame_release(frame);
		} else if (r != -ETIMEDOUT) {
			break;
		}
		if (waterfall.count && time(NULL) != saved) {
			waterfall_save(&waterfall, argv[3]);
			saved = time(NULL);
		}
	}
	signal(SIGINT, SIG_DFL);

	if (waterfall.count)
		waterfall_save(&waterfall, argv[3]);
	if (r != -ENODATA && r != -ECANCELED)
		errx(1, "%s", gpudx_last_error());
	if (!waterfall.count)
		errx(1, "too few samples came to fill a row");
	gpudx_stream_get_stats(stream, &stats);
	warnx("%ju rows on the %s; %ju packets were missing", (uintmax_t)waterfall.count,
	      stats.memory == GPUDX_MEMORY_GPU ? "GPU" : "CPU", (uintmax_t)stats.missing);
	gpudx_stream_close(stream);
	gpudx_queue_close(rx);
	gpudx_disconnect(tenant);
	return 0;
}
