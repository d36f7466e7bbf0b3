/* The boards, and the bus that they sit on. */
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "tests/models/litepcie/standin/standin.h"
#include "tests/models/litepcie/store.h"

#define PAGE UINT64_C(4096)
#define LOW_BASE GiB
#define LOW_BYTES (32 * MiB)
#define HIGH_BITS 40
#define MESSAGE_ADDRESS 0xfee00000U

struct slot slots[MOST_BOARDS];

void standin_abort(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	fputs("litepcie stand-in: ", stderr);
	vfprintf(stderr, format, arguments);
	fputc('\n', stderr);
	va_end(arguments);
	abort();
}

void start_thread(void *(*run)(void *), void *argument)
{
	pthread_t thread;

	if (pthread_create(&thread, NULL, run, argument) != 0)
		standin_abort("cannot start a thread");
	pthread_detach(thread);
}

void slot_stepped(struct slot *slot)
{
	uint64_t runs = ++slot->steps * 197 % (2 * BOARD_TABLE_DEPTH);

	while (slot->is_hasty && runs-- && board_run(slot->board))
		;
}

/* The board's own threads may be waiting for a core meanwhile. */
void slot_pause(struct slot *slot, uint32_t microseconds)
{
	for (int i = 0; i < 16 && board_run(slot->board); i++)
		;
	usleep(MIN(microseconds, 1000));
}

struct window *window_open(struct slot *slot, void *host, uint64_t bytes, bool is_low,
			   struct peer *peer)
{
	for (uint64_t i = 0; i < WINDOWS && (!is_low || bytes <= LOW_BYTES / 2); i++) {
		struct window *w = &slot->windows[i];

		if (w->host)
			continue;
		pthread_rwlock_wrlock(&w->lock);
		w->host = host;
		w->bytes = bytes;
		w->bus = is_low ? LOW_BASE + i * LOW_BYTES : (i + 1) << HIGH_BITS;
		w->is_scattered = slot->is_scattered && !peer;
		w->peer = peer;
		pthread_rwlock_unlock(&w->lock);
		return w;
	}
	standin_abort("the bus has no room for another region");
}

void window_close(struct window *w)
{
	pthread_rwlock_wrlock(&w->lock);
	w->host = NULL;
	pthread_rwlock_unlock(&w->lock);
}

uint64_t window_bus(const struct window *w, uint64_t offset)
{
	return w->bus + offset + (w->is_scattered ? offset / PAGE * PAGE : 0);
}

void file_allocate(struct file *file, unsigned which, uint64_t bytes)
{
	int fd = file->memfds[which] = memfd_create("board", MFD_CLOEXEC);
	void *host = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (host == MAP_FAILED || ftruncate(fd, (off_t)bytes) < 0)
		standin_abort("cannot allocate buffers: %s", strerror(errno));
	file->windows[which] = window_open(file->slot, host, bytes, true, NULL);
}

void file_free_windows(struct file *file)
{
	for (unsigned i = 0; i < 2; i++) {
		struct window *w = file->windows[i];
		void *host = w ? w->host : NULL;

		if (!w)
			continue;
		window_close(w);
		if (w->peer)
			peer_close(w->peer);
		if (file->memfds[i] >= 0)
			munmap(host, w->bytes);
		close_fd(&file->memfds[i]);
	}
}

/* Returns the window, locked. */
static struct window *translate(struct slot *slot, uint64_t address, size_t length,
				uint64_t *ret_offset)
{
	uint64_t i = address >> 32 ? (address >> HIGH_BITS) - 1 : (address - LOW_BASE) / LOW_BYTES;
	struct window *w = &slot->windows[i % WINDOWS];
	uint64_t offset;

	pthread_rwlock_rdlock(&w->lock);
	offset = address - w->bus;
	if (w->is_scattered)
		offset = offset % (2 * PAGE) + length > PAGE
				 ? UINT64_MAX
				 : offset / (2 * PAGE) * PAGE + offset % PAGE;
	if (!w->host || offset > w->bytes || length > w->bytes - offset)
		standin_abort("DMA of %zu bytes at %#lx, where no region is", length,
			      (unsigned long)address);
	*ret_offset = offset;
	return w;
}

static void interrupt(void *context, unsigned vector)
{
	struct slot *slot = context;

	slot->vectors |= 1U << vector % 32;
	sem_post(&slot->interrupt);
}

