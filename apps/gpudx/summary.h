/* What a run came to, in words on stderr and as JSON on stdout. */
#ifndef GPUDX_SUMMARY_H
#define GPUDX_SUMMARY_H

#include "sink.h"

enum end {
	END_NOT_YET,
	END_OF_INPUT,
	END_PACKETS,
	END_IDLE,
	END_SIGNAL,
	END_TRUNCATED,
	END_ERROR,
};

struct outcome {
	enum end end;
	char error[512]; /* the library's, if it gave one */
	uint64_t ns;     /* from the first packet to the last */
	bool live;
	struct gpudx_queue_stats queues;
	struct gpudx_stream_stats stream; /* without a format, only `packets` and `bytes` */
	const struct sink *sink;          /* or NULL */
};

/*
 * Notes how a wait of the library's has ended the run, and says so unless that is as it should be.
 */
void outcome_end(struct outcome *outcome, int status);

static inline bool outcome_failed(const struct outcome *outcome)
{
	return outcome->end == END_TRUNCATED || outcome->end == END_ERROR;
}

void summarise_recv(const struct outcome *outcome, const struct options *options);
void summarise_send(const struct outcome *outcome, const struct options *options);

#endif
