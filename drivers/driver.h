/*
 * What the daemon asks of a driver. A driver sees rings and URLs, never tenants or messages. To add
 * one, give it a folder and a name in meson.build; see plugin.h if it has heavy dependencies.
 */
#pragma once

#include <string.h>
#include <sys/types.h>

#include "common/url.h"
#include "dataplane/destinations.h"
#include "dataplane/ring.h"
#include "drivers/memory.h"
#include "drivers/rma/doorbell.h"
#include "drivers/settings.h"

#define CHANNEL_SAVED_BYTES 4096

/* This option asks to take a stream together with other users, so policy judges it. */
#define FANOUT_KEY "fanout"
#define FANOUT_TO_ALL_USERS "all"

struct device {
	const struct driver *driver;
	char name[32];
	char interface[IF_NAMESIZE]; /* may be empty */
	char description[128];
	struct settings settings;
	enum doorbell doorbell; /* as configured */
	char handed_over[192];  /* why the configured driver left it to this one, or empty */
	void *state; /* the driver's, from describe() on; its queues share it across threads */
	/* From describe() on, for any thread. `level` is one of syslog's. */
	void (*log)(int level, const char *format, ...) PRINTF_LIKE(2, 3);
};

/* Of a NIC's port. */
struct device_status {
	uint64_t link_up;
	uint64_t nic_drops;    /* frames that the NIC had no room for */
	uint64_t kernel_drops; /* frames for the kernel, past the rate at which it gets them */
	bool has_no_port;      /* so the rest means nothing */
};

/* NULL if the key is unset. */
static inline const char *device_setting(const struct device *device, const char *key)
{
	for (unsigned i = 0; i < MAX_SETTINGS; i++)
		if (strcmp(device->settings.list[i].key, key) == 0)
			return device->settings.list[i].value;
	return NULL;
}

/* A queue as its driver sees it. */
struct channel {
	struct ring ring;
	void *saved;     /* CHANNEL_SAVED_BYTES that outlive the daemon; zeroed at open() */
	uint32_t budget; /* tx: the most packets that this poll() should send; at least 1 */
	struct destinations destinations; /* tx: where a packet's own peer may be */
	/*
	 * The ring's data area if that is in GPU memory; `ring.shared.data` is then NULL. It has
	 * `data_bytes` rounded up to whole GPU pages, all the channel's to use. In either memory,
	 * an rx payload may start at any offset, but kernels read it fastest at a multiple of 16.
	 */
	const struct memory *gpu_data;

	/* open() and resume() fill in the rest. */
	void *state;
	int (*poll)(struct channel *channel); /* in place of the driver's; optional */
	/*
	 * On the worker, as it ends the queue: for a device that goes on unpolled. Such a one is
	 * also polled while it is over its rate, with a `budget` of 0. Optional.
	 */
	void (*silence)(struct channel *channel);
	int fd; /* signals each arrival to edge-triggered epoll; -1 if only the tenant makes work */
	int kept_fd; /* what resume() will need, or -1; a channel may have the same as its `from` */
	char url[URL_ROOM];
	struct gpudx_address local;
	uint64_t burst_bytes;
	uint64_t stage_bytes; /* of host memory beside the ring, for the tenant's quota */
	/* The device itself reads or writes the kind of memory that the tenant chose. */
	bool direct;
	char why[192]; /* why no better path was taken */
};

struct channel_request {
	const struct url *url; /* NULL only for a tx channel that was opened with `from` */
	/* open(): an rx channel to send from; resume(): an earlier channel with our kept_fd */
	struct channel *from;
	uid_t user;      /* different users share a port only by multicast or FANOUT_TO_ALL_USERS */
	bool is_for_gpu; /* kernels use the queue, wherever its data lies */
	/* For tx: policy's, in payload bytes a second, or 0; the worker enforces it. */
	uint64_t send_rate;
};

enum poll_result {
	POLL_IDLE,    /* nothing to do until `fd` or the tenant signals */
	POLL_BUSY,    /* did some work */
	POLL_BLOCKED, /* work is waiting for room, which nothing will signal */
};

struct driver {
	const char *name;
	const char *scheme; /* of its packet queues, or NULL if it has none */

	uint32_t tx_alignment; /* of each buffer in a tx ring, if the device needs more than 16 */
	uint32_t stage_bytes;  /* the most that a channel has */

	const char *default_device; /* the name of one that exists with no configuration, or NULL */

	/* Its own keys, up to one with no name, and a check of a whole section. Both optional. */
	const struct driver_key *keys;
	int (*check)(const struct device *device, struct error *error);
	bool owns_interface; /* a section must name one, which no other such section has */

	/*
	 * At the start, before describe(). If this host cannot run the driver, it rewrites the
	 * device's `settings` for another, says why, and returns that one's name. Optional.
	 */
	const char *(*hand_over)(struct device *device, struct error *why);

	/* Once for each device, at the start. */
	void (*describe)(struct device *device);

	/* Its RMA queues, or NULL. All that follows is for packet queues alone. */
	const struct rma_driver *rma;

	/*
	 * Whether a configured device takes a URL of this scheme. The default one takes the rest.
	 */
	bool (*claims)(const struct device *device, const struct url *url,
		       enum direction direction);

	/*
	 * Whether the device might reach GPU memory; it does not block. If so, a GPU queue is first
	 * opened with `gpu_data`, and only if that fails with -EOPNOTSUPP, again without. The error
	 * is then the queue's `why`, unless the second open() gives its own. Optional.
	 */
	bool (*may_reach_gpus)(const struct device *device, enum direction direction,
			       struct error *why);

	/*
	 * These two run in a thread pool, beside calls for other channels, and may block. No worker
	 * has the channel meanwhile. After close(), the device no longer touches the ring.
	 */
	int (*open)(struct device *device, struct channel *channel,
		    const struct channel_request *request, struct error *error);
	void (*close)(struct channel *channel);

	/*
	 * Takes up a channel that an earlier daemon left at any instruction, with the ring at its
	 * last checkpoint: delivers or counts what was in flight. `kept_fd` is open, and becomes
	 * the driver's if it succeeds; given `from`, it is -1. Optional: if it is absent or fails,
	 * the queue ends with -ENETRESET, and the tenant can open it again. So does any with
	 * `gpu_data`.
	 */
	int (*resume)(struct device *device, struct channel *channel,
		      const struct channel_request *request, struct error *error);

	/*
	 * On the channel's worker: does a bounded amount of work, and neither blocks nor allocates.
	 * Returns an enum poll_result, or -EPROTO or -EIO to end the queue.
	 */
	int (*poll[2])(struct channel *channel);

	/* On the control thread: updates the counters that poll() leaves alone. Optional. */
	void (*refresh)(struct channel *channel);

	/* On the control thread, for reports and metrics. Optional. */
	struct device_status (*status)(const struct device *device);
};

static inline struct device_status device_status(const struct device *device)
{
	return device->driver->status ? device->driver->status(device)
				      : (struct device_status){ .has_no_port = true };
}

/* Those built in. Ends with NULL. */
extern const struct driver *const drivers[];
