/* The C model's BAR0 and interrupts. The monitors and the Writer's buffering level read 0. */
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "tests/models/litepcie/model.h"

#define BAR_WORDS (BOARD_BAR_BYTES / 4)
#define MSIX_ENTRIES 32
#define STATUS_SYNC 0x5aa55aa5

enum role {
	PLAIN,
	SOC_RESET,
	MSI_ENABLE,
	MSI_CLEAR,
	/* These belong to a channel. */
	PUSH,
	STATUS,
	LEVEL,
	UNSENT,
	ENABLE,
	MODE,
	TABLE_RESET,
	LOOPBACK,
	SYNCHRONIZER,
	STATUS_CONTROL,
};

struct meaning {
	uint32_t writable; /* bits */
	uint8_t role, channel, direction;
};

struct model {
	struct meaning meanings[BAR_WORDS];
	_Atomic uint32_t words[BAR_WORDS];
	_Atomic uint32_t *msi_enable, *msi_vector;
	struct channel *channels[BOARD_MAX_CHANNELS];
};

/* The optional Status block, whose control, low address and high address are in a row. */
static void report_status(struct channel *channel, uint32_t trigger)
{
	const struct board *board = channel->board;

	if (!channel->status || channel->status[0] != (1 | trigger << 4))
		return;

	uint64_t address = channel->status[1];
	uint32_t record[16] = { STATUS_SYNC, channel->engines[BOARD_WRITER].status,
				channel->engines[BOARD_READER].status };

	if (board->layout.facts.address_bits == 64)
		address |= (uint64_t)channel->status[2] << 32;
	for (size_t at = 0; at < sizeof(record); at += WORD_BYTES)
		board->host.write(board->host.context, address + at, (char *)record + at,
				  WORD_BYTES);
}

/* The message waits for the end of the run, by when the status has caught up. */
void model_interrupt(struct engine *engine)
{
	struct board *board = engine->channel->board;
	struct model *model = board->inner;

	report_status(engine->channel, engine->direction == BOARD_WRITER ? 1 : 2);
	if (*model->msi_enable & engine->interrupt)
		engine->channel->events |= engine->interrupt;
}

static void send_msix(struct board *board, uint32_t events)
{
	struct model *model = board->inner;

	for (; events; events &= events - 1) {
		const _Atomic uint32_t *entry = &model->words[board->layout.facts.msix_table / 4 +
							      4 * (unsigned)__builtin_ctz(events)];
		uint32_t data = entry[2];

		if (!(entry[3] & 1))
			board->host.write(board->host.context, entry[0], &data, sizeof(data));
	}
}

static void end_turn(struct channel *channel)
{
	struct board *board = channel->board;
	struct model *model = board->inner;
	uint32_t events = board->is_gone ? 0 : channel->events;

	channel->events = 0;
	if (events && board->layout.facts.interrupts == BOARD_MSIX) {
		send_msix(board, events);
	} else if (events && board->layout.facts.interrupts == BOARD_MULTI_MSI) {
		board->unsent |= events;
	} else if (events) {
		*model->msi_vector |= events;
		board->unsent |= 1;
	}
	turn_end(&channel->turn);
}

/* Takes the turn at a moment when nobody copies. */
static void take_quiet_turn(struct channel *channel)
{
	channel->turn.waiters++;
	for (turn_take(&channel->turn); channel->movers; turn_take(&channel->turn)) {
		turn_end(&channel->turn);
		sched_yield();
	}
	channel->turn.waiters--;
}

static void set(struct board *board, int64_t offset, uint32_t value)
{
	struct model *model = board->inner;

	if (offset >= 0)
		model->words[offset / 4] = value;
}

