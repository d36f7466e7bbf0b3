/* Configurations named "t.conf", on a host with a few users and groups. */
#pragma once

#include "daemon/config/policy.h"
#include "tests/harness/check.h"

enum {
	ALICE = 1001,
	BOB = 1002,
	STAFF = 50,
	LAB = 60
};

extern const struct config_host sample_host;

/* The result is valid until the next call. */
const struct config *parsed(const char *text);

/* Fails the test unless the message starts with the file and `line`, and contains `words`. */
void assert_refused(const char *text, unsigned line, const char *words);

struct gpudx_address peer(const char *ip, uint32_t port);
