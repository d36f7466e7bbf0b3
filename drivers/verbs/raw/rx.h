/* An rx channel's state, which rx.c polls and receiver.c opens, counts for and closes. */
#pragma once

#include "drivers/net/lender.h"
#include "drivers/verbs/raw/raw.h"

/* A queue pair splits every frame at the same byte, so each IP version has its own. */
struct intake {
	struct ibv_qp *qp;
	uint32_t split;
	uint32_t first; /* its requests' IDs, which index `buffers` and the headers, start here */
	uint32_t next, posted; /* the next to post, from 0, and how many the NIC has */
	bool trusts_nic, sums_by_cpu, is_broken;
};

/* The worker writes these, and the control thread reads them. */
struct tally {
	uint64_t received; /* frames that took a buffer */
	uint64_t offered;  /* those, and the buffers that the NIC has */
	uint64_t strays;
	uint64_t starvings; /* polls that found an intake empty, and no buffer free */
	uint64_t settled;   /* the last `steered` that it has worked out `lost` for */
	uint64_t lost;
};

struct raw_rx {
	struct nic_channel base;
	struct raw_hca nic;
	struct raw_link link;
	struct lender lender;
	struct intake intakes[2];
	uint32_t intake_count, depth; /* the depth is each one's */
	uint32_t *buffers;
	struct ibv_recv_wr requests[RAW_BATCH];
	struct ibv_sge parts[RAW_BATCH][2];
	struct tally tally;
	uint64_t empty_at; /* when the completion queue last was; all times are ring_clock()'s */
	uint64_t looked_at, restarted_at;
	bool is_armed, is_quiet;

	int bell;         /* an eventfd: `steered` has changed */
	uint64_t steered; /* what the NIC's counter last said */

	/* The control thread's, and open()'s and close()'s. */
	struct ibv_counters *counters;
	uint64_t starvings_seen;
	struct raw_flows flows;
	struct udp_options options;
	uid_t user;
	struct list everyone;
};

/* Posts up to a batch to each intake. Returns how many, or -EPROTO or -EIO. */
int raw_rx_refill(struct raw_rx *rx);
