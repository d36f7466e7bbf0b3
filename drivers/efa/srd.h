/*
 * An RMA queue on EFA. One SRD queue pair reaches all peers, in no order: it carries RDMA, and the
 * relay's messages for what the NIC cannot do. Peers' RDMA arrives at it too.
 *
 * Kernels' own queue pairs lie in a second context, which the tenant is given. That one has no
 * export and no buffer of the relay's, so the tenant can neither read nor prolong those.
 */
#pragma once

#include "common/list.h"
#include "drivers/efa/port.h"
#include "drivers/rma/relay.h"
#include "drivers/verbs/memory.h"

/* The most that a queue asks for. It takes less where the device has less. */
#define MOST_WORKS 2048
#define MOST_RECEIVES 1024
#define MOST_MESSAGE_BYTES 8192U
#define SEND_BUFFERS 256

#define LINK_GATES 128

/* The driver's bytes in an address and in a key, little-endian. The GID is the contact's `host`. */
struct efa_contact {
	uint32_t queue_key;
	uint16_t qp_number;
	uint16_t message_pages;
};

struct efa_key {
	uint64_t address;
	uint32_t rkey;
	uint32_t is_direct; /* the NIC serves puts and gets, and not the relay */
};

enum work_kind {
	WORK_MESSAGE,
	WORK_WRITE,
	WORK_READ,
};

/* A request, from when it is queued until the device has given it back. */
struct work {
	struct list node;  /* free, unposted, failed, or in no list while the device has it */
	struct link *link; /* NULL while it is free, and once it is forsaken */
	enum work_kind kind;
	uint8_t status; /* the device's, of a failure */
	bool is_posted;
	bool needs_flush; /* a read into a GPU that does */
	struct ibv_sge local;
	struct relay_buffer *buffer; /* of a message, if it has one */

	/* Of RDMA. */
	uint64_t remote;
	uint32_t remote_key;
	uint32_t gate;
	rma_ticket ticket;
	const struct rma_window *windows[2];
};

/* An add, and the writes since the one before. It waits for those, and for that one. */
struct gate {
	uint64_t signal, addend;
	rma_ticket ticket;
	uint32_t writes;
};

struct link {
	uint32_t peer;
	enum rma_fault end; /* what operations now meet, or 0 */
	struct ibv_ah *handle, *raw_handle;
	uint32_t qp_number, queue_key;
	uint64_t route; /* for kernels */

	uint32_t messages, copies; /* its works */
	uint64_t bytes;
	uint64_t quiet_ns; /* with copies, since one ended or the link did */

	/* What is left of an operation that had to wait. Later ones wait behind it. */
	bool is_holding;
	struct rma_op held;
	rma_ticket held_ticket;

	uint32_t oldest_gate, open_gate; /* the open one has no add yet */
	struct gate gates[LINK_GATES];
	struct list in_waiting; /* while it holds an operation or an add */
};

/* A window's `state`. Its `address` is that of its first byte, to the NIC that has it. */
struct reach {
	bool is_direct;
	uint32_t key;                     /* local for an attachment, and otherwise remote */
	struct pinned pinned;             /* an attachment */
	struct registration registration; /* an export; or an attachment, in the tenant's context */
};

struct srd_queue {
	struct rma_backend backend;
	struct relay_transport transport;
	struct rma_queue *q;
	struct efa_port port;
	struct ibv_comp_channel *channel; /* NULL if the device has no events */
	struct ibv_cq *cq;
	struct efa_qp qp;
	struct raw_side *raw; /* NULL unless kernels post */

	struct relay *relay;
	struct rma_backend *relayed;
	char *buffers; /* the relay's */
	struct registration buffers_registration;

	struct work *works;
	uint32_t depth, receive_depth, free_count;
	struct list free, unposted, failed;
	char (*payloads)[GPUDX_SLOT_PAYLOAD]; /* one for each work */
	struct registration payloads_registration;
	struct list waiting;

	struct cuda_context *flushed_gpu; /* if an attachment has needed flushes */
	bool has_staged, is_armed, is_broken;
	uint64_t busy_at, watched_at;
	char why_no_doorbell[192];
};

