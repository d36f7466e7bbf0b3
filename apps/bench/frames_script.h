/* The receivers that are written in Python. They take and give JSON, an object a line. */
#pragma once

#include <jansson.h>
#include <stdio.h>
#include <sys/types.h>

#include "frames_send.h"

struct script {
	const char *name;
	pid_t pid;
	FILE *lines;
};

/* A path in the install that this program belongs to; valid until the next call. */
const char *installed(const char *folder, const char *name);

/* Whether `python3` has all of the modules in "A, B". If not, reports the case as skipped. */
bool python_has(const char *modules);

/* Runs the installed script `name` with up to 16 arguments, which end with NULL. */
void script_start(struct script *script, const char *name, const char *const *arguments);

/* The same for any program. */
void script_start_program(struct script *script, const char *name, const char *const *argv);

/* Ends its input, and fails the case unless it then exits with 0. */
void script_stop(struct script *script);

/* Frees `request`. */
void script_ask(struct script *script, json_t *request);

/* The caller frees the answer. */
json_t *script_answer(struct script *script);

/* Fails the case unless the answer has it. */
uint64_t answer_number(const json_t *answer, const char *key);

/* Reads {"ports": [...]}. */
void script_take_ports(struct script *script, struct trial *trial);

/* Fails the case unless the answer's "checksum", a decimal string, is the trial's. */
void answer_check_sum(const json_t *answer, const struct trial *trial);
