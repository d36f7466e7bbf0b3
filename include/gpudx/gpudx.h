/*
 * libgpudx: packet queues and memory regions, served by gpudxd.
 *
 * A call that fails returns a negative errno value, leaves its outputs alone, and stores a sentence
 * for gpudx_last_error(). The library prints nothing and installs no signal handler. Any call may
 * run in any thread beside any other, except that nothing may be using an object while it is being
 * closed. Handles do not survive fork().
 *
 * A struct that starts with `size` grows at its end: zero it, and set `size` to its sizeof. What
 * <gpudx/detail/> declares is not for programs to use.
 *
 * Every wait, here and in <gpudx/device.cuh>, can end with:
 *   -ETIMEDOUT     the timeout passed; the queue is fine
 *   -ECANCELED     gpudx_queue_stop() was called
 *   -ESHUTDOWN     the daemon was stopped
 *   -ECONNRESET    the daemon died, or systemd stopped it for good
 *   -ECONNABORTED  an administrator evicted this tenant
 *   -EACCES        a new policy forbids the queue or the tenant
 *   -ENETRESET     the queue could not be kept over a restart: see gpudx_queue_reopen()
 *   -EPROTO        this process damaged the ring
 *   -EIO           the device failed
 *   -ENODATA       a file has ended
 *   -EBADMSG       a file is cut short or damaged
 *   -ENOMSG        a file has none of the flows that were chosen
 *   -EMSGSIZE      a file has a frame that is larger than the ring
 * All but the first are final. Packets that an rx ring already holds are delivered before any
 * status except -ECANCELED.
 */
#ifndef GPUDX_H
#define GPUDX_H

#include <stddef.h>

#include <gpudx/packet.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

struct gpudx_tenant;
struct gpudx_queue;
struct gpudx_region;

const char *gpudx_version(void);

/* Why this thread's latest failed call failed, and what to do about it. */
const char *gpudx_last_error(void);

/* Describes a status that a kernel got from a wait. */
const char *gpudx_strerror(int status);

/* For inline calls and bindings: makes `message` the last error, and returns `status`. */
int gpudx_set_error(int status, const char *message);

/*
 * Becomes a tenant. `name` shows in gpudxctl and metrics; NULL means the program's name. The socket
 * is $GPUDX_SOCKET, else that of this user's own daemon, else the system's.
 */
int gpudx_connect(const char *name, struct gpudx_tenant **ret);

/* Closes the tenant's remaining queues and regions too. Takes NULL. */
void gpudx_disconnect(struct gpudx_tenant *tenant);

/* "The GPU" is that of the calling thread's CUDA context, or device 0 if it has none. */
enum gpudx_memory {
	GPUDX_MEMORY_HOST, /* for CPU code */
	GPUDX_MEMORY_GPU,  /* for kernels; -ENODEV without a GPU */
	GPUDX_MEMORY_AUTO, /* the GPU if there is one; gpudx_queue_get_info() tells which */
};

/* Queues */

enum gpudx_queue_flags {
	/* The worker never sleeps on this queue: the lowest latency, for the price of a core. */
	GPUDX_QUEUE_BUSY_POLL = 1 << 0,
	/* Fail with -EOPNOTSUPP unless the device itself reads and writes the queue's memory. */
	GPUDX_QUEUE_REQUIRE_DIRECT = 1 << 1,
};

/* Zero means the default in every field but `size`, and NULL options mean all defaults. */
struct gpudx_queue_options {
	size_t size;         /* sizeof this struct */
	uint32_t memory;     /* enum gpudx_memory */
	uint32_t flags;      /* enum gpudx_queue_flags */
	uint32_t slots;      /* packets that the ring holds; rounded up to a power of two */
	uint32_t max_packet; /* tx: room in each slot; default GPUDX_MAX_PACKET */
	uint64_t ring_bytes; /* payload that the ring holds; default 16 MiB. On tx, `slots` wins */
	struct gpudx_queue *from; /* tx: send from this rx queue's address and port */
};

/*
 * Receives what is sent to `url`, such as "udp://0.0.0.0:4991". Port 0 picks a free port.
 * "fpga://NAME/CHANNEL" is a board's DMA channel, and each of its buffers is a packet.
 *
 * "file:PATH[?flow=...]" reads a pcap, pcapng or VDIF file instead, as fast as its packets are
 * given back, and aligns them to 16 bytes. That needs no daemon, so `tenant` may be NULL.
 * "file:PATH?raw=BYTES" cuts any file into packets of that size.
 */
int gpudx_rx_open(struct gpudx_tenant *tenant, const char *url,
		  const struct gpudx_queue_options *options, struct gpudx_queue **ret);

/* Sends to `url`, or to a packet's own `peer`. With `options->from`, `url` may be NULL. */
int gpudx_tx_open(struct gpudx_tenant *tenant, const char *url,
		  const struct gpudx_queue_options *options, struct gpudx_queue **ret);

/* Ends every wait on the queue, now and later, with -ECANCELED. Safe in a signal handler. */
void gpudx_queue_stop(struct gpudx_queue *q);

/* Gives a tx queue up to a second to drain. No kernel may still use the queue. Takes NULL. */
void gpudx_queue_close(struct gpudx_queue *q);

/*
 * After -ENETRESET: opens the queue again in the same handle, with the same options and port. As
 * for closing, nothing may be using it. Loans, descriptors, the fd and gpudx_queue_get_info()'s
 * strings are void, and the counters start over. Reopen an rx queue before those that send from it.
 */
int gpudx_queue_reopen(struct gpudx_queue *q);

