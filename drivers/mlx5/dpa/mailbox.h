/*
 * What the daemon and a DPA thread say to each other. The thread alone touches the proxy, the back
 * end and the links, which lie in the DPA's memory. The mailbox lies in the daemon's, and the
 * thread sees it through a window, which caches and has no atomics. So each line has one writer.
 */
#pragma once

#include "dataplane/rma/mlx5.h"

#define DPA_PEERS 16384
#define DPA_WINDOWS 65536
#define DPA_CHANNELS 256
#define DPA_LINE __attribute__((aligned(64)))

enum dpa_verb {
	DPA_PAUSE, /* take no slots, but go on reaping */
	DPA_RESUME,
	DPA_SET_WINDOW,
	DPA_FIND_USER, /* of the window: answers with a peer, or RMA_NO_PEER */
	DPA_SETTLE,    /* answers whether all slots are taken, and all operations ended */
	DPA_RECOVER,   /* from the fault `value`: answers whether it did */

	DPA_ADD_LINK,
	DPA_GREET,    /* with `value` */
	DPA_PART,     /* the link's end is no loss from now on; answers with enum dpa_link_state */
	DPA_END_LINK, /* with the fault `value` */
	DPA_REMOVE_LINK,
};

enum dpa_link_state {
	DPA_LINK_IS_IDLE = 1 << 0,
	DPA_LINK_IS_WATCHED = 1 << 1,
	DPA_LINK_HAS_LEFT = 1 << 2,
};

struct dpa_order {
	enum dpa_verb verb;
	uint32_t index; /* of a window or a peer */
	uint32_t value;
	union {
		struct rma_window window;
		struct {
			uint64_t address;                   /* of a zeroed struct dpa_link */
			struct gpudx_raw_geometry geometry; /* but for its pointers */
			uint64_t their_word;
			uint32_t their_key;
		} link;
	};
};

struct dpa_mailbox {
	/* The daemon's. A new number follows its order, and waits for its answer. */
	DPA_LINE uint64_t ordered;
	uint64_t clock_ns;  /* which the thread has no other source of */
	uint64_t allowance; /* slots are taken while `operations` is below this */
	DPA_LINE struct dpa_order order;

	/* The thread's. */
	DPA_LINE uint64_t answered;
	uint64_t answer;
	uint64_t turns;
	uint64_t operations, bytes, discarded;
	uint64_t is_garbled; /* the tenant wrote what no library would */
	uint64_t end_count;
	DPA_LINE struct proxy_fault fault;       /* `code` comes last */
	DPA_LINE uint64_t ended[DPA_PEERS / 64]; /* links whose queue pairs must be stopped */
};

/* In the DPA's memory, at a multiple of 4 KiB. The NIC reaches what comes before `link`. */
struct dpa_link {
	char ring[GPUDX_MLX5_ENTRY_BYTES << MLX5_LINK_ENTRY_BITS];
	char completions[GPUDX_MLX5_ENTRY_BYTES << MLX5_LINK_ENTRY_BITS];
	uint32_t cq_record[16];
	uint64_t heard[8];
	struct mlx5_link link;
	enum rma_fault untold; /* its loss, if another fault stood then */
	bool is_parting;
};

/* Registered memory of the daemon's. */
struct dpa_view {
	uint64_t address;
	uint32_t key;
};

struct dpa_setup {
	uint32_t window; /* FlexIO's */
	struct dpa_view mailbox, header;
	uint32_t channel_count, slot_bits;
	bool has_payloads;
	uint64_t timeout_ns;
};

/* In the DPA's memory. It starts as zeros, but for `setup`. */
struct dpa_thread {
	struct dpa_setup setup;
	struct dpa_mailbox *mailbox;
	struct proxy proxy;
	struct mlx5_backend backend;
	bool is_running, is_garbled;
	enum rma_fault reported;
	uint64_t answered, turns, end_count, watched_at;
	struct proxy_channel channels[DPA_CHANNELS];
	struct mlx5_link *links[DPA_PEERS];
	struct rma_window windows[DPA_WINDOWS];
};

/* On the DPA: works for a bounded time. The pointers are into windows, and hold for this turn. */
void dpa_take_turn(struct dpa_thread *t, struct dpa_mailbox *mailbox,
		   struct gpudx_rma_header *header);
