/* The Writer and the Reader, one bus request at a time. */
#include "tests/models/litepcie/model.h"

#define PACKETS_A_RUN 16
#define LATEST_TICKS 6
#define PIECE_WORDS (MAX_PIECE_BYTES / WORD_BYTES)

static uint32_t words_in(uint32_t length)
{
	return (length + WORD_BYTES - 1) / WORD_BYTES;
}

static bool has_quirk(const struct engine *engine, enum board_quirk quirk)
{
	return engine->channel->board->options.quirks & quirk;
}

/* The next request, if there is a descriptor to cut it from. */
static bool cut(struct engine *engine, struct transfer *ret)
{
	const struct board_options *options = &engine->channel->board->options;
	uint32_t most =
		engine->direction == BOARD_WRITER ? options->max_payload : options->max_request;

	if (!engine->has_current) {
		if (!table_peek(engine))
			return false;
		engine->current = *table_peek(engine);
		table_check(engine, &engine->current);
		engine->offset = 0;
		engine->has_current = true;
		engine->is_counted = false;
	}

	uint32_t rest = engine->current.length - engine->offset;

	*ret = (struct transfer){
		.of = engine->current,
		.address = (engine->current.address + engine->offset) & ~(uint64_t)3,
		.length = rest < most ? rest : most,
		.is_final = rest <= most,
	};
	engine->is_hung |= rest == 0;
	return !engine->is_hung;
}

/* A table that was reset under the running descriptor has nothing to give up. */
static bool leave_table(struct engine *engine, struct descriptor *ret)
{
	if (!table_peek(engine))
		return false;

	struct descriptor taken = table_take(engine);

	ret->is_first = taken.is_first;
	ret->is_looping = taken.is_looping;
	engine->freed++;
	return true;
}

static void count_written(struct engine *writer)
{
	if (!writer->is_counted && leave_table(writer, &writer->current))
		table_retire(writer, &writer->current);
	writer->is_counted = true;
}

static uint64_t words_to_write(struct engine *writer)
{
	struct channel *channel = writer->channel;

	if (is_looped_back(channel))
		return channel->fifo_in - channel->fifo_out;

	uint64_t limit = user_limit(channel->board, channel->number, BOARD_WRITER);

	return reaches_user(channel) && limit > writer->position
		       ? (limit - writer->position) / WORD_BYTES
		       : 0;
}

/* Returns whether the stream's `last` ended the descriptor. That word then pads the packet. */
static bool fill_packet(struct engine *writer, uint64_t *words, uint32_t count)
{
	struct channel *channel = writer->channel;
	bool is_looped = is_looped_back(channel), has_ended = false;
	uint32_t used = 0;

	while (used < count && !has_ended) {
		uint64_t position = writer->position + (uint64_t)used * WORD_BYTES;
		bool is_last = is_looped ? channel->is_last[channel->fifo_out % FIFO_WORDS]
					 : user_marks_last(channel->board, position);

		if (is_looped)
			words[used] = channel->fifo[channel->fifo_out++ % FIFO_WORDS];
		has_ended = is_last && !writer->current.ignores_last;
		used++;
	}
	if (!is_looped) {
		size_t length = (size_t)used * WORD_BYTES;

		user_give(channel->board, channel->number, writer->position, words, length);
		writer->position += length;
		channel->board->streams[channel->number][BOARD_WRITER].bytes = writer->position;
	}
	for (uint32_t i = used; i < count; i++)
		words[i] = words[used - 1];
	return has_ended;
}

static bool can_write(struct engine *writer, struct transfer *ret)
{
	if (!cut(writer, ret))
		return false;
	if (ret->is_final && has_quirk(writer, BOARD_EARLY_WRITER))
		count_written(writer);
	return words_to_write(writer) >= words_in(ret->length);
}

void writer_report_early(struct engine *writer)
{
	struct transfer unused;

	if (writer->is_enabled)
		can_write(writer, &unused);
}

