/*
 * The other ends of the Verilated gateware's pins: a root complex, and the user logic.
 *
 * With a seed, the link pushes back, and a read is answered late, out of order with others, and
 * in parts that end on multiples of 64 bytes, all of which PCIe allows.
 */
#include <dlfcn.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "tests/models/litepcie/inside.h"
#include "tests/models/litepcie/pins.h"

#define CYCLES_A_RUN 64
#define QUIET_CYCLES 400
#define DISCARD_CYCLES 2400 /* for a full Reader to drain, unseen, into a disabled Writer */
#define LATEST_CYCLES 300
#define PATIENCE_CYCLES 20000
#define WRITE_CYCLES 12 /* from a register write's last beat to its effect */

#define COMPLETION_BOUNDARY 64
#define MAX_TAGS 32
#define TLP_DWORDS (4 + MAX_PIECE_BYTES / 4 + 2)

#define TLP_4DW (1u << 29)
#define TLP_HAS_DATA (1u << 30)
#define TLP_COMPLETION (0x0au << 24)

struct tlp {
	uint32_t dwords[TLP_DWORDS];
	unsigned count;
};

struct read_request {
	uint64_t address;
	uint32_t rest; /* bytes; 0 if the tag is free */
	uint32_t requester;
	uint64_t due;
};

struct gateware {
	struct board *board;
	const struct pins_library *library;
	void *top;
	struct turn turn;
	struct pins_in in;
	struct pins_out out;
	uint64_t random, cycles, last_busy;

	struct tlp up, down, access;
	unsigned sent; /* dwords of `down` */
	bool is_jammed;
	struct read_request reads[MAX_TAGS];
	unsigned pending_reads;
	bool has_answer;
	uint32_t answer;

	uint64_t limits[PINNED_CHANNELS][2];
	uint8_t stalled[2]; /* a bit for each channel */
};

static bool by_chance(struct gateware *gateware, uint32_t one_in)
{
	return gateware->board->options.seed && draw(&gateware->random, one_in) == 0;
}

static uint64_t completion_time(struct gateware *gateware)
{
	return gateware->cycles +
	       (gateware->board->options.seed ? draw(&gateware->random, LATEST_CYCLES) : 0);
}

static void serve(struct gateware *gateware, const struct tlp *tlp)
{
	struct board *board = gateware->board;
	uint32_t kind = tlp->dwords[0], length = (kind & 0x3ff ? kind & 0x3ff : 1024) * 4;
	unsigned header = kind & TLP_4DW ? 4 : 3;
	uint64_t address = tlp->dwords[header - 1] & ~3u;

	if ((kind & 0x1f000000) == TLP_COMPLETION) {
		gateware->answer = tlp->dwords[3];
		gateware->has_answer = true;
		return;
	}
	if (kind & TLP_4DW)
		address |= (uint64_t)tlp->dwords[2] << 32;
	if (length > MAX_PIECE_BYTES || (kind & TLP_HAS_DATA && tlp->count < header + length / 4)) {
		board_breach(board, "a malformed request claims %u bytes", length);
		return;
	}
	board_check_request(board, address, length);
	if (kind & TLP_HAS_DATA) {
		board->host.write(board->host.context, address, &tlp->dwords[header], length);
		return;
	}
	gateware->reads[(tlp->dwords[1] >> 8) % MAX_TAGS] = (struct read_request){
		.address = address,
		.rest = length,
		.requester = tlp->dwords[1] & 0xffffff00,
		.due = completion_time(gateware),
	};
	gateware->pending_reads++;
}

static void receive(struct gateware *gateware, const struct beat *beat)
{
	struct tlp *tlp = &gateware->up;

	if (tlp->count + 2 > TLP_DWORDS) {
		board_breach(gateware->board, "a write without end has jammed the link");
		gateware->is_jammed = true;
		return;
	}
	memcpy(&tlp->dwords[tlp->count], &beat->dat, sizeof(beat->dat));
	tlp->count += 2;
	if (beat->last) {
		serve(gateware, tlp);
		tlp->count = 0;
	}
}

static void complete(struct gateware *gateware, struct read_request *read)
{
	const struct board_host *host = &gateware->board->host;
	struct tlp *tlp = &gateware->down;
	uint32_t length = read->rest;

	if (by_chance(gateware, 2)) {
		uint32_t part = (1 + draw(&gateware->random, 4)) * COMPLETION_BOUNDARY -
				(uint32_t)(read->address % COMPLETION_BOUNDARY);

		length = part < length ? part : length;
	}
	tlp->dwords[0] = TLP_HAS_DATA | TLP_COMPLETION | length / 4;
	tlp->dwords[1] = read->rest;
	tlp->dwords[2] = read->requester | (uint32_t)(read->address & 0x7f);
	host->read(host->context, read->address, &tlp->dwords[3], length);
	tlp->count = 3 + length / 4;
	read->address += length;
	read->rest -= length;
	gateware->pending_reads -= read->rest == 0;
}