static void reset_channel(struct channel *channel)
{
	const char *block = channel->board->layout.dma_blocks[channel->number];

	take_quiet_turn(channel);
	for (unsigned way = 0; way < 2; way++) {
		struct engine *engine = &channel->engines[way];

		engine_enable(engine, false);
		table_reset(engine);
		engine->status = 0;
		engine->is_looping = engine->is_finishing = false;
		engine->has_current = engine->is_hung = false;
		set(channel->board,
		    board_lookup(channel->board, "%s_buffering_%s_fifo_control", block,
				 way == BOARD_WRITER ? "writer" : "reader"),
		    BUFFERING_BYTES);
	}
	channel->fifo_out = channel->fifo_in;
	channel->is_synchronised = false;
	channel->events = 0;
	end_turn(channel);
}

static void reset(struct board *board)
{
	struct model *model = board->inner;

	for (size_t i = 0; i < board->layout.count; i++) {
		const struct layout_entry *entry = &board->layout.entries[i];

		if (entry->kind == LAYOUT_REGISTER && !strstr(entry->name, "_table_value"))
			set(board, entry->value, 0);
	}
	set(board, board_lookup(board, "ctrl_scratch"), 0x12345678);
	for (unsigned i = 0; i < BOARD_MAX_CHANNELS; i++)
		if (model->channels[i])
			reset_channel(model->channels[i]);
}

static uint32_t read32(struct board *board, uint32_t offset)
{
	struct model *model = board->inner;
	const struct meaning *meaning = &model->meanings[offset / 4];
	uint32_t value = model->words[offset / 4];

	if (meaning->role < PUSH)
		return value;

	struct channel *channel = model->channels[meaning->channel];
	struct engine *engine = &channel->engines[meaning->direction];

	if (meaning->role == STATUS) {
		/* That takes hardware a few cycles, so it must not wait for the board's threads. */
		if (board->options.quirks & BOARD_EARLY_WRITER && !board->options.is_bulk &&
		    engine->direction == BOARD_WRITER) {
			turn_take(&channel->turn);
			writer_report_early(engine);
			end_turn(channel);
		}
		value = engine->status;
	} else if (meaning->role == LEVEL) {
		take_quiet_turn(channel);
		value = engine->pushed - engine->freed;
		end_turn(channel);
	} else if (meaning->role == UNSENT) {
		take_quiet_turn(channel);
		value = reaches_user(channel) ? words_downstream(channel) * WORD_BYTES : 0;
		end_turn(channel);
	} else if (meaning->role == ENABLE && !(board->options.quirks & BOARD_NO_IDLE_BIT)) {
		value |= engine->is_finishing ? 0 : 2;
	}
	/* A read takes long enough for a packet to finish. */
	if (engine->is_finishing) {
		turn_take(&channel->turn);
		if (engine->is_finishing)
			writer_finish(engine);
		end_turn(channel);
	}
	return value;
}

static void synchronise(struct channel *channel)
{
	bool bypasses = channel->synchronizer[0], waits = channel->synchronizer[1];
	bool pulses = waits && channel->board->options.has_pulse && !channel->has_had_pulse;

	channel->has_had_pulse |= pulses;
	channel->is_synchronised = bypasses || pulses || (channel->is_synchronised && waits);
}

static void control(struct engine *engine, enum role role, uint32_t value)
{
	struct channel *channel = engine->channel;

	if (role == ENABLE)
		engine_enable(engine, value);
	else if (role == MODE)
		engine->is_looping = value;
	else if (role == TABLE_RESET && value)
		table_reset(engine);
	else if (role == STATUS_CONTROL)
		report_status(channel, 3);
	else if (role == SYNCHRONIZER)
		synchronise(channel);
}

