/* LitePCIe's own driver, without its interrupts. Arguments are bytes here, as its ABI lays them. */
#include <string.h>

#include "tests/models/litepcie/standin/standin.h"

#define BUFFERS 256
#define BUFFER_BYTES (STOCK_BYTES / BUFFERS)
#define IGNORES_LAST (1U << 25)

static const char *const engines[] = { "writer", "reader" };

static void set(const struct file *file, unsigned direction, const char *name, uint32_t after,
		uint32_t value)
{
	struct board *board = file->slot->board;
	int64_t at =
		board_lookup(board, "pcie_dma%u_%s_%s", file->channel, engines[direction], name);

	board_write32(board, (uint32_t)at + after, value);
}

static void stop(struct file *file, unsigned direction)
{
	set(file, direction, "table_loop_prog_n", 0, 0);
	set(file, direction, "table_reset", 0, 1);
	slot_pause(file->slot, 1000);
	set(file, direction, "enable", 0, 0);
	set(file, direction, "table_reset", 0, 1);
	slot_pause(file->slot, 1000);
}

static void start(struct file *file, unsigned direction)
{
	stop(file, direction);
	for (uint64_t i = 0; i < BUFFERS; i++) {
		set(file, direction, "table_value", 0, IGNORES_LAST | BUFFER_BYTES);
		set(file, direction, "table_value", 4,
		    (uint32_t)window_bus(file->windows[direction], i * BUFFER_BYTES));
		set(file, direction, "table_we", 0, 0);
	}
	set(file, direction, "table_loop_prog_n", 0, 1);
	set(file, direction, "enable", 0, 1);
}

void stock_open(struct file *file)
{
	pthread_mutex_lock(&file->slot->lock);
	for (unsigned direction = 0; direction < 2; direction++) {
		file_allocate(file, direction, STOCK_BYTES);
		/* They outlive a file, with whatever its program left. */
		memset(file->windows[direction]->host, 0xdb, STOCK_BYTES);
	}
	pthread_mutex_unlock(&file->slot->lock);
}

static void access_register(struct slot *slot, uint32_t *words)
{
	struct board *board = slot->board;
	uint32_t offset = words[0] % BOARD_BAR_BYTES;

	if ((uint8_t)words[2])
		board_write32(board, offset, words[1]);
	else
		words[1] = board_read32(board, offset);
	slot_stepped(slot);
}

/* Requests, releases and answers, each for the Reader and then the Writer. */
static void lock(struct file *file, uint8_t *bytes)
{
	pthread_mutex_lock(&file->slot->lock);
	for (unsigned i = 0; i < 2; i++) {
		struct file **holder = &file->slot->running[file->channel][!i];

		bytes[4 + i] = !bytes[i] || !*holder;
		if (bytes[i] && !*holder)
			*holder = file;
	}
	pthread_mutex_unlock(&file->slot->lock);
}

int stock_ioctl(struct file *file, unsigned long request, void *argument)
{
	static const uint64_t buffers[] = { 0,           BUFFER_BYTES, BUFFERS,
					    STOCK_BYTES, BUFFER_BYTES, BUFFERS };
	struct board *board = file->slot->board;
	uint8_t *bytes = argument;

	if (request == 0xc00c5300)
		access_register(file->slot, argument);
	else if (request == 0x40015314)
		board_write32(
			board,
			(uint32_t)board_lookup(board, "pcie_dma%u_loopback_enable", file->channel),
			bytes[0]);
	else if (request == 0xc0185315 || request == 0xc0185316)
		(bytes[0] ? start : stop)(file, request == 0xc0185316);
	else if (request == 0x80305318)
		memcpy(argument, buffers, sizeof(buffers));
	else if (request == 0xc0065319)
		lock(file, bytes);
	else
		return -ENOTTY;
	if (!file->slot->is_gone)
		return 0;
	/* The worst order: the daemon hears of a removal only once its buffers have gone. */
	pthread_mutex_lock(&file->slot->lock);
	pthread_mutex_unlock(&file->slot->lock);
	return -ENODEV;
}

void stock_close(struct file *file)
{
	for (unsigned direction = 0; direction < 2; direction++) {
		if (file->slot->running[file->channel][direction] != file)
			continue;
		stop(file, direction);
		file->slot->running[file->channel][direction] = NULL;
	}
}

/* It takes the buffers out of every mapping, and a touch then raises SIGBUS. */
void stock_remove(struct slot *slot)
{
	pthread_mutex_lock(&slot->lock);
	slot->is_gone = true;
	board_vanish(slot->board);
	for (unsigned channel = 0; channel < BOARD_MAX_CHANNELS; channel++)
		for (unsigned direction = 0; direction < 2; direction++) {
			const struct file *file = slot->running[channel][direction];

			if (file && ftruncate(file->memfds[direction], 0) < 0)
				standin_abort("cannot take the buffers away: %s", strerror(errno));
		}
	pthread_mutex_unlock(&slot->lock);
}