static void choose_next_tlp(struct gateware *gateware)
{
	struct read_request *first = NULL;

	if (gateware->access.count) {
		gateware->down = gateware->access;
		gateware->access.count = 0;
		return;
	}
	for (unsigned i = 0; i < MAX_TAGS && gateware->pending_reads; i++) {
		struct read_request *read = &gateware->reads[i];

		if (read->rest && (!first || read->due < first->due))
			first = read;
	}
	if (first && first->due <= gateware->cycles) {
		complete(gateware, first);
		if (by_chance(gateware, 4))
			first->due = completion_time(gateware);
	}
}

static void drive_link(struct gateware *gateware)
{
	struct tlp *tlp = &gateware->down;
	struct beat *beat = &gateware->in.down;

	if (!tlp->count)
		choose_next_tlp(gateware);

	unsigned rest = tlp->count - gateware->sent;

	*beat = (struct beat){ .valid = rest > 0,
			       .first = gateware->sent == 0,
			       .last = rest <= 2,
			       .be = rest == 1 ? 0x0f : 0xff };
	memcpy(&beat->dat, &tlp->dwords[gateware->sent], rest == 1 ? 4 : 8);
	gateware->in.up_ready = !gateware->is_jammed && !by_chance(gateware, 8);
}

static bool watch_link(struct gateware *gateware)
{
	const struct pins_out *out = &gateware->out;

	if (gateware->in.down.valid && out->down_ready) {
		gateware->sent += 2;
		if (gateware->in.down.last)
			gateware->down.count = gateware->sent = 0;
	}
	if (out->up.valid && gateware->in.up_ready)
		receive(gateware, &out->up);
	if (out->msi_valid)
		gateware->board->unsent |= 1u << out->msi_vector % 32;
	return !gateware->is_jammed && (gateware->in.down.valid || out->up.valid ||
					out->msi_valid || gateware->pending_reads);
}

static bool may_move(struct gateware *gateware, unsigned channel, enum board_direction direction)
{
	uint8_t enabled = direction == BOARD_WRITER ? gateware->out.writing : gateware->out.reading;

	if (!(enabled >> channel & 1))
		return false;
	if (by_chance(gateware, gateware->stalled[direction] >> channel & 1 ? 8 : 32))
		gateware->stalled[direction] ^= (uint8_t)(1u << channel);
	return !(gateware->stalled[direction] >> channel & 1) &&
	       gateware->board->streams[channel][direction].bytes <
		       gateware->limits[channel][direction];
}

static void drive_user(struct gateware *gateware, unsigned channel)
{
	struct board *board = gateware->board;
	struct pins_in *in = &gateware->in;
	uint64_t position = board->streams[channel][BOARD_WRITER].bytes;
	uint8_t bit = (uint8_t)(1u << channel);

	if (may_move(gateware, channel, BOARD_WRITER)) {
		in->source_valid |= bit;
		in->source_last |= user_marks_last(board, position) ? bit : 0;
		user_give(board, channel, position, &in->source_data[channel], WORD_BYTES);
	}
	if (may_move(gateware, channel, BOARD_READER))
		in->sink_ready |= bit;
}

static bool watch_user(struct gateware *gateware, unsigned channel, const struct pins_out *before)
{
	struct board *board = gateware->board;
	struct stream *streams = board->streams[channel];
	const struct pins_out *out = &gateware->out;
	bool gave = (gateware->in.source_valid & out->source_ready) >> channel & 1;
	bool took = (gateware->in.sink_ready & out->sink_valid) >> channel & 1;

	if (gave)
		streams[BOARD_WRITER].bytes += WORD_BYTES;
	if (took) {
		user_take(board, channel, streams[BOARD_READER].bytes, &out->sink_data[channel],
			  WORD_BYTES);
		streams[BOARD_READER].bytes += WORD_BYTES;
		if (out->sink_last >> channel & 1)
			streams[BOARD_READER].marks += streams[BOARD_READER].bytes;
	}
	if ((out->writing & ~before->writing) >> channel & 1)
		user_restart(board, channel, BOARD_WRITER);
	if ((out->reading & ~before->reading) >> channel & 1)
		user_restart(board, channel, BOARD_READER);
	return gave || took;
}

