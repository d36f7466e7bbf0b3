/*
 * Usage: vm-boards QTEST_FD [FD SLOT OPTIONS]...
 *
 * Model boards for a QEMU guest. It ends when QEMU does, or standard input. Each line of that is
 * "VERB SLOT NUMBER", and is answered with the board's counts in JSON. See obey() for the verbs.
 */
#include <err.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/fpga/guest/bus.h"
#include "tests/fpga/guest/function.h"

#define MAX_FUNCTIONS 8
#define RUNS_A_TURN 16

static struct function functions[MAX_FUNCTIONS];
static unsigned function_count;

static struct function *in_slot(unsigned long slot)
{
	for (unsigned i = 0; i < function_count; i++)
		if (functions[i].slot == slot)
			return &functions[i];
	errx(1, "no board is in slot %lu", slot);
}

static void report(struct function *function)
{
	struct board_counts counts;
	uint64_t wrong = 0;

	board_count(function->board, &counts);
	for (unsigned i = 0; i < BOARD_MAX_CHANNELS; i++)
		wrong += counts.streams[i][BOARD_READER].wrong_words;
	printf("{\"written\": %" PRIu64 ", \"read\": %" PRIu64 ", \"interrupts\": %" PRIu64
	       ", \"vectors\": %" PRIu64 ", \"faults\": %" PRIu64 ", \"wrong_words\": %" PRIu64
	       "}\n",
	       function->written, function->read, function->interrupts, function->vectors,
	       function->faults, wrong);
	fflush(stdout);
}

static bool obey(void)
{
	char line[80], *rest;
	struct function *function;
	uint64_t number;

	if (!fgets(line, sizeof(line), stdin) || !(rest = strchr(line, ' ')))
		return false;
	*rest++ = '\0';
	function = in_slot(strtoul(rest, &rest, 0));
	number = strtoull(rest, NULL, 0);

	if (strcmp(line, "iommu") == 0) {
		bus_find_iommu();
	} else if (strcmp(line, "vanish") == 0) {
		board_vanish(function->board);
		function->is_gone = true;
	} else if (strcmp(line, "deaf") == 0) {
		function->is_deaf = number;
	} else if (strcmp(line, "spoil") == 0) {
		function->is_spoiled = number;
	} else if (strcmp(line, "high") == 0) {
		function->has_high_vectors = number;
	} else if (strcmp(line, "limit") == 0) {
		function->limit = number;
	} else if (strcmp(line, "count") != 0) {
		errx(1, "unknown verb '%s'", line);
	}
	report(function);
	return true;
}

/* Returns how long to wait for QEMU, in nanoseconds. A board may be busy only with waiting. */
static long run_boards(void)
{
	long wait = 100000000;

	for (struct function *f = functions; f < functions + function_count; f++) {
		uint64_t before = f->written + f->read;
		bool is_busy = true;

		for (int i = 0; i < RUNS_A_TURN && is_busy; i++)
			is_busy = f->written < f->limit && board_run(f->board);
		if (f->written + f->read != before)
			wait = 0;
		else if (is_busy && wait)
			wait = 100000;
	}
	return wait;
}

int main(int argc, char **argv)
{
	struct pollfd fds[2 + MAX_FUNCTIONS] = { { .fd = 0, .events = POLLIN },
						 { .events = POLLIN } };

	if (argc % 3 != 2 || argc / 3 > MAX_FUNCTIONS)
		errx(2, "usage: vm-boards QTEST_FD [FD SLOT OPTIONS]...");
	fds[1].fd = (int)strtol(argv[1], NULL, 0);
	bus_connect(fds[1].fd);
	for (char **word = argv + 2; *word; word += 3) {
		int fd = (int)strtol(word[0], NULL, 0);

		fds[2 + function_count] = (struct pollfd){ .fd = fd, .events = POLLIN };
		function_init(&functions[function_count++], fd, strtoul(word[1], NULL, 0), word[2]);
	}

	for (;;) {
		struct timespec wait = { .tv_nsec = run_boards() };

		if (ppoll(fds, 2 + function_count, &wait, NULL) < 0)
			err(1, "poll");
		if ((fds[1].revents && !bus_drain()) || (fds[0].revents && !obey()))
			return 0;
		for (unsigned i = 0; i < function_count; i++)
			if (fds[2 + i].revents && !function_serve(&functions[i]))
				return 0;
	}
}
