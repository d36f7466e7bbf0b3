/*
 * Typed transfers: the layouts of <gpudx/types.h>, moved through a queue of <gpudx/rma.h>. They go
 * in fragments, so that packing, the wire and unpacking overlap. Buffers need not be regions.
 *
 *	gpudx_courier_create(q, 0, &courier);
 *	gpudx_put_typed(courier, theirs, &column, NULL);        one-sided: it arrives packed
 *
 *	gpudx_courier_offer(courier, peer, &key);               swap keys
 *	gpudx_courier_accept(courier, peer, &their_key);
 *	gpudx_exchange(courier, &(struct gpudx_message){ peer, face }, 1,
 *		       &(struct gpudx_message){ peer, ghosts }, 1, NULL);
 *
 * On a host queue the transfers act at once. On a GPU queue they act in the order of
 * `how->cuda_stream` and can be captured in a graph; their types must be committed for the GPU, and
 * their buffers be GPU or pinned memory. `how` may be NULL, and has no flags.
 *
 * A call that refuses its arguments has done nothing. Any later failure faults the queue, and no
 * more is packed or unpacked. Beside the causes in <gpudx/rma.h> there are:
 *   -EBADE  the two sides of an exchange do not match
 *   -ETIME  a wait timed out, on a host queue too
 */
#ifndef GPUDX_TYPED_H
#define GPUDX_TYPED_H

#include <gpudx/rma.h>
#include <gpudx/types.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* The staging memory of typed transfers. It serves one thread, and one stream, at a time. */
struct gpudx_courier;

/*
 * `window` is how many bytes may be on their way to one peer: a power of two from 4 KiB to 1 GiB,
 * or 0 for 4 MiB. A courier takes two windows of the queue's kind of memory, and up to two more for
 * each peer that it exchanges with.
 */
int gpudx_courier_create(struct gpudx_queue *q, size_t window, struct gpudx_courier **ret);

/*
 * Gives what was sent a second to be received. Call it once the stream has finished, and before
 * closing or reopening the queue. Takes NULL.
 */
void gpudx_courier_destroy(struct gpudx_courier *courier);

/*
 * As gpudx_put() of the packed view, so a later add or flush of the channel covers it. But the view
 * has been read by the end of the call, and may be changed.
 */
int gpudx_put_typed(struct gpudx_courier *courier, gpudx_place to, const struct gpudx_view *from,
		    const struct gpudx_how *how);

/* Unpacks a peer's bytes into the view. They are there by the end of the call, with no flush. */
int gpudx_get_typed(struct gpudx_courier *courier, const struct gpudx_view *to, gpudx_place from,
		    const struct gpudx_how *how);

/*
 * Readies a connected peer for exchanges: both sides offer, swap keys and accept. Their windows
 * must be equal. Doing so again starts afresh, as is needed after a fault.
 */
int gpudx_courier_offer(struct gpudx_courier *courier, uint32_t peer, struct gpudx_blob *ret_key);
int gpudx_courier_accept(struct gpudx_courier *courier, uint32_t peer,
			 const struct gpudx_blob *key);

struct gpudx_message {
	uint32_t peer;
	struct gpudx_view view;
};

/*
 * Sends and receives, all at once, as MPI_Neighbor_alltoallw() does. What one call sends to a peer
 * must be what one call of that peer receives from us: as many messages, of the same packed sizes,
 * in the same order. Calls that match in this way never deadlock, whatever the sizes.
 *
 * By the end of the call, the receives are filled and the sends may be changed; the two must not
 * overlap. A send may or may not wait for its receive. If they differ, the receiver writes none of
 * that peer's messages and gets -EBADE, as the sender does in this call or its next to that peer.
 */
int gpudx_exchange(struct gpudx_courier *courier, const struct gpudx_message *sends,
		   size_t send_count, const struct gpudx_message *receives, size_t receive_count,
		   const struct gpudx_how *how);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
