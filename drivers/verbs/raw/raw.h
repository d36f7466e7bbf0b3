/*
 * udp:// queues on raw packet queue pairs, beside the kernel, which keeps the interface. A queue
 * has a context and a protection domain to itself, so the NIC can reach only that queue's ring.
 */
#pragma once

#include "drivers/net/nic.h"
#include "drivers/net/rtnl.h"
#include "drivers/verbs/memory.h"

#define RAW_BATCH 64U
#define RAW_HEADER_ROOM 128U

/* The interface that a queue is on: the device's own, or a VLAN on that. */
struct raw_link {
	unsigned iface, port_iface;
	struct link_facts facts;
};

/* What open() has settled before either direction takes over. */
struct raw_request {
	const struct device *device;
	const struct channel_request *asked;
	struct udp_options options;
	struct raw_link link;
	bool verifies_checksums;
};

/* What both directions hold of the NIC. It starts as zeros. */
struct raw_hca {
	struct verbs_port port;
	struct memory memory; /* the ring's data area */
	struct pinned payloads;
	uint8_t *headers; /* the daemon's own, RAW_HEADER_ROOM for each work request */
	struct ibv_mr *headers_mr;
	struct ibv_comp_channel *completions; /* rx only */
	struct ibv_cq_ex *cq;
	bool has_clock;
};

/* Opens the port and registers the ring's data. For GPU memory, -EOPNOTSUPP says why not. */
int raw_hca_open(struct raw_hca *nic, const struct device *device, const struct channel *channel,
		 struct error *error);

/* Makes the headers and the completion queue for so many work requests. */
int raw_hca_prepare(struct raw_hca *nic, enum direction direction, uint32_t requests,
		    struct error *error);

/* Only once its queue pairs are gone. Takes one that is half open. */
void raw_hca_close(struct raw_hca *nic);

/* Reads the device's events, which takes a system call. Returns false if the queue is lost. */
bool raw_hca_is_sound(const struct raw_hca *nic);

static inline bool raw_hca_sums(const struct raw_hca *nic)
{
	return nic->port.limits.device_cap_flags & IBV_DEVICE_RAW_IP_CSUM;
}

static inline uint8_t *raw_header(const struct raw_hca *nic, uint64_t index)
{
	return nic->headers + index * RAW_HEADER_ROOM;
}

/* A queue pair that is ready for `depth` requests in one direction. */
int raw_qp_open(const struct raw_hca *nic, enum direction direction, uint32_t depth,
		struct ibv_qp **ret, struct error *error);

/* After a receive error. Its requests and completions are gone. Returns whether it is ready. */
bool raw_qp_restart(const struct raw_hca *nic, struct ibv_qp *qp);

/* A queue's flow rules: up to three for each address. It starts as zeros. */
struct raw_flows {
	uint32_t count;
	struct ibv_flow *list[3 * MAX_ADDRESSES];
};

/*
 * Has the NIC steer UDP for `to` to a queue pair, and adds the rules to `flows`, even if it then
 * fails. `source` and `counters` may be NULL. Returns 0 or an errno value.
 */
int raw_steer(struct raw_flows *flows, const struct raw_hca *nic, struct ibv_qp *qp,
	      const struct raw_link *link, const struct gpudx_address *to,
	      const struct gpudx_address *source, struct ibv_counters *counters);
void raw_unsteer(struct raw_flows *flows);

int raw_rx_open(struct channel *channel, const struct raw_request *request, struct error *error);
int raw_rx_poll(struct channel *channel);
void raw_rx_refresh(struct channel *channel);
void raw_rx_close(struct channel *channel);

int raw_tx_open(struct channel *channel, const struct raw_request *request, struct error *error);
int raw_tx_poll(struct channel *channel);
void raw_tx_close(struct channel *channel);

/* The hooks of struct driver. */
bool raw_is_on(const struct device *device);
int raw_check(const struct device *device, struct error *error);
bool raw_claims(const struct device *device, const struct url *url, enum direction direction);
bool raw_may_reach_gpus(const struct device *device, enum direction direction, struct error *why);
int raw_open(struct device *device, struct channel *channel, const struct channel_request *request,
	     struct error *error);
void raw_refresh(struct channel *channel);
void raw_close(struct channel *channel);
