/* An RMA queue on libfabric: the relay, over connections or over reliable datagrams. */
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>

#include <gpudx/rma.h>

#include "drivers/driver.h"
#include "drivers/rma/relay.h"

struct fabric_options {
	const char *provider;
	const char *address, *domain; /* or NULL */
	uint32_t fragment_bytes, buffers;
};

/* A page holds the headers. */
static inline uint32_t fabric_message_bytes(const struct fabric_options *options)
{
	return options->fragment_bytes + 4096;
}

struct fabric_peer {
	struct fid_ep *ep; /* what sends go through, once they can */
	fi_addr_t address;
	bool has_failed;

	/* Of connections only. A peer that is this queue has both ends of one. */
	struct fid_ep *called, *answered;
	struct fi_info *call; /* that came before connect() */
};

struct fabric_queue {
	struct relay_transport transport;
	struct relay *relay;
	struct rma_queue *q;
	const struct fabric_mode *mode;
	struct rma_contact contact; /* its `host` and `bytes` */

	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_cq *cq;
	struct fid_mr *mr;
	void *descriptor;
	struct fid_ep *receiver;

	struct fid_av *av;
	uint64_t address_count;

	struct fid_eq *eq;
	struct fid_pep *listener;
	uint64_t events_read; /* when */

	struct fabric_peer peers[GPUDX_RMA_MAX_PEERS];
};

/* What differs between the two kinds of endpoint. */
struct fabric_mode {
	/* Opens `cq`, `receiver` and whatever else it needs, and returns what has our address. */
	int (*open)(struct fabric_queue *f, struct fid **ret_named, struct error *error);
	/* `address` is in the provider's format. */
	int (*connect)(struct fabric_queue *f, uint32_t peer, const void *address,
		       struct error *error);
	/* Optional. Ends whatever the peer has, as often as it is called. */
	void (*hang_up)(struct fabric_queue *f, uint32_t peer);
	/* Optional. Returns whether there were any. */
	bool (*read_events)(struct fabric_queue *f);
	/* Optional. Before the queue closes, with no peer left. */
	void (*end_calls)(struct fabric_queue *f);
};

extern const struct fabric_mode fabric_connections, fabric_datagrams;

/* Gives 0, or fails with what libfabric says of the call. */
#define FABRIC_CALL(error, function, ...) fabric_result(error, #function, function(__VA_ARGS__))
int fabric_result(struct error *error, const char *function, int result);

#define FABRIC_CLOSE(object) ((object) ? (void)fi_close(&(object)->fid) : (void)0, (object) = NULL)

/* domain.c. Closing takes a queue that is half open. */
int fabric_open(struct fabric_queue *f, const struct fabric_options *options, struct error *error);
void fabric_close(struct fabric_queue *f);
int fabric_open_cq(struct fabric_queue *f, enum fi_wait_obj wait, struct error *error);

/* address.c */
#define FABRIC_ADDRESS_ROOM 64
int fabric_learn_address(struct fabric_queue *f, struct fid *named, struct error *error);
/* The provider's address for a contact, which names nothing but the contact's `host`. */
int fabric_address_of(const struct fabric_queue *f, const struct rma_contact *contact,
		      void *ret_address, struct error *error);

/* transport.c */
void fabric_init_transport(struct fabric_queue *f, const struct fabric_options *options);
