/* What a board's owner would attach to each channel: a source and a sink. */
#include <time.h>

#include "tests/models/litepcie/inside.h"

uint64_t board_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

void user_restart(struct board *board, unsigned channel, enum board_direction direction)
{
	board->streams[channel][direction].bytes = 0;
	board->streams[channel][direction].started_ns = board_now();
}

uint64_t user_limit(struct board *board, unsigned channel, enum board_direction direction)
{
	const struct stream *stream = &board->streams[channel][direction];
	uint64_t limit = stream->allowed;

	if (board->options.rate) {
		double seconds = (double)(board_now() - stream->started_ns) * 1e-9;
		uint64_t paced = (uint64_t)(seconds * (double)board->options.rate);

		limit = paced < limit ? paced : limit;
	}
	return limit - limit % WORD_BYTES;
}

bool user_marks_last(const struct board *board, uint64_t position)
{
	uint64_t every = board->options.last_every;

	return every && (position + WORD_BYTES) % every == 0;
}

void user_give(struct board *board, unsigned channel, uint64_t position, uint64_t *words,
	       size_t length)
{
	if (board->host.source) {
		board->host.source(board->host.context, channel, position, words, length);
		return;
	}

	uint64_t first = board_word(channel, position / WORD_BYTES);

	for (size_t i = 0; i < length / WORD_BYTES; i++)
		words[i] = first + i;
}

void user_take(struct board *board, unsigned channel, uint64_t position, const uint64_t *words,
	       size_t length)
{
	if (board->host.sink) {
		board->host.sink(board->host.context, channel, position, words, length);
		return;
	}

	uint64_t first = board_word(channel, position / WORD_BYTES), wrong = 0;

	for (size_t i = 0; i < length / WORD_BYTES; i++)
		wrong += words[i] != first + i;
	if (wrong)
		board->streams[channel][BOARD_READER].wrong_words += wrong;
}
