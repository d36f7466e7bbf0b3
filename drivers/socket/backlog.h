/*
 * A socket that several queues take, and the latest of what it has received, in memory that no
 * tenant sees. Any reader may pump the socket; each then copies at its own pace, on its own worker.
 * The pump does not wait for a slow reader, who finds by the packets' numbers how many it missed.
 */
#pragma once

#include "drivers/socket/message.h"

#define BACKLOG_KEPT (12 * MiB) /* how far a reader may fall behind, with the entries' headers */

struct backlog;

/* A place in the stream: how much came before. */
struct backlog_mark {
	uint64_t bytes, packets;
};

struct backlog_entry {
	struct train train;
	uint8_t data[];
};

struct backlog_reader {
	struct backlog *backlog;
	int fd; /* signals each arrival to edge-triggered epoll, whoever pumps it */
	struct backlog_mark next;
	uint64_t end; /* in bytes, of what backlog_hold() found */

	/* Under the backlog's lock. */
	struct list link;
	uint64_t held; /* in bytes, where the entries begin that it may be reading */
};

/* Listens, unless others do already and may be joined. These two may block. */
int backlog_join(struct backlog_reader *reader, const struct udp_options *options, uid_t user,
		 struct error *error);

/* Returns how many packets were still waiting for the reader. */
uint64_t backlog_leave(struct backlog_reader *reader);

struct endpoint *backlog_endpoint(const struct backlog *backlog);

/* Moves a batch from the socket. Returns an enum poll_result. */
int backlog_pump(struct backlog *backlog);

/* Keeps the reader's entries whole until backlog_let_go(). Returns how many packets it missed. */
uint64_t backlog_hold(struct backlog_reader *reader);
void backlog_let_go(struct backlog_reader *reader);

/* Between those two: the next entry, or NULL; and stepping past it. */
const struct backlog_entry *backlog_peek(const struct backlog_reader *reader);
void backlog_advance(struct backlog_reader *reader);
