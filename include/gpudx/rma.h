/*
 * Remote memory access: put, get and signal between tenants, on one host or across a network. The
 * conventions of <gpudx/gpudx.h> apply, and <gpudx/rma.cuh> has the same calls for kernels.
 *
 *	gpudx_rma_open(tenant, "rma://", NULL, &q);
 *	gpudx_rma_offer(q, &peer, &address);           swap addresses with the other side
 *	gpudx_rma_connect(q, peer, &their_address);
 *	gpudx_rma_attach(q, region, &mine);
 *	gpudx_rma_export(q, mine, peer, GPUDX_RMA_ALL, &key, NULL);            swap keys
 *	gpudx_rma_import(q, peer, &their_key, &theirs);
 *	gpudx_put_signal(q, theirs + 64, mine + 64, size, theirs, 1, NULL);
 *	gpudx_wait_signal(q, mine, 1, NULL);
 *
 * Ordering, on every driver:
 *   - An add, alone or as a put's signal, is seen only after all earlier puts and adds of its
 *     channel to that peer. Whoever sees it through a wait sees their data, even in a kernel.
 *   - A flush returns, and a completion comes, once all earlier operations of the channel have
 *     taken effect at both ends. Until then, leave sources unchanged and destinations unread.
 *   - Nothing else is ordered: not two puts, not a put and a get, and not two channels.
 *
 * The first operation that fails *faults* the queue. Operations that have not started are then
 * discarded, so no signal covers lost data, and calls return the cause until gpudx_rma_recover():
 *   -EBADF         a place names nothing, or memory on the wrong side
 *   -ERANGE        the bytes do not all lie in the region
 *   -EINVAL        a signal is not aligned to 8 bytes, or is at another peer than the data
 *   -EPERM         the key lacks the right
 *   -EKEYREVOKED   the owner has withdrawn the region; a NIC may also say this for the last three
 *   -ENOTCONN      the peer has disconnected
 *   -EHOSTUNREACH  a peer died or the link failed, even with no operation under way
 *   -ETIME         a call in stream order timed out
 */
#ifndef GPUDX_RMA_H
#define GPUDX_RMA_H

#include <gpudx/gpudx.h>
#include <gpudx/place.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

#define GPUDX_RMA_MAX_CHANNELS 256
#define GPUDX_RMA_MAX_PEERS 16384   /* a queue */
#define GPUDX_RMA_MAX_HANDLES 65536 /* attachments, exports and imports of a queue */

/* Zero means the default in every field but `size`, and NULL options mean all defaults. */
struct gpudx_rma_options {
	size_t size;       /* sizeof this struct */
	uint32_t memory;   /* enum gpudx_memory: whether CPU code or kernels post */
	uint32_t flags;    /* enum gpudx_queue_flags */
	uint32_t channels; /* default 1 */
	uint32_t slots;    /* operations that a channel holds; a power of two; default 4096 */
	uint64_t peer_timeout_ns; /* silence after which a peer counts as dead; default 5 s */
};

/*
 * "rma://DEVICE" names a device of the daemon; "local" is always there, for tenants of one host.
 * "rma://" takes the first network device that policy allows, or else "local". The result also
 * takes gpudx_queue_stop(), _close(), _reopen(), _get_info() and _get_stats(). Closing gives
 * operations a second to finish, and then disconnects. Reopening forgets all peers and places.
 */
int gpudx_rma_open(struct gpudx_tenant *tenant, const char *url,
		   const struct gpudx_rma_options *options, struct gpudx_queue **ret);

/* A NIC's rings are shaped for the program's kernels: the NICs left out:16 | their version:16. */
#define GPUDX_RMA_KERNELS                                                                          \
	(((GPUDX_NIC_MLX5 | GPUDX_NIC_EFA) & ~(GPUDX_RMA_NICS)) << 16 |                            \
	 GPUDX_RMA_DESCRIPTOR_VERSION)

int gpudx_rma_open_for(uint32_t kernels, struct gpudx_tenant *tenant, const char *url,
		       const struct gpudx_rma_options *options, struct gpudx_queue **ret);

/* A call passes on what this file was built for. The function itself takes version 2, any NIC. */
#define gpudx_rma_open(...) gpudx_rma_open_for(GPUDX_RMA_KERNELS, __VA_ARGS__)

/* An address or a key. It holds a secret, so send it, whole, only to the peer that it is for. */
struct gpudx_blob {
	uint8_t bytes[256];
};

/* Makes a new peer of this queue, and the address at which one other queue can become it. */
int gpudx_rma_offer(struct gpudx_queue *q, uint32_t *ret_peer, struct gpudx_blob *ret_address);

