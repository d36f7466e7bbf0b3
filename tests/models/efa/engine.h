/*
 * A model of EFA devices and the fabric between them, as a plain library: the caller supplies the
 * memory of every ring and doorbell. device.c puts it behind the mock kernel, for libefa.
 *
 * It fetches entries in order when it sees a doorbell, executes them in a seeded order, some of
 * them much later, and reports them in yet another order. What hardware reports comes back as a
 * status. Any other breach aborts the process with a sentence that starts "efa model: ".
 *
 * Every call may come from any thread. Set-up does not fail: it aborts when a table is full.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum efa_model_status {
	EFA_MODEL_OK = 0,
	EFA_MODEL_FLUSHED = 1,
	EFA_MODEL_UNSUPPORTED = 3,
	EFA_MODEL_BAD_AH = 4,
	EFA_MODEL_BAD_LKEY = 5,
	EFA_MODEL_TOO_LONG = 6,
	EFA_MODEL_BAD_RKEY = 7,
	EFA_MODEL_BAD_QP = 9, /* gone, not ready, or with another queue key */
	EFA_MODEL_NO_RECEIVE = 10,
	EFA_MODEL_RECEIVE_TOO_SHORT = 11,
	EFA_MODEL_STOPPED_ANSWERING = 13,
	EFA_MODEL_UNKNOWN_SENDER = 14,
	EFA_MODEL_NEVER_ANSWERED = 15,
};

/*
 * GPUDX_EFA_MODEL changes these by name, as in "wide_ids=0 max_inline_wide=32 batch=5 seed=9".
 * The word "odd" gives every size an unusual value; "v1" takes away wide entries and ids.
 */
struct efa_model_traits {
	uint32_t read, write, wide_ids, rnr_retry, events, external_cq, unsolicited; /* 0 or 1 */
	uint32_t split_keys;  /* 0: a region's two keys are equal, as behind the mock kernel */
	uint32_t cq_doorbell; /* 0: only a CQ with a completion channel has one */
	uint32_t max_inline, max_inline_wide; /* 32 and 80 */
	uint32_t batch;                       /* in units of 64 B, or 0 for no limit; 16 */
	uint32_t min_depth, ring_bytes, max_receives, max_completions, sub_cqs;
	uint32_t ring_offset; /* of a send ring in its page */
	uint32_t mtu, max_rdma;

	uint32_t seed;
	uint32_t reorder; /* 0: everything in order, and at once */
	uint32_t threads; /* 1. With 0, only efa_model_step() works */
	/* The n-th RDMA request, or every n-th, ends with `fail_status` and moves nothing. */
	uint32_t fail_at, fail_every, fail_status;
	/* While this file exists, every link is cut. */
	const char *cut_file;
	/* Gets a line for each queue pair that is freed, which counts its requests by kind. */
	const char *log_file;
};

/* The defaults, changed by `words`, which may be NULL. */
struct efa_model_traits efa_model_traits(const char *words);
/* How many entries may be written and not yet rung. */
uint32_t efa_model_max_batch(const struct efa_model_traits *traits, uint32_t depth,
			     uint32_t entry_bytes);

struct efa_model *efa_model_new(const struct efa_model_traits *traits);
/* Also frees whatever is left in it. */
void efa_model_free(struct efa_model *model);
/* One pass over every queue, for a model without threads. False once nothing is under way. */
bool efa_model_step(struct efa_model *model);

/* While it is paused, it looks at no queue. */
void efa_model_pause(struct efa_model *model, bool is_paused);
/* The next `count` RDMA requests end with `status`. */
void efa_model_fail(struct efa_model *model, uint32_t count, uint8_t status);
/* Requests from and to a device whose link is cut get no answer. */
void efa_model_cut(struct efa_model *model, unsigned device, bool is_cut);

struct efa_model_counts {
	uint64_t fetched, completed, failed, bytes;
	uint64_t overtaken; /* executed after a later request of their queue pair */
};

struct efa_model_counts efa_model_counts(struct efa_model *model);

/* Devices are numbered from 0. An address handle may name one that has no domain. */
#define EFA_MODEL_DEVICES 64
#define EFA_MODEL_QPS 4096
#define EFA_MODEL_AHS 4096
#define EFA_MODEL_MRS 65536

struct efa_model_pd *efa_model_pd_new(struct efa_model *model, unsigned device);
void efa_model_pd_free(struct efa_model_pd *pd);

/* It serves this domain alone. RDMA needs one for the sender in the target's domain too. */
uint16_t efa_model_ah_new(struct efa_model_pd *pd, unsigned device);
void efa_model_ah_free(struct efa_model_pd *pd, uint16_t number);

enum efa_model_rights {
	EFA_MODEL_LOCAL_WRITE = 1 << 0,
	EFA_MODEL_REMOTE_WRITE = 1 << 1,
	EFA_MODEL_REMOTE_READ = 1 << 2,
};

struct efa_model_keys {
	uint32_t local, remote;
};

/* Requests call the first byte `address`; the model finds it at `memory`. */
struct efa_model_keys efa_model_mr_new(struct efa_model_pd *pd, void *memory, uint64_t address,
				       uint64_t size, unsigned rights);
void efa_model_mr_free(struct efa_model_pd *pd, struct efa_model_keys keys);

struct efa_model_cq_setup {
	void *ring; /* zeroed, with `depth` entries for each of the traits' `sub_cqs` */
	uint32_t depth, entry_bytes;
	/* Without one, an overrun shows only as more requests under way than there are entries. */
	uint32_t *doorbell;
	bool has_wide_ids;
	/* Called once for each time that the doorbell arms it. It must not call the model. */
	void (*notify)(void *context);
	void *context;
};

struct efa_model_cq *efa_model_cq_new(struct efa_model *model,
				      const struct efa_model_cq_setup *setup);
void efa_model_cq_free(struct efa_model_cq *cq);

struct efa_model_qp_setup {
	void *ring; /* zeroed, like the doorbells */
	uint32_t *doorbell;
	uint32_t depth, entry_bytes;
	bool has_wide_ids;
	struct efa_model_cq *cq;

	/* The rest is only for a queue pair that receives. */
	void *receive_ring;
	uint32_t *receive_doorbell;
	uint32_t receive_depth;
	struct efa_model_cq *receive_cq;
	bool takes_unsolicited;
};

/* Numbered as the verbs do. */
enum efa_model_state {
	EFA_MODEL_RESET = 0,
	EFA_MODEL_INIT = 1,
	EFA_MODEL_RTR = 2,
	EFA_MODEL_RTS = 3,
	EFA_MODEL_ERROR = 6,
};

struct efa_model_qp_mode {
	enum efa_model_state state;
	uint32_t key;
	uint8_t rnr_retries; /* 7 is for ever */
};

/* It starts in RESET. The order of states is the kernel's to check, so any may follow here. */
struct efa_model_qp *efa_model_qp_new(struct efa_model_pd *pd,
				      const struct efa_model_qp_setup *setup);
uint16_t efa_model_qp_number(const struct efa_model_qp *qp);
void efa_model_qp_set(struct efa_model_qp *qp, struct efa_model_qp_mode mode);
/* What is under way is dropped. */
void efa_model_qp_free(struct efa_model_qp *qp);

#ifdef __cplusplus
}
#endif