/* The statuses of completions that we tell apart. */
enum efa_status {
	STATUS_FLUSHED = 1,
	STATUS_INTERNAL = 2,
	STATUS_BAD_REMOTE_ADDRESS = 7,
	STATUS_PEER_RESET = 8,
	STATUS_NO_SUCH_QP = 9,
	STATUS_NO_BUFFER = 10,
	STATUS_STOPPED_ANSWERING = 13,
	STATUS_UNKNOWN_SENDER = 14,
	STATUS_NEVER_ANSWERED = 15,
};

static inline struct link *link_of(const struct srd_queue *s, uint32_t peer)
{
	return s->q->peers[peer].state;
}

static inline struct reach *reach_of(const struct rma_window *w)
{
	return w->state;
}

/* works.c: requests on their way to the device, and back. */

int works_create(struct srd_queue *s, struct error *error);
void works_destroy(struct srd_queue *s);

/* No peer has them all, and copies leave some for the relay's acknowledgements and heartbeats. */
static inline bool has_room(const struct srd_queue *s, const struct link *link, enum work_kind kind)
{
	return kind == WORK_MESSAGE ? link->messages < s->depth / 4 && s->free_count > 0
				    : link->copies < s->depth / 4 && s->free_count > s->depth / 4;
}

/* Queues a request that moves `size` bytes, for the caller to finish. There must be room. */
struct work *work_start(struct srd_queue *s, struct link *link, enum work_kind kind, uint32_t size);

/* Copies the work's bytes to its own payload, and sends them from there. */
void work_use_payload(struct srd_queue *s, struct work *work, const void *bytes);

/* Posts all that is queued. */
void works_ring(struct srd_queue *s);

/* Rings, and handles a batch of completions. Returns whether there were any. */
bool works_reap(struct srd_queue *s);

/* Ends the copies that have failed, once their cause is known. Returns whether any is left. */
bool works_settle(struct srd_queue *s);

/* Fails an ended link's copies without the device's word, and parts it from all its works. */
void works_forsake(struct srd_queue *s, struct link *link);

/* Asks that the next completion make the queue's descriptor readable. */
void works_arm(struct srd_queue *s);

/* A link with a work that uses the window, or NULL. */
struct link *works_using(const struct srd_queue *s, const struct rma_window *w);

enum rma_fault fault_of_status(unsigned status);

/* links.c: a peer, from its connection to its end. */

int link_offer(struct rma_queue *q, uint32_t peer, struct error *error);
int link_connect(struct rma_queue *q, uint32_t peer, struct error *error);
void link_disconnect(struct rma_queue *q, uint32_t peer, bool is_polite);

/* Does nothing until it is time. */
void links_watch(struct srd_queue *s, uint64_t now);

/* operations.c: the back end. */

extern const struct rma_backend srd_backend;

/* For control calls: makes progress, and pauses if there was none. False after the deadline. */
bool srd_wait(struct srd_queue *s, uint64_t deadline);

/* Starts what the link holds, as far as it can; after a fault or its end, gives that up. */
void srd_advance(struct srd_queue *s, struct link *link);

/* Whether a held operation or add uses the window. */
bool srd_is_holding(struct srd_queue *s, const struct rma_window *w);

/* messages.c: the relay's transport. */

int messages_start(struct srd_queue *s, struct error *error);
void messages_stop(struct srd_queue *s);

/* windows.c */

int window_attach(struct rma_queue *q, struct rma_window *w, struct error *error);
int window_export(struct rma_queue *q, struct rma_window *w, struct rma_key *key,
		  struct error *error);
int window_import(struct rma_queue *q, struct rma_window *w, const struct rma_key *key,
		  struct error *error);
void window_drop(struct rma_queue *q, struct rma_window *w);

/* Sets the queue's `is_direct` and `why`. The reason is NULL if GPU memory is not staged. */
void srd_tell_path(struct srd_queue *s, const struct error *why_staged);

/* raw.c: the tenant's context, with the queue pairs that its kernels post to. */

extern const struct raw_driver srd_raw_driver;

int raw_side_open(struct srd_queue *s, const struct device *device, struct error *error);
void raw_side_close(struct srd_queue *s);
const struct efa_port *raw_port(const struct raw_side *raw);
