/* What the engine's files share. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "common/list.h"
#include "tests/models/efa/engine.h"

/* Numbers have high bits set, and a key's two forms differ, so that a mix-up shows. */
#define FIRST_QP 0x9000
#define FIRST_AH 0xa000
#define REMOTE_KEY_MARK(model) ((model)->traits.split_keys ? 0xc5000000U : 0)
#define NO_AH 0xffff
#define MOST_THREADS 64
#define MOST_SUB_CQS 4
#define MOST_INLINE 80
#define MOST_PARTS 2

enum operation {
	SEND,
	READ,
	WRITE
};

struct buffer {
	uint32_t size, key;
	uint64_t address;
};

/* An entry of a send ring, taken apart, and what has become of it. */
struct request {
	uint64_t id, index, not_before_ns;
	uint32_t immediate, queue_key;
	uint16_t target, ah;
	uint8_t operation, part_count, status, retries;
	bool is_inline, has_immediate;
	uint64_t size;
	struct buffer remote;
	union {
		struct buffer parts[MOST_PARTS];
		uint8_t data[MOST_INLINE];
	};
};

struct completion {
	uint64_t id;
	uint32_t size, immediate;
	uint16_t qp, sender_ah, sender_qp;
	uint8_t status, operation;
	bool is_receive, has_immediate, is_unsolicited;
};

struct region {
	const struct efa_model_pd *pd;
	char *memory;
	uint64_t address, size;
	uint32_t key;
	unsigned rights;
};

struct handle {
	const struct efa_model_pd *pd;
	unsigned device, users;
};

struct efa_model_pd {
	struct efa_model *model;
	struct list link;
	unsigned device, users;
	uint16_t ah_of[EFA_MODEL_DEVICES]; /* or 0 */
};

struct efa_model_cq {
	struct efa_model *model;
	struct list link;
	struct efa_model_cq_setup setup;
	unsigned users;
	atomic_uint under_way;

	pthread_mutex_t lock;
	uint32_t written[MOST_SUB_CQS], total, events;
	uint64_t full_since_ns;
	bool has_rung;
};

struct efa_model_qp {
	struct efa_model_pd *pd;
	struct list link;
	struct efa_model_qp_setup setup;
	struct efa_model_qp_mode mode;
	uint16_t number;
	uint32_t max_batch;

	/*
	 * Its own thread's. Requests [0, executed) await their completion, and the rest their turn.
	 */
	struct request **requests, *storage;
	uint32_t executed, held;
	uint64_t fetched, latest, random;
	uint64_t messages, inlined, with_wide_ids, overtaken;
	uint64_t answered; /* a bit for each device */
	bool is_cut;

	pthread_mutex_t receive_lock;
	uint32_t received;
};

struct __attribute__((aligned(128))) worker {
	struct efa_model *model;
	pthread_t thread;
	struct list qps;
	struct efa_model_counts counts;
};

struct efa_model {
	struct worker workers[MOST_THREADS];
	struct efa_model_traits traits;
	atomic_bool is_ending;
	atomic_uint_fast64_t rdma_requests;
	atomic_uint to_fail;
	uint64_t stepped_ns;

	/* A worker reads under this for a pass; set-up writes. */
	pthread_rwlock_t lock;
	uint8_t fail_status;
	bool is_paused;
	uint64_t cut; /* a bit for each device */
	struct list pds, cqs;
	unsigned next_qp, next_ah, next_key;
	struct efa_model_qp *qps[EFA_MODEL_QPS];
	struct handle handles[EFA_MODEL_AHS];
	struct region *regions[EFA_MODEL_MRS];
};

_Noreturn void efa_breach(const char *format, ...) PRINTF_LIKE(1, 2);

/* entries.c: the layouts. */
void efa_decode(const struct efa_model_qp *qp, uint64_t index, struct request *ret);
bool efa_is_written(const struct efa_model_qp *qp, uint64_t index);
/* True for the last descriptor of a receive. */
bool efa_decode_receive(const struct efa_model_qp *qp, uint32_t index, bool is_first,
			struct buffer *ret, uint16_t *ret_id);
void efa_encode(void *entry, uint32_t entry_bytes, bool phase, const struct completion *completion);

/* completions.c. The first two need the lock. */
bool efa_has_room(struct efa_model_cq *cq, uint64_t now_ns);
void efa_append(struct efa_model_cq *cq, const struct completion *completion);
bool efa_notify(struct efa_model_cq *cq);

/* execute.c. False if the request must be tried again; otherwise it has its status. */
bool efa_execute(struct efa_model_qp *qp, struct request *request, uint64_t now_ns);
void efa_flush_receives(struct efa_model_qp *qp, uint64_t now_ns);

/* schedule.c */
uint32_t efa_fetch(struct efa_model_qp *qp, uint64_t now_ns);
void *efa_work(void *worker);
