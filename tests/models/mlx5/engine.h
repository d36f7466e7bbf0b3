/* The inside of the NIC, which its threads and its commands share. */
#pragma once

#include <infiniband/mlx5dv.h>
#include <stdatomic.h>

#include "common/util.h"
#include "tests/models/mlx5/connectx.h"

#define SLOTS 65536
#define MOST_LOG_RING 15
#define MOST_WQE_BYTES 1024
/* Four halves of BlueFlame registers, after the one for queue pairs without a record. */
#define REGISTERS 5
#define BLUEFLAME_BYTES 512
#define PSN_MASK 0xffffff

enum kind {
	KIND_KEY = 1,
	KIND_UAR,
	KIND_UMEM,
	KIND_CQ,
	KIND_QP
};

/* The values of the queue pair context. */
enum state {
	STATE_RESET,
	STATE_INIT,
	STATE_RTR,
	STATE_RTS,
	STATE_ERROR = 6
};

struct object {
	enum kind kind;
	uint32_t number, used[5];
	unsigned users;
	const void *owner; /* the only context that may name it, or NULL */
};

/* A key or a umem. */
struct memory {
	struct object object;
	uint8_t *bytes;
	uint64_t address, size;
	uint32_t pd, access;
};

struct uar {
	struct object object;
	uint8_t *page;
	uint64_t seen[REGISTERS];
	struct qp *qps;
	struct uar *next; /* of its thread's */
};

struct cq {
	struct object object;
	struct connectx_cq_config config;
	atomic_flag is_busy;
	uint32_t produced;
};

/* What the steps from reset to ready give a queue pair. */
struct connection {
	unsigned access; /* enum connectx_access */
	int device;      /* that its path leads to, or -1 */
	uint32_t peer, mtu, most_bytes, send_psn, receive_psn;
	uint8_t timeout, retries;
};

struct qp {
	struct object object;
	struct connectx_qp_config config;
	struct cq *cq;
	struct qp *next; /* on its UAR */
	_Atomic enum state state;
	struct connection connection;
	/* In blocks: the end of what was rung, has run, and has been covered by a completion. */
	uint16_t rung, done, reported;
	_Atomic uint32_t inner_ring; /* the index, and bit 16 until it is seen */
	uint64_t executed, stalled_at, unanswered_at;
};

static inline bool is_fault_forgiven(void)
{
	return getenv("GPUDX_CONNECTX_FORGIVE");
}

/* objects.c */
__attribute__((noreturn)) PRINTF_LIKE(1, 2) void model_abort(const char *format, ...);
/* Aborts, unless the fault is forgiven. */
PRINTF_LIKE(1, 2) void breach(const char *format, ...);
/* Adds a line to GPUDX_CONNECTX_EVENTS. */
PRINTF_LIKE(1, 2) void note_event(const char *format, ...);
/* These need the lock, of either kind. */
void *object_find(enum kind kind, uint32_t number);
bool object_has_been(uint32_t number);
void *key_reach(uint32_t pd, uint32_t key, uint64_t address, uint64_t size, unsigned access);
/* These take it. */
void object_own(uint32_t number, const void *owner);
void *object_of(const void *owner, enum kind kind, uint32_t number);
enum state qp_query(uint32_t number, struct connection *ret);
/* False if its state does not lead there. */
bool qp_move(uint32_t number, enum state to, const struct connection *connection);

/* threads.c. The threads share the lock; whoever changes an object has it alone. */
void lock_alone(void);
void lock_shared(void);
void unlock(void);
void threads_add_uar(struct uar *uar);
void threads_remove_uar(struct uar *uar);
/* Without the lock: the threads run while they are held. */
void threads_hold(void);
void threads_release(void);
uint64_t model_now(void);
bool is_link_cut(void);

/* doorbells.c */
bool uar_take_rings(struct uar *uar);
unsigned uar_serve(struct uar *uar);
void uar_forget(struct uar *uar, uint32_t qp);

/* execute.c: runs the WQEs in the next `blocks`, and returns how many have ended. */
unsigned qp_execute(struct qp *qp, uint16_t blocks);

/* completions.c */
void cq_complete(struct qp *qp, uint8_t opcode, uint32_t bytes, uint8_t syndrome);
