/*
 * A page of text that is redrawn in place. A thread of its own follows the keys, the window's size
 * and signals, and ends the process on q or Ctrl-C, so those work while the daemon is stuck.
 */
#pragma once

#include "common/error.h"

/* Whether standard output is a terminal that can move its cursor. */
bool screen_is_possible(void);

int screen_open(struct error *error);

/* Takes over `text`: printable UTF-8 lines, each with its newline. What does not fit is cut. */
void screen_show(char *text);

/* Restores the terminal, and leaves the last page on it. Does nothing if not open. */
void screen_close(void);
