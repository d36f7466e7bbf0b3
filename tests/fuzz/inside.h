/* A whole gpudxd on threads of this process, in a network namespace that has only loopback. */
#pragma once

#include <sys/types.h>

#include "fuzz.h"

/* What its configuration allows each user. */
#define QUOTA_QUEUES 5
#define QUOTA_BYTES (5 * MiB) /* one RMA queue fits */
#define FIRST_PORT 1024

/* It serves these and root, who is limited too. */
#define ALICE 1000
#define BOB 1001
#define STRANGER 1002

/* Call it while the process has one thread. */
void inside_start(void);

/* Returns a connection that the daemon has accepted or refused, and takes to be from `uid`. */
int inside_connect(uid_t uid);

unsigned inside_descriptors(void);
