/*
 * What a test does to a board. Each message on the socket is a command, and is answered with the
 * board's counts as JSON:
 *   count BOARD
 *   allow BOARD CHANNEL DIRECTION BYTES   see board_allow()
 *   remove BOARD
 */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "tests/models/litepcie/standin/standin.h"

static int listener;

static struct slot *obey(char *command)
{
	char *at = command + strcspn(command, " ");
	uint64_t numbers[4];
	struct slot *slot;

	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
		numbers[i] = strtoull(at, &at, 10);
	slot = &slots[numbers[0] % MOST_BOARDS];
	if (!slot->board)
		standin_abort("there is no board for '%s'", command);
	if (strncmp(command, "allow ", 6) == 0) {
		board_allow(slot->board, (unsigned)numbers[1], (enum board_direction)numbers[2],
			    numbers[3]);
	} else if (strncmp(command, "remove ", 7) == 0) {
		(slot->is_stock ? stock_remove : module_remove)(slot);
	} else if (strncmp(command, "count ", 6) != 0) {
		standin_abort("'%s' is no command", command);
	}
	return slot;
}

static void answer(int fd, struct slot *slot)
{
	struct board_counts counts;
	char text[4096], *at = text;

	board_count(slot->board, &counts);
	at += sprintf(at,
		      "{\"reads\": %" PRIu64 ", \"writes\": %" PRIu64 ", \"interrupts\": %" PRIu64
		      ", \"steps\": %" PRIu64 ", \"channels\": [",
		      counts.reads, counts.writes, counts.interrupts, slot->steps);
	for (unsigned i = 0; i < board_facts(slot->board)->channels; i++)
		at += sprintf(at,
			      "%s{\"written\": %" PRIu64 ", \"sunk\": %" PRIu64
			      ", \"wrong_words\": %" PRIu64 ", \"marks\": %" PRIu64 "}",
			      i ? ", " : "", counts.streams[i][BOARD_WRITER].bytes,
			      counts.streams[i][BOARD_READER].bytes,
			      counts.streams[i][BOARD_READER].wrong_words,
			      counts.streams[i][BOARD_READER].marks);
	at += sprintf(at, "]}");
	send(fd, text, (size_t)(at - text), MSG_NOSIGNAL);
}

static void *serve(void *unused)
{
	for (int fd; (fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC)) >= 0; close(fd)) {
		char command[128];

		for (ssize_t size; (size = recv(fd, command, sizeof(command) - 1, 0)) > 0;) {
			command[size] = '\0';
			answer(fd, obey(command));
		}
	}
	return unused;
}

void control_start(const char *path)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	snprintf(address.sun_path, sizeof(address.sun_path), "%s", path);
	unlink(path);
	listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	if (listener < 0 || bind(listener, (struct sockaddr *)&address, sizeof(address)) < 0 ||
	    listen(listener, 8) < 0)
		standin_abort("cannot listen at %s: %s", path, strerror(errno));
	start_thread(serve, NULL);
}