static void write32(struct board *board, uint32_t offset, uint32_t value)
{
	struct model *model = board->inner;
	const struct meaning *meaning = &model->meanings[offset / 4];
	struct channel *channel = model->channels[meaning->channel];
	_Atomic uint32_t *word = &model->words[offset / 4];

	if (!meaning->writable)
		return;
	value &= meaning->writable;
	if (meaning->role > PUSH) {
		take_quiet_turn(channel);
		*word = value;
		control(&channel->engines[meaning->direction], meaning->role, value);
		channel->is_stirred = true;
		end_turn(channel);
		return;
	}

	atomic_store_explicit(word, value, memory_order_release);
	if (meaning->role == PUSH) {
		table_push(&channel->engines[meaning->direction], word[-2], word[-1], value);
		/* Like a posted write, it does not wait for the threads that poll these words. */
		atomic_store_explicit(&channel->is_stirred, true, memory_order_release);
	} else if (meaning->role == SOC_RESET && value & 1) {
		reset(board);
	} else if (meaning->role == MSI_ENABLE && model->msi_vector) {
		*model->msi_vector &= value;
	} else if (meaning->role == MSI_CLEAR) {
		*model->msi_vector &= ~value;
	}
}

static bool move(struct engine *engine)
{
	if (engine->is_finishing) {
		writer_finish(engine);
		return true;
	}
	if (!engine->is_enabled)
		return false;
	if (engine->channel->board->options.is_bulk && bulk_will_do(engine))
		return bulk_move(engine);
	return packets_move(engine);
}

static bool run_channel(struct channel *channel)
{
	bool is_busy = false;

	if (channel->board->options.is_bulk && bulk_is_resting(channel))
		return true;
	if (!channel->is_stirred)
		return false;
	if (!turn_try(&channel->turn)) {
		sched_yield();
		return true;
	}
	atomic_exchange(&channel->is_stirred, false);
	channel->ticks++;
	for (unsigned way = 0; way < 2 && !channel->board->is_gone; way++)
		is_busy |= move(&channel->engines[way]);
	/* At a set rate, time alone brings work. */
	if (is_busy || channel->board->options.rate)
		channel->is_stirred = true;
	end_turn(channel);
	return is_busy;
}

static bool run(struct board *board)
{
	struct model *model = board->inner;
	bool is_busy = false;

	for (unsigned i = 0; i < BOARD_MAX_CHANNELS; i++)
		if (model->channels[i])
			is_busy |= run_channel(model->channels[i]);
	return is_busy;
}

static void stir(struct board *board)
{
	struct model *model = board->inner;

	for (unsigned i = 0; i < BOARD_MAX_CHANNELS; i++) {
		if (!model->channels[i])
			continue;
		take_quiet_turn(model->channels[i]);
		model->channels[i]->is_stirred = true;
		end_turn(model->channels[i]);
	}
}

static void free_model(struct board *board)
{
	struct model *model = board->inner;

	for (unsigned i = 0; i < BOARD_MAX_CHANNELS; i++)
		free(model->channels[i]);
	free(model);
}

/* Returns the register, or NULL if the design lacks it. */
static _Atomic uint32_t *define(struct board *board, int64_t offset, struct meaning meaning)
{
	struct model *model = board->inner;

	if (offset < 0)
		return NULL;
	model->meanings[offset / 4] = meaning;
	return &model->words[offset / 4];
}

static void define_engine(struct channel *channel, enum board_direction direction)
{
	static const struct {
		const char *name;
		enum role role;
		uint32_t writable;
	} registers[] = {
		{ "enable", ENABLE, 1 },          { "table_we", PUSH, UINT32_MAX },
		{ "table_loop_prog_n", MODE, 1 }, { "table_loop_status", STATUS, 0 },
		{ "table_level", LEVEL, 0 },      { "table_reset", TABLE_RESET, 1 },
		{ "monitor_reset", PLAIN, 0 },    { "monitor_latch", PLAIN, 0 },
	};
	struct board *board = channel->board;
	const char *block = board->layout.dma_blocks[channel->number];
	const char *side = direction == BOARD_WRITER ? "writer" : "reader";
	int64_t source = board_lookup(board, "pcie_dma%u_%s_interrupt", channel->number, side);
	struct engine *engine = &channel->engines[direction];

	engine->channel = channel;
	engine->direction = direction;
	engine->interrupt = source >= 0 && source < 32 ? 1u << source : 0;
	for (size_t i = 0; i < sizeof(registers) / sizeof(*registers); i++)
		define(board, board_lookup(board, "%s_%s_%s", block, side, registers[i].name),
		       (struct meaning){ registers[i].writable, (uint8_t)registers[i].role,
					 (uint8_t)channel->number, (uint8_t)direction });
}

