/* Whole descriptors, copied by several threads at once and retired in order. */
#include "tests/models/litepcie/model.h"

#define BATCH_DESCRIPTORS 24
#define BATCH_BYTES (256 << 10)
#define CHUNK_BYTES 8192
#define REST_NS 3000

static bool is_plain(const struct engine *engine)
{
	const struct channel *channel = engine->channel;
	const struct board_options *options = &channel->board->options;

	if (options->quirks || options->last_every || !reaches_user(channel) || engine->has_current)
		return false;
	if (engine->direction == BOARD_READER && channel->fifo_in != channel->fifo_out)
		return false;
	return engine->is_in_bulk || engine->issued == engine->completed;
}

/* Others go packet by packet, where a crossing of 4 KiB is noticed. */
static bool fits(const struct engine *engine, const struct descriptor *descriptor, uint64_t limit)
{
	const struct board_options *options = &engine->channel->board->options;
	uint32_t piece =
		engine->direction == BOARD_WRITER ? options->max_payload : options->max_request;
	uint64_t in_page = descriptor->address % 4096;
	uint64_t room = limit > engine->position ? limit - engine->position : 0;

	return descriptor->length && descriptor->length % WORD_BYTES == 0 &&
	       descriptor->length <= room &&
	       (in_page % piece == 0 || in_page + descriptor->length <= 4096);
}

static uint32_t claim(struct engine *engine)
{
	struct board *board = engine->channel->board;
	uint64_t limit = user_limit(board, engine->channel->number, engine->direction);
	uint64_t start = engine->position;
	/* In loop mode a driver tells from the status which buffer the board is at. */
	uint32_t most = engine->is_looping ? 1 : BOARD_TABLE_DEPTH, count = 0;
	const struct descriptor *next;

	while (count < BATCH_DESCRIPTORS && engine->issued - engine->completed < most &&
	       (next = table_peek(engine)) && fits(engine, next, limit)) {
		struct descriptor taken = table_take(engine);

		table_check(engine, &taken);
		if (taken.is_looping)
			engine->freed++;
		engine->transfers[engine->issued++ % BOARD_TABLE_DEPTH] =
			(struct transfer){ .of = taken, .position = engine->position };
		engine->position += taken.length;
		engine->is_in_bulk = true;
		count++;
		if (!board->options.is_stamping && engine->position - start >= BATCH_BYTES)
			break;
	}
	if (count && !table_peek(engine))
		engine->channel->rests_until = board_now() + REST_NS;
	return count;
}

bool bulk_is_resting(const struct channel *channel)
{
	return board_now() < channel->rests_until;
}

static void copy_part(const struct engine *engine, const struct transfer *transfer, uint32_t offset,
		      uint32_t length)
{
	struct board *board = engine->channel->board;
	uint64_t address = transfer->of.address + offset, position = transfer->position + offset;
	alignas(64) uint64_t words[CHUNK_BYTES / WORD_BYTES];

	if (engine->direction == BOARD_WRITER) {
		user_give(board, engine->channel->number, position, words, length);
		board->host.write(board->host.context, address, words, length);
	} else {
		board->host.read(board->host.context, address, words, length);
		user_take(board, engine->channel->number, position, words, length);
	}
}

static void copy(const struct engine *engine, const struct transfer *transfer)
{
	uint32_t length = transfer->of.length;

	if (engine->channel->board->options.is_stamping && length > WORD_BYTES) {
		copy_part(engine, transfer, 0, WORD_BYTES);
		copy_part(engine, transfer, length - WORD_BYTES, WORD_BYTES);
		return;
	}
	for (uint32_t at = 0; at < length; at += CHUNK_BYTES)
		copy_part(engine, transfer, at,
			  length - at < CHUNK_BYTES ? length - at : CHUNK_BYTES);
}

/* All at once, since the driver polls these words and each store would wait for it. */
static void retire(struct engine *engine)
{
	struct stream *stream =
		&engine->channel->board->streams[engine->channel->number][engine->direction];
	uint32_t status = engine->status, freed = 0;
	uint64_t end = 0;

	for (; engine->completed != engine->issued; engine->completed++) {
		const struct transfer *transfer =
			&engine->transfers[engine->completed % BOARD_TABLE_DEPTH];

		if (!transfer->is_done)
			break;
		end = transfer->position + transfer->of.length;
		freed += !transfer->of.is_looping;
		if (!transfer->of.is_quiet)
			model_interrupt(engine);
		status = table_status_after(engine, status, &transfer->of);
	}
	engine->is_in_bulk = engine->completed != engine->issued;
	if (!end)
		return;
	stream->bytes = end;
	engine->freed += freed;
	engine->status = status;
}

bool bulk_will_do(const struct engine *engine)
{
	const struct channel *channel = engine->channel;
	const struct descriptor *next = table_peek(engine);

	if (engine->is_in_bulk)
		return true;
	return is_plain(engine) &&
	       (!next || fits(engine, next,
			      channel->board->streams[channel->number][engine->direction].allowed));
}

bool bulk_move(struct engine *engine)
{
	struct channel *channel = engine->channel;
	uint32_t first = engine->issued, count = is_plain(engine) ? claim(engine) : 0;

	if (!count)
		return false;

	channel->movers++;
	channel->is_stirred = true;
	turn_end(&channel->turn);
	for (uint32_t i = 0; i < count; i++)
		copy(engine, &engine->transfers[(first + i) % BOARD_TABLE_DEPTH]);
	turn_take(&channel->turn);
	channel->movers--;

	for (uint32_t i = 0; i < count; i++)
		engine->transfers[(first + i) % BOARD_TABLE_DEPTH].is_done = true;
	retire(engine);
	return true;
}
