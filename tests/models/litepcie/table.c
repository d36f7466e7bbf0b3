#include <inttypes.h>

#include "tests/models/litepcie/model.h"

void table_check(struct engine *engine, const struct descriptor *descriptor)
{
	struct board *board = engine->channel->board;

	if (descriptor->length == 0)
		board_breach(board, "a descriptor has length zero");
	if (descriptor->length % 4 || descriptor->address % 4)
		board_breach(board, "%u bytes at %#" PRIx64 " are not whole, aligned dwords",
			     descriptor->length, descriptor->address);
	if (engine->direction == BOARD_READER && descriptor->address % WORD_BYTES &&
	    descriptor->address % 64 + descriptor->length > 64)
		board_breach(board,
			     "a read at %#" PRIx64 " starts inside a word, and may be garbled",
			     descriptor->address);
	if (descriptor->dropped)
		board_breach(board, "a 32-bit design drops the upper address half %#x",
			     descriptor->dropped);
}

void table_push(struct engine *engine, uint32_t high, uint32_t low, uint32_t upper_address)
{
	struct board *board = engine->channel->board;
	uint32_t pushed = engine->pushed, level = pushed - engine->freed;
	struct descriptor descriptor = {
		.address = low,
		.length = high & 0xffffff,
		.is_quiet = high >> 24 & 1,
		.ignores_last = high >> 25 & 1,
		.is_first = level == 0,
	};

	if (engine->is_looping) {
		board_breach(board, "a push in loop mode is ignored");
		return;
	}
	if (level == BOARD_TABLE_DEPTH) {
		board_breach(board, "a push into a full table is lost");
		return;
	}
	if (board->layout.facts.address_bits == 64)
		descriptor.address |= (uint64_t)upper_address << 32;
	else
		descriptor.dropped = upper_address;
	engine->table[pushed % BOARD_TABLE_DEPTH] = descriptor;
	atomic_store_explicit(&engine->pushed, pushed + 1, memory_order_release);
}

void table_reset(struct engine *engine)
{
	engine->pushed = engine->freed = engine->taken = 0;
	engine->status = engine->channel->board->options.first_status;
	engine->has_lapped = false;
}

const struct descriptor *table_peek(const struct engine *engine)
{
	if (engine->taken == engine->pushed)
		return NULL;
	return &engine->table[engine->taken % BOARD_TABLE_DEPTH];
}

struct descriptor table_take(struct engine *engine)
{
	struct descriptor descriptor = engine->table[engine->taken++ % BOARD_TABLE_DEPTH];

	descriptor.is_looping = engine->is_looping;
	if (descriptor.is_looping) {
		engine->table[engine->pushed % BOARD_TABLE_DEPTH] = descriptor;
		engine->pushed++;
	}
	return descriptor;
}

uint32_t table_status_after(struct engine *engine, uint32_t status,
			    const struct descriptor *descriptor)
{
	if (descriptor->is_looping && descriptor->is_first) {
		status = (status & 0xffff0000) + (engine->has_lapped ? 0x10000 : 0);
		engine->has_lapped = true;
	} else if (!descriptor->is_looping &&
		   engine->channel->board->options.quirks & BOARD_SHORT_STATUS) {
		status = (status + 1) & 0xffff;
	} else {
		status++;
	}
	return status;
}

void table_retire(struct engine *engine, const struct descriptor *descriptor)
{
	engine->status = table_status_after(engine, engine->status, descriptor);
}
