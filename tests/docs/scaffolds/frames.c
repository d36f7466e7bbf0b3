#include <inttypes.h>

#include <gpudx/frames.h>

#include "scaffold.h"

/* The block's loop ends at a second's silence, so it starts once the test has sent. */
#define gpudx_stream_open(...) (getchar(), gpudx_stream_open(__VA_ARGS__))

static void launch(const void *data, void *cuda_stream)
{
	if (!data || cuda_stream)
		abort();
}

int main(void)
{
	struct gpudx_stream_stats stats = { .size = sizeof(stats) };
	struct gpudx_stream *stream;
	struct gpudx_tenant *tenant;
	struct gpudx_queue *rx;
	void *cuda_stream = NULL;

	expect(gpudx_connect(NULL, &tenant) == 0);

#include "block.inc"

	if (gpudx_stream_get_stats(stream, &stats) == 0 && stats.frames)
		printf("placed %" PRIu64 "\n", stats.placed);
	return 0;
}