static bool write_packet(struct engine *writer)
{
	struct board *board = writer->channel->board;
	uint64_t words[PIECE_WORDS];
	struct transfer packet;

	if (!can_write(writer, &packet))
		return false;

	bool has_ended = fill_packet(writer, words, words_in(packet.length));

	board_check_request(board, packet.address, packet.length & ~3u);
	board->host.write(board->host.context, packet.address, words, packet.length & ~3u);
	writer->offset += packet.length;
	if (packet.is_final && !packet.of.is_quiet)
		model_interrupt(writer);
	if (packet.is_final || has_ended) {
		count_written(writer);
		writer->has_current = false;
	}
	return true;
}

/* Until the synchronizer lets it through, the source runs to waste. */
static void waste_source(struct engine *writer)
{
	struct channel *channel = writer->channel;
	uint64_t limit = user_limit(channel->board, channel->number, BOARD_WRITER);

	if (limit > writer->position)
		writer->position =
			limit > BOARD_ENDLESS / 2 ? writer->position + WORD_BYTES : limit;
	channel->board->streams[channel->number][BOARD_WRITER].bytes = writer->position;
}

uint32_t words_downstream(const struct channel *channel)
{
	uint32_t level = channel->fifo_in - channel->fifo_out, room = 0;

	if (is_looped_back(channel))
		room = WRITER_FIFO_BYTES / WORD_BYTES;
	else if (channel->buffering && reaches_user(channel))
		room = BUFFERING_BYTES / WORD_BYTES;
	return level < room ? level : room;
}

static void count_read(struct engine *reader, const struct descriptor *descriptor)
{
	if (!descriptor->is_quiet)
		model_interrupt(reader);
	table_retire(reader, descriptor);
}

static bool issue_read(struct engine *reader)
{
	struct channel *channel = reader->channel;
	uint32_t pending = channel->requested_words + (channel->fifo_in - channel->fifo_out) -
			   words_downstream(channel);
	struct transfer read;

	if (!cut(reader, &read) || reader->issued - reader->completed == MAX_PENDING_READS ||
	    pending >= READER_FIFO_BYTES / WORD_BYTES - PIECE_WORDS)
		return false;

	board_check_request(channel->board, read.address, read.length & ~3u);
	channel->requested_words += words_in(read.length);
	reader->offset += read.length;
	if (read.is_final) {
		leave_table(reader, &read.of);
		reader->has_current = false;
		if (has_quirk(reader, BOARD_EARLY_READER))
			count_read(reader, &read.of);
	}
	read.due = channel->ticks + 1;
	if (channel->board->options.seed)
		read.due += draw(&channel->random, LATEST_TICKS);
	reader->transfers[reader->issued++ % BOARD_TABLE_DEPTH] = read;
	return true;
}

/* Memory is read at the last moment, which is the worst for a driver that reuses it early. */
static void complete_read(struct engine *reader)
{
	struct channel *channel = reader->channel;
	const struct board_host *host = &channel->board->host;
	const struct transfer *read = &reader->transfers[reader->completed++ % BOARD_TABLE_DEPTH];
	uint32_t count = words_in(read->length);
	uint64_t words[PIECE_WORDS];

	words[count - 1] = 0;
	host->read(host->context, read->address, words, read->length & ~3u);
	channel->requested_words -= count;
	if (!reader->is_enabled)
		return;
	for (uint32_t i = 0; i < count; i++) {
		uint32_t at = channel->fifo_in++ % FIFO_WORDS;

		channel->fifo[at] = words[i];
		channel->is_last[at] = i == count - 1 && read->is_final && !read->of.ignores_last &&
				       !has_quirk(reader, BOARD_EARLY_READER);
	}
	if (read->is_final && !has_quirk(reader, BOARD_EARLY_READER))
		count_read(reader, &read->of);
}

