/* The daemon's state. It belongs to the control thread, which runs the libuv loop. */
#pragma once

#include <sys/epoll.h>
#include <uv.h>

#include "common/list.h"
#include "daemon/config/topology.h"
#include "daemon/record.h"
#include "daemon/worker.h"

#define POOL_THREADS 16
#define DEVICE_SLOTS 40
#define LATENCY_BUCKETS 10

struct worker_slot {
	struct worker *worker;
	int node;
	unsigned queues;
	bool stuck; /* at the watchdog's last look */
};

struct device_slot {
	struct device device;
	struct worker_slot *workers; /* its own, or those of all default devices */
	unsigned worker_count;
	unsigned queues;
	struct list closing;     /* queues between queue_unlist() and queue_free() */
	struct counters *closed; /* of the queues that are gone, by queue_kind() */
};

/* The live part of the daemon's record: no id is used twice, and no total falls. */
struct daemon_live {
	uint64_t last_tenant, last_queue, last_region;
	struct {
		char name[32];
		struct counters closed[3];
	} devices[DEVICE_SLOTS];
};

struct daemon_stats {
	uint64_t refusals[RULES];
	uint64_t requests[LATENCY_BUCKETS + 1], request_ns;
	uint64_t queues_resumed, queues_ended; /* at the start */
	bool reload_failed;
};

struct daemon {
	uv_loop_t loop;
	uint64_t started; /* on gpudx_now() */
	time_t start_time;
	struct record record;
	struct daemon_live *live;
	struct daemon_stats stats;
	bool leaving; /* for the next daemon to take over */

	struct config *config;
	struct config *first_config; /* which set up the devices and workers */
	uint64_t reloads_begun, reload_applied;
	struct listener *listener;
	struct metrics *metrics;

	struct topology topology;
	struct worker_slot workers[MAX_WORKERS];
	unsigned worker_count;
	struct device_slot devices[DEVICE_SLOTS];
	unsigned device_count;

	struct list users;
	struct list connections;
	struct list tenants; /* the connections that said hello; by id */
	struct list queues;  /* by id */
	unsigned connection_count;
	unsigned pooled_peer_jobs; /* of tenants with RMA peers */
};

/* Ids are given out before a job and listed after it, so they come a little out of order. */
#define list_insert_by_id(head, item, member)                                                      \
	do {                                                                                       \
		struct list *before_ = (head);                                                     \
		while (before_->prev != (head) &&                                                  \
		       CONTAINER_OF(before_->prev, __typeof__(*(item)), member)->id > (item)->id)  \
			before_ = before_->prev;                                                   \
		list_append(before_, &(item)->member);                                             \
	} while (0)

/*
 * uv_poll_start() for reading, or false. libuv adds the descriptor to its epoll set later, and
 * aborts if the kernel has no room for it; but it accepts one that is there already.
 */
static inline bool watch_readable(uv_poll_t *handle, int fd, uv_poll_cb on_readable)
{
	struct epoll_event event = { .events = EPOLLIN, .data.fd = fd };

	uv_poll_start(handle, UV_READABLE, on_readable);
	if (epoll_ctl(uv_backend_fd(handle->loop), EPOLL_CTL_ADD, fd, &event) == 0 ||
	    errno == EEXIST)
		return true;
	uv_poll_stop(handle);
	return false;
}

/* devices.c */

/* This host and its drivers, for config_load(). */
extern const struct config_host daemon_host;

/* Sets up the default and the configured devices, and starts their workers. */
int devices_start(struct daemon *daemon, unsigned default_workers, struct error *error);

/* Checks that the configuration's CPUs are there, as devices_start() would. */
int devices_check(struct daemon *daemon, struct error *error);

void devices_stop(struct daemon *daemon);

/* NULL if none takes it. */
struct device_slot *device_for(struct daemon *daemon, const struct url *url,
			       enum direction direction);
struct device_slot *device_named(struct daemon *daemon, const char *name);

/* The device's least busy worker, on the node of CPU `near_cpu` - 1 if it has one there. */
struct worker_slot *device_worker(const struct daemon *daemon, const struct device_slot *device,
				  uint32_t near_cpu);

/* restore.c */

/* Loads the daemon's record, or makes one. */
int restore_daemon(struct daemon *daemon, struct error *error);

/* Takes up all tenants of the last daemon, and discards what cannot be. */
void restore_tenants(struct daemon *daemon);
