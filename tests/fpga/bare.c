/* For gpudx-bench fpga: the model's Writer, fed straight through its registers. */
#include <sched.h>
#include <string.h>

#include "apps/bench/fpga_bare.h"
#include "common/util.h"
#include "tests/models/litepcie/board.h"
#include "tests/models/litepcie/store.h"

#define NO_INTERRUPT_NO_LAST (3U << 24)

static void dma_write(void *context, uint64_t address, const void *data, size_t length)
{
	store_as_device(((struct bare_board *)context)->memory + address, data, length);
}

static void dma_read(void *context, uint64_t address, void *data, size_t length)
{
	memcpy(data, ((struct bare_board *)context)->memory + address, length);
}

static uint32_t find(const struct board *board, const char *name)
{
	return (uint32_t)board_lookup(board, "pcie_dma0_writer_%s", name);
}

void *bare_board_run(void *argument)
{
	struct bare_board *bare = argument;
	struct board *board = board_new(
		&(struct board_options){ .is_bulk = true },
		&(struct board_host){ .context = bare, .write = dma_write, .read = dma_read });
	uint32_t value = find(board, "table_value"), push = find(board, "table_we");
	uint32_t status = find(board, "table_loop_status");
	uint64_t pushed = 0, written = 0;

	board_write32(board, find(board, "table_loop_prog_n"), 0);
	board_write32(board, find(board, "enable"), 1);
	board_start(board, bare->threads);
	while (!__atomic_load_n(&bare->stop, __ATOMIC_ACQUIRE)) {
		uint64_t limit = MIN(__atomic_load_n(&bare->allowed, __ATOMIC_ACQUIRE),
				     written + MIN(bare->buffers, BOARD_TABLE_DEPTH));

		if (pushed == limit)
			sched_yield();
		for (; pushed < limit; pushed++) {
			board_write32(board, value, NO_INTERRUPT_NO_LAST | bare->buffer_bytes);
			board_write32(board, value + 4,
				      (uint32_t)(pushed % bare->buffers) * bare->buffer_bytes);
			board_write32(board, push, 0);
		}
		written += board_read32(board, status) - (uint32_t)written;
		__atomic_store_n(&bare->written, written, __ATOMIC_RELEASE);
	}
	board_free(board);
	return NULL;
}