static _Atomic uint32_t *define_part(struct channel *channel, const char *name, enum role role,
				     uint32_t writable)
{
	struct board *board = channel->board;

	return define(board,
		      board_lookup(board, "%s_%s", board->layout.dma_blocks[channel->number], name),
		      (struct meaning){ writable, (uint8_t)role, (uint8_t)channel->number, 0 });
}

static struct channel *new_channel(struct board *board, unsigned number)
{
	struct channel *channel =
		board_needs(aligned_alloc(alignof(struct channel), sizeof(*channel)));

	memset(channel, 0, sizeof(*channel));
	channel->board = board;
	channel->number = number;
	channel->random = board->options.seed + number;
	turn_init(&channel->turn);
	define_engine(channel, BOARD_WRITER);
	define_engine(channel, BOARD_READER);
	channel->loopback = define_part(channel, "loopback_enable", LOOPBACK, 1);
	channel->synchronizer = define_part(channel, "synchronizer_bypass", SYNCHRONIZER, 1);
	define_part(channel, "synchronizer_enable", SYNCHRONIZER, 3);
	channel->buffering =
		define_part(channel, "buffering_reader_fifo_control", PLAIN, UINT32_MAX);
	define_part(channel, "buffering_reader_fifo_status", UNSENT, 0);
	channel->status = define_part(channel, "status_control", STATUS_CONTROL, 0x31);
	return channel;
}

static void define_interrupts(struct board *board)
{
	struct model *model = board->inner;
	const char *block = board->layout.msi_block;

	model->msi_enable = define(board, board_lookup(board, "%s_enable", block),
				   (struct meaning){ .writable = UINT32_MAX, .role = MSI_ENABLE });
	define(board, board_lookup(board, "%s_clear", block),
	       (struct meaning){ .writable = UINT32_MAX, .role = MSI_CLEAR });
	model->msi_vector =
		define(board, board_lookup(board, "%s_vector", block), (struct meaning){ 0 });
	if (board->layout.facts.interrupts != BOARD_MSIX)
		return;
	for (unsigned i = 0; i < 4 * MSIX_ENTRIES; i++)
		*define(board, board->layout.facts.msix_table + 4 * i,
			(struct meaning){ .writable = UINT32_MAX }) = i % 4 == 3;
}

/* Its memory decodes only as many address bits as the text needs, so it repeats. */
static void define_identifier(struct board *board)
{
	const char *text = board->layout.identifier;
	int64_t base = board_lookup(board, "identifier_mem"), period = 1;

	while (period <= (int64_t)strlen(text))
		period *= 2;
	for (int64_t i = 0; base >= 0 && i < LAYOUT_BLOCK_BYTES / 4; i++)
		set(board, base + 4 * i, (unsigned char)text[i % period]);
}

void model_attach(struct board *board)
{
	static const struct board_ops ops = { read32, write32, run, stir, free_model };
	const struct layout *layout = &board->layout;
	struct model *model = board_needs(calloc(1, sizeof(*model)));

	board->ops = &ops;
	board->inner = model;
	for (size_t i = 0; i < layout->count; i++)
		for (int64_t j = 0; layout->entries[i].is_writable && j < layout->entries[i].words;
		     j++)
			define(board, layout->entries[i].value + 4 * j,
			       (struct meaning){ .writable = UINT32_MAX });
	define_identifier(board);
	define(board, board_lookup(board, "ctrl_reset"),
	       (struct meaning){ .writable = 3, .role = SOC_RESET });
	define_interrupts(board);
	for (unsigned i = 0; i < BOARD_MAX_CHANNELS; i++)
		if (layout->dma_blocks[i])
			model->channels[i] = new_channel(board, i);
	reset(board);
}
