/*
 * What the daemon asks of a driver. A driver sees rings and URLs, never tenants or messages. To add
 * one, give it a folder and a line in table.c.
 */
#pragma once

#include <sys/types.h>

#include "common/url.h"
#include "dataplane/ring.h"

struct device {
	const struct driver *driver;
	char name[32];
	char description[128];
};

/* A queue as its driver sees it. */
struct channel {
	struct ring ring;

	/* open() fills in the rest. */
	void *state;
	int fd; /* signals each arrival to edge-triggered epoll; -1 if only the tenant makes work */
	char url[URL_ROOM];
	struct gpudx_address local;
	uint64_t burst_bytes;
	bool direct;
	char why[192]; /* why no better path was taken */
};

struct channel_request {
	const struct url *url; /* NULL only with `from` */
	struct channel *from;  /* tx: an rx channel of the same device, to send from its address */
	uid_t user;            /* channels of different users never share a port */
};

enum poll_result {
	POLL_IDLE,    /* nothing to do until `fd` or the tenant signals */
	POLL_BUSY,    /* did some work */
	POLL_BLOCKED, /* work is waiting for room, which nothing will signal */
};

struct driver {
	const char *name;
	const char *scheme;

	/* Describes the device that exists with no configuration. Optional. */
	void (*default_device)(struct device *device);

	/*
	 * These two run in a thread pool, beside calls for other channels, and may block. No worker
	 * has the channel meanwhile. After close(), the device no longer touches the ring.
	 */
	int (*open)(struct device *device, struct channel *channel,
		    const struct channel_request *request, struct error *error);
	void (*close)(struct channel *channel);

	/*
	 * On the channel's worker: does a bounded amount of work, and neither blocks nor allocates.
	 * Returns an enum poll_result, or -EPROTO or -EIO to end the queue.
	 */
	int (*poll[2])(struct channel *channel);

	/* On the control thread: updates the counters that poll() leaves alone. Optional. */
	void (*refresh)(struct channel *channel);
};

/* Ends with NULL. */
extern const struct driver *const drivers[];