static void spoil(struct slot *slot, uint8_t *data, size_t length)
{
	uint64_t at =
		slot->flip_end ? slot->flip_end - 1 - (slot->written += length) + length : length;

	if (at < length)
		data[at] ^= 0x10;
}

static void dma_write(void *slot, uint64_t address, const void *data, size_t length)
{
	struct window *w;
	uint64_t offset;

	if (address == MESSAGE_ADDRESS) {
		interrupt(slot, *(const uint8_t *)data);
		return;
	}
	w = translate(slot, address, length, &offset);
	store_as_device(w->host + offset, data, length);
	spoil(slot, w->host + offset, length);
	if (w->peer)
		peer_written(w->peer, offset, length);
	pthread_rwlock_unlock(&w->lock);
}

static void dma_read(void *slot, uint64_t address, void *data, size_t length)
{
	uint64_t offset;
	struct window *w = translate(slot, address, length, &offset);
	const uint8_t *aperture = w->peer ? peer_aperture(w->peer) : NULL;

	memcpy(data, (aperture ? aperture : w->host) + offset, length);
	pthread_rwlock_unlock(&w->lock);
}

static void fill_msix_table(struct board *board)
{
	const struct board_facts *facts = board_facts(board);

	for (uint32_t i = 0; facts->interrupts == BOARD_MSIX && i < 32; i++) {
		uint32_t entry[4] = { MESSAGE_ADDRESS, 0, i, 0 };

		for (uint32_t word = 0; word < 4; word++)
			board_write32(board, facts->msix_table + 16 * i + 4 * word, entry[word]);
	}
}

static bool take_trait(struct slot *slot, const char *word)
{
	const struct {
		const char *name;
		bool *is_on;
	} traits[] = { { "stock", &slot->is_stock },        { "no_vectors", &slot->has_no_vectors },
		       { "no_peers", &slot->has_no_peers }, { "scattered", &slot->is_scattered },
		       { "prompt", &slot->is_prompt },      { "copies", &slot->copies },
		       { "hasty", &slot->is_hasty } };

	for (size_t i = 0; i < ARRAY_SIZE(traits); i++)
		if (strcmp(word, traits[i].name) == 0)
			return *traits[i].is_on = true;
	return false;
}

static void plug_in(struct slot *slot, char *words)
{
	struct board_host host = {
		.context = slot, .write = dma_write, .read = dma_read, .interrupt = interrupt
	};
	struct board_options options = { 0 };
	const char *save = NULL;
	unsigned threads = 1;

	for (char *word; (word = strsep(&words, ","));) {
		if (strncmp(word, "save=", 5) == 0)
			save = word + 5;
		else if (strncmp(word, "read_ns=", 8) == 0)
			slot->read_ns = strtoull(word + 8, NULL, 10);
		else if (strncmp(word, "flip=", 5) == 0)
			slot->flip_end = strtoull(word + 5, NULL, 10) + 1;
		else if (strncmp(word, "threads=", 8) == 0)
			threads = (unsigned)strtoul(word + 8, NULL, 10);
		else if (*word && !take_trait(slot, word))
			board_parse(&options, word);
	}
	pthread_mutex_init(&slot->lock, NULL);
	pthread_mutex_init(&slot->interrupt_lock, NULL);
	sem_init(&slot->interrupt, 0, 0);
	for (size_t i = 0; i < WINDOWS; i++)
		pthread_rwlock_init(&slot->windows[i].lock, NULL);

	slot->board = board_new(&options, &host);
	if (save)
		board_save_map(slot->board, save);
	fill_msix_table(slot->board);
	if (!slot->is_stock)
		module_start(slot);
	board_start(slot->board, threads);
}

__attribute__((constructor)) static void start(void)
{
	const char *control = getenv("GPUDX_LITEPCIE_CONTROL"), *list = getenv("GPUDX_LITEPCIE");
	static char *text; /* options point into it */
	sigset_t all, before;
	char *rest;

	if (!list || strcmp(program_invocation_short_name, "gpudxd") != 0)
		return;
	/* Signals are for the daemon's own threads. */
	sigfillset(&all);
	sigdelset(&all, SIGSEGV);
	pthread_sigmask(SIG_BLOCK, &all, &before);
	rest = text = strdup(list);
	for (struct slot *slot = slots; rest && slot < slots + MOST_BOARDS; slot++)
		plug_in(slot, strsep(&rest, ";"));
	if (control)
		control_start(control);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
}