/*
 * Both sides call this, in any order, and neither waits for the other. Swap keys afterwards, which
 * tells each that the other is ready. A peer may be given its own address, to reach this queue.
 */
int gpudx_rma_connect(struct gpudx_queue *q, uint32_t peer, const struct gpudx_blob *address);

/* Drops the peer, with its exports and imports. Its queue faults only if it goes on to use us. */
int gpudx_rma_disconnect(struct gpudx_queue *q, uint32_t peer);

/* Gives the place of a region's first byte. Destroying the region drops it. */
int gpudx_rma_attach(struct gpudx_queue *q, struct gpudx_region *region, gpudx_place *ret);

enum gpudx_rma_rights {
	GPUDX_RMA_GET = 1 << 0,
	GPUDX_RMA_PUT = 1 << 1,
	GPUDX_RMA_ADD = 1 << 2,
	GPUDX_RMA_ALL = 7, /* on "local", the peer maps the region: see docs/rma.md */
};

/* Lets one peer reach an attached region. `ret_export`, which may be NULL, is for dropping. */
int gpudx_rma_export(struct gpudx_queue *q, gpudx_place attached, uint32_t peer, uint32_t rights,
		     struct gpudx_blob *ret_key, gpudx_place *ret_export);

/* Gives the place of the first byte of a peer's region. */
int gpudx_rma_import(struct gpudx_queue *q, uint32_t peer, const struct gpudx_blob *key,
		     gpudx_place *ret);

/*
 * Ends an import, an export, or an attachment with its exports. Operations in flight on it finish
 * or fail. When this returns, no device or daemon touches the memory through it.
 */
int gpudx_rma_drop(struct gpudx_queue *q, gpudx_place place);

/* Returns 0, the fault, or the status that ended the queue; gpudx_last_error() has the details. */
int gpudx_rma_status(struct gpudx_queue *q);

/*
 * Clears a fault, once what was in flight has ended. Nothing may be using the queue. After
 * -EHOSTUNREACH or -EKEYREVOKED, disconnect that peer on both sides and make a new one: `ret_peer`,
 * which may be NULL, is the peer that caused the fault, or UINT32_MAX. If another peer was lost
 * meanwhile, the queue faults again at once.
 */
int gpudx_rma_recover(struct gpudx_queue *q, uint32_t *ret_peer);

/* For <gpudx/rma.cuh>. Pass GPUDX_RMA_DESCRIPTOR_VERSION. It makes no CUDA call. */
int gpudx_rma_get_descriptor(const struct gpudx_queue *q, uint32_t version,
			     struct gpudx_rma_descriptor *ret);

/*
 * The data path. On a host queue these act at once. On a GPU queue they act in the order of
 * `how->cuda_stream`, can be captured in a graph, and report what goes wrong later as a fault.
 * NULL means a `how` of zeros.
 */

int gpudx_put(struct gpudx_queue *q, gpudx_place to, gpudx_place from, uint64_t size,
	      const struct gpudx_how *how);

/* Puts the low 1 to 8 bytes of `value`. */
int gpudx_put_value(struct gpudx_queue *q, gpudx_place to, uint64_t value, unsigned size,
		    const struct gpudx_how *how);

int gpudx_put_signal(struct gpudx_queue *q, gpudx_place to, gpudx_place from, uint64_t size,
		     gpudx_place signal, uint64_t addend, const struct gpudx_how *how);

int gpudx_get(struct gpudx_queue *q, gpudx_place to, gpudx_place from, uint64_t size,
	      const struct gpudx_how *how);

/*
 * Adds to a peer's 64-bit word. Adds that reach a word through one queue are atomic; in GPU memory
 * on "local", only if all of their posters map the word, or none does.
 */
int gpudx_add(struct gpudx_queue *q, gpudx_place word, uint64_t addend,
	      const struct gpudx_how *how);

/* It waits even with GPUDX_NO_WAIT: gpudx_notify() is the way not to. */
int gpudx_rma_flush(struct gpudx_queue *q, const struct gpudx_how *how);

/* Waits until a word of an attached region has reached `value`, comparing with wrap-around. */
int gpudx_wait_signal(struct gpudx_queue *q, gpudx_place word, uint64_t value,
		      const struct gpudx_how *how);

/* Asks for a completion with this id, after the channel's operations so far. */
int gpudx_notify(struct gpudx_queue *q, uint64_t id, const struct gpudx_how *how);

/*
 * Takes the channel's next completion, at once on either kind of queue; but CPU code and kernels
 * may not share a channel's. A channel stalls while GPUDX_RMA_COMPLETIONS wait to be taken.
 */
int gpudx_next_completion(struct gpudx_queue *q, struct gpudx_completion *ret,
			  const struct gpudx_how *how);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