static void run_cycles(struct gateware *gateware, unsigned count)
{
	unsigned channels = gateware->board->layout.facts.channels;

	for (unsigned i = 0; i < channels; i++)
		for (unsigned way = 0; way < 2; way++)
			gateware->limits[i][way] = user_limit(gateware->board, i, way);
	while (count-- && !gateware->board->is_gone) {
		struct pins_out before = gateware->out;

		gateware->in.source_valid = gateware->in.source_last = gateware->in.sink_ready = 0;
		for (unsigned i = 0; i < channels; i++)
			drive_user(gateware, i);
		drive_link(gateware);
		gateware->library->cycle(gateware->top, &gateware->in, &gateware->out);
		gateware->cycles++;

		bool is_busy = watch_link(gateware);

		for (unsigned i = 0; i < channels; i++)
			is_busy |= watch_user(gateware, i, &before);
		if (is_busy)
			gateware->last_busy = gateware->cycles;
	}
}

static bool is_sending_access(const struct gateware *gateware)
{
	return gateware->access.count ||
	       (gateware->down.count && !(gateware->down.dwords[0] & TLP_COMPLETION));
}

static uint32_t read32(struct board *board, uint32_t offset)
{
	struct gateware *gateware = board->inner;

	turn_take(&gateware->turn);
	gateware->access = (struct tlp){ { 1, 0x0f, offset }, 3 };
	gateware->has_answer = false;
	for (unsigned i = 0; i < PATIENCE_CYCLES && !gateware->has_answer; i++)
		run_cycles(gateware, 1);

	/* All ones is what a CPU gets when a read times out. */
	uint32_t value = gateware->has_answer ? gateware->answer : UINT32_MAX;

	turn_end(&gateware->turn);
	return value;
}

static void write32(struct board *board, uint32_t offset, uint32_t value)
{
	struct gateware *gateware = board->inner;

	turn_take(&gateware->turn);
	gateware->access = (struct tlp){ { TLP_HAS_DATA | 1, 0x0f, offset, value }, 4 };
	for (unsigned i = 0; i < PATIENCE_CYCLES && is_sending_access(gateware); i++)
		run_cycles(gateware, 1);
	run_cycles(gateware, WRITE_CYCLES);
	turn_end(&gateware->turn);
}

static bool may_be_busy(const struct gateware *gateware)
{
	bool may_discard = gateware->out.reading & ~gateware->out.writing;

	return gateware->cycles - gateware->last_busy <
	       (may_discard ? DISCARD_CYCLES : QUIET_CYCLES);
}

static bool run(struct board *board)
{
	struct gateware *gateware = board->inner;

	if (!turn_try(&gateware->turn)) {
		sched_yield();
		return true;
	}
	if (board->options.rate || may_be_busy(gateware))
		run_cycles(gateware, CYCLES_A_RUN);

	bool is_busy = may_be_busy(gateware);

	turn_end(&gateware->turn);
	return is_busy;
}

static void stir(struct board *board)
{
	struct gateware *gateware = board->inner;

	turn_take(&gateware->turn);
	gateware->last_busy = gateware->cycles;
	turn_end(&gateware->turn);
}

static void free_gateware(struct board *board)
{
	struct gateware *gateware = board->inner;

	gateware->library->destroy(gateware->top);
	free(gateware);
}

void gateware_attach(struct board *board)
{
	static const struct board_ops ops = { read32, write32, run, stir, free_gateware };
	const struct board_options *options = &board->options;
	struct gateware *gateware = board_needs(calloc(1, sizeof(*gateware)));
	/* Never closed, since Verilator's thread-local objects outlive a design. */
	void *library = dlopen(options->gateware, RTLD_NOW | RTLD_LOCAL);

	if (!library || !(gateware->library = dlsym(library, "litepcie_pins")))
		board_fail("cannot load the gateware: %s", dlerror());
	if (board->layout.facts.channels > PINNED_CHANNELS)
		board_fail("the gateware has pins for %d channels", PINNED_CHANNELS);
	board->ops = &ops;
	board->inner = gateware;
	gateware->board = board;
	gateware->random = options->seed;
	gateware->top = gateware->library->create();
	turn_init(&gateware->turn);
	gateware->in = (struct pins_in){
		.first_status = options->first_status,
		.max_payload = (uint16_t)options->max_payload,
		.max_request = (uint16_t)options->max_request,
		.msi_ready = 1,
		.power_on = 1,
	};
	run_cycles(gateware, 4);
	gateware->in.power_on = 0;
	run_cycles(gateware, CYCLES_A_RUN);
}