/* The strings live as long as the queue. */
struct gpudx_queue_info {
	size_t size;     /* sizeof this struct */
	uint64_t id;     /* as gpudxctl shows it; 0 for a file */
	uint32_t memory; /* GPUDX_MEMORY_HOST or GPUDX_MEMORY_GPU */
	uint32_t slots;
	uint64_t ring_bytes;
	uint64_t burst_bytes; /* rx: what the device holds without loss until a worker comes by */
	struct gpudx_address local;
	const char *url;      /* numeric, with the port that was picked */
	const char *driver;   /* as configured, such as "socket" or "dpdk"; or "file" */
	const char *data;     /* "staged", or "direct": the device itself reaches `memory` */
	const char *doorbell; /* who posts to the device: "cpu", "gpu" or "dpa" */
	const char *why;      /* why no better path was taken, or "" */
};

int gpudx_queue_get_info(const struct gpudx_queue *q, struct gpudx_queue_info *info);

/* Everything offered to a queue ends up in `packets` or in `dropped`. */
struct gpudx_queue_stats {
	size_t size;      /* sizeof this struct */
	uint64_t packets; /* rx: put in the ring; tx: handed to the device */
	uint64_t bytes;
	uint64_t dropped;             /* for any cause, even one that has no field below */
	uint64_t dropped_ring_full;   /* rx: the tenant was too slow */
	uint64_t dropped_kernel;      /* rx: the socket buffer overflowed, or a checksum was bad */
	uint64_t dropped_too_large;   /* more than the slot or the network takes */
	uint64_t dropped_unreachable; /* tx: no destination, no route to it, or no link */
	uint64_t dropped_refused;     /* tx: policy or a firewall forbids the destination */
	uint64_t dropped_truncated;   /* file: cut by the capture's snap length */
	uint64_t dropped_fragments;   /* IP fragments: a file lacks some, or a NIC driver got one */
	uint64_t dropped_malformed;   /* a driver refused its form or length; gpudxctl says why */
	uint64_t dropped_too_far;     /* tx: its time was beyond GPUDX_SEND_HORIZON */
	uint64_t dropped_underrun;    /* tx: buffers that a looping board sent without a packet */
};

/* Asks the daemon, so keep it off the fast path. */
int gpudx_queue_get_stats(struct gpudx_queue *q, struct gpudx_queue_stats *stats);

#define GPUDX_MAX_FLOWS 256

/* What went to one destination in a capture. */
struct gpudx_flow {
	size_t size;             /* sizeof this struct; of an array, set the first one's */
	struct gpudx_address to; /* zeros for eCPRI over Ethernet */
	uint64_t packets;
	char name[80]; /* as flow= takes it */
};

/*
 * Lists up to `max` of the flows that a file has shown so far, chosen or not, most packets first.
 * Returns how many there are: 0 if the queue is not a capture's. Past GPUDX_MAX_FLOWS, new flows
 * displace the smallest, and counts may be too low.
 */
int gpudx_queue_get_flows(struct gpudx_queue *q, struct gpudx_flow *flows, unsigned max);

/*
 * Fills in a descriptor of a GPU queue, for <gpudx/device.cuh>. Pass GPUDX_DESCRIPTOR_VERSION: the
 * result has exactly that layout, or the call fails with -EPROTONOSUPPORT.
 */
int gpudx_queue_get_descriptor(const struct gpudx_queue *q, uint32_t version,
			       struct gpudx_descriptor *ret);

/* The data path of host queues. It makes system calls only to sleep, or to wake a sleeper. */

/* Borrows 1 to `max` received packets, in order, and returns how many. */
int gpudx_recv(struct gpudx_queue *rx, struct gpudx_packet *packets, unsigned max,
	       uint64_t timeout_ns);

/* Borrows 1 to `max` empty buffers and returns how many. Packets leave in this order. */
int gpudx_reserve(struct gpudx_queue *tx, struct gpudx_packet *packets, unsigned max,
		  uint64_t timeout_ns);

/*
 * Sends reserved packets. One with a `time_ns` waits until then, as do those behind it. One with
 * too large a `size` is dropped, and -EMSGSIZE returned. Do not change their `data`.
 */
int gpudx_send(struct gpudx_queue *tx, const struct gpudx_packet *packets, unsigned count);

/*
 * Gives back received packets, or reserved ones unsent, in any order. A ring cannot lap a packet
 * that is still on loan, so give back every one.
 */
void gpudx_release(struct gpudx_queue *q, const struct gpudx_packet *packets, unsigned count);

/* Waits until the device has taken all that was sent so far. Also for GPU queues. */
int gpudx_flush(struct gpudx_queue *tx, uint64_t timeout_ns);

/*
 * Returns an fd for poll() or epoll, owned by the queue. Call gpudx_recv() or
 * gpudx_reserve() until it returns -ETIMEDOUT; the fd becomes readable when it is worth another go.
 */
int gpudx_queue_fd(struct gpudx_queue *q);

/* Regions: zeroed memory that the daemon allocates, and that no other tenant has ever seen. */

int gpudx_region_create(struct gpudx_tenant *tenant, enum gpudx_memory memory, size_t size,
			struct gpudx_region **ret);

/* A device pointer for a GPU region, a host pointer for a host region. */
void *gpudx_region_data(const struct gpudx_region *region);

enum gpudx_memory gpudx_region_memory(const struct gpudx_region *region);

/* No kernel may still use the region. Takes NULL. */
void gpudx_region_destroy(struct gpudx_region *region);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