static bool drain_fifo(struct engine *reader)
{
	struct channel *channel = reader->channel;
	const struct engine *writer = &channel->engines[BOARD_WRITER];
	uint64_t limit = user_limit(channel->board, channel->number, BOARD_READER);
	struct stream *sink = &channel->board->streams[channel->number][BOARD_READER];
	uint32_t before = channel->fifo_out;

	if (is_looped_back(channel) && !writer->is_enabled && !writer->is_finishing)
		channel->fifo_out = channel->fifo_in;
	while (reaches_user(channel) && channel->fifo_out != channel->fifo_in &&
	       reader->position < limit) {
		uint32_t at = channel->fifo_out % FIFO_WORDS;
		uint64_t count = channel->fifo_in - channel->fifo_out;

		if (count > FIFO_WORDS - at)
			count = FIFO_WORDS - at;
		if (count > (limit - reader->position) / WORD_BYTES)
			count = (limit - reader->position) / WORD_BYTES;
		user_take(channel->board, channel->number, reader->position, &channel->fifo[at],
			  count * WORD_BYTES);
		for (uint32_t i = 0; i < count; i++)
			if (channel->is_last[at + i])
				sink->marks += reader->position + (uint64_t)(i + 1) * WORD_BYTES;
		channel->fifo_out += (uint32_t)count;
		reader->position += count * WORD_BYTES;
		sink->bytes = reader->position;
	}
	return channel->fifo_out != before;
}

static bool move_reader(struct engine *reader, unsigned packets)
{
	bool is_busy = reader->issued != reader->completed;

	while (reader->issued != reader->completed &&
	       reader->transfers[reader->completed % BOARD_TABLE_DEPTH].due <=
		       reader->channel->ticks)
		complete_read(reader);
	is_busy |= drain_fifo(reader);
	while (packets-- && issue_read(reader))
		is_busy = true;
	return is_busy;
}

static bool move_writer(struct engine *writer, unsigned packets)
{
	bool is_busy = false;

	if (!is_looped_back(writer->channel) && !reaches_user(writer->channel))
		waste_source(writer);
	while (packets-- && write_packet(writer))
		is_busy = true;
	return is_busy;
}

bool packets_move(struct engine *engine)
{
	struct channel *channel = engine->channel;
	unsigned packets = PACKETS_A_RUN;

	if (channel->board->options.seed && !(packets = draw(&channel->random, PACKETS_A_RUN / 2)))
		return true;
	return engine->direction == BOARD_WRITER ? move_writer(engine, packets)
						 : move_reader(engine, packets);
}

void writer_finish(struct engine *writer)
{
	struct channel *channel = writer->channel;

	if (writer->is_finishing && !channel->board->is_gone)
		write_packet(writer);
	if (is_looped_back(channel))
		channel->fifo_out = channel->fifo_in;
	writer->has_current = false;
	writer->is_finishing = false;
}

/*
 * A packet that could have been under way lands later, so that a driver which does not wait for
 * the idle bit is caught. With no such bit a driver can only sleep, which load would defeat.
 */
static void disable_writer(struct engine *writer)
{
	struct transfer packet;

	writer->is_finishing = can_write(writer, &packet);
	if (!writer->is_finishing || has_quirk(writer, BOARD_NO_IDLE_BIT))
		writer_finish(writer);
}

static void disable_reader(struct engine *reader)
{
	struct channel *channel = reader->channel;

	while (reader->issued != reader->completed)
		complete_read(reader);
	channel->fifo_in =
		channel->fifo_out + (is_looped_back(channel) ? words_downstream(channel) : 0);
	reader->has_current = false;
}

void engine_enable(struct engine *engine, bool is_enabled)
{
	if (engine->is_enabled == is_enabled)
		return;
	if (engine->is_finishing)
		writer_finish(engine);
	engine->is_enabled = is_enabled;
	if (is_enabled) {
		engine->position = 0;
		user_restart(engine->channel->board, engine->channel->number, engine->direction);
	} else if (engine->direction == BOARD_WRITER) {
		disable_writer(engine);
	} else {
		disable_reader(engine);
	}
}
