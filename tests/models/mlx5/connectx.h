/*
 * A model of a ConnectX: reliable connections between the queue pairs of one process.
 *
 * mlx5-model.so (`mlx5_model` to link it) puts it behind tests/models/uverbs, where the unmodified
 * libmlx5 finds mlx5_0 and mlx5_1, with verbs and DEVX; device.h has its traits. It exports this
 * interface too. `connectx_engine` is this interface alone, and needs no library of rdma-core's.
 *
 * Threads execute NOP, write, read, compare-and-swap, fetch-and-add and DUMP for as long as there
 * is a queue pair. What a NIC would report ends in an error completion, and then flushes. What it
 * would not report aborts the process, with a sentence after "mlx5 model: ".
 *
 * A ring is the first 8 bytes of the last WQE, or the same with the next free index and a size of
 * 0. Nothing runs before it has been rung, nor beyond the record if there is one. The threads poll
 * the registers, so a ring is lost if another queue pair's, or an older one, overwrites it.
 *
 *   GPUDX_CONNECTX_THREADS   how many threads share the UARs; 1 unless set
 *   GPUDX_CONNECTX_CUT       a path: the link is cut while it exists
 *   GPUDX_CONNECTX_EVENTS    a file, with a line for each DEVX context that is opened, and for
 *                            each queue pair, key and umem that is destroyed
 *   GPUDX_CONNECTX_FORGIVE   if set, a bad ring is ignored and a bad WQE fails, as on a NIC
 *   GPUDX_CONNECTX_HASTE     if set, retries are used up at once, not after their timeouts
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* In a UAR page. */
#define CONNECTX_REGISTER 0x800
#define CONNECTX_REGISTER_WITHOUT_RECORD 0x600

/* The values of IBV_ACCESS_*. */
enum connectx_access {
	CONNECTX_LOCAL_WRITE = 1 << 0,
	CONNECTX_REMOTE_WRITE = 1 << 1,
	CONNECTX_REMOTE_READ = 1 << 2,
	CONNECTX_REMOTE_ATOMIC = 1 << 3,
	CONNECTX_ANY_ACCESS = 15,
};

/* The values of send_dbr_mode. */
enum connectx_doorbell {
	CONNECTX_RECORD,
	CONNECTX_NO_RECORD,
	CONNECTX_INTERNAL
};

struct connectx_cq_config {
	void *entries;
	uint32_t *record; /* may be NULL if it ignores overruns */
	unsigned log_size;
	bool is_collapsed, ignores_overrun;
	uint32_t uar, umems[2]; /* what must outlive it, or 0 */
};

struct connectx_qp_config {
	void *ring;       /* the send queue */
	uint32_t *record; /* two words, of which the second is the send queue's; or NULL */
	unsigned log_size;
	enum connectx_doorbell doorbell;
	uint32_t pd; /* any number, which keys must share */
	uint32_t cq, uar, user_index;
	unsigned device;
	bool shares_register;          /* so it follows its record at any ring on the page */
	uint32_t receive_cq, umems[2]; /* what must outlive it, or 0 */
};

/* Each of these returns the new object's number, for connectx_free(). */

/* The NIC's `address` is `bytes`. Returns the key, which is both local and remote. */
uint32_t connectx_key_new(uint32_t pd, void *bytes, uint64_t address, uint64_t size,
			  unsigned access);
/* `page` is 4 KiB of zeros, or NULL for a UAR inside the NIC, which any context may name. */
uint32_t connectx_uar_new(void *page);
/* Memory that any context's DEVX commands may name, as they do a DPA's heap. */
uint32_t connectx_umem_new(void *bytes, uint64_t size);
uint32_t connectx_cq_new(const struct connectx_cq_config *config);
uint32_t connectx_qp_new(const struct connectx_qp_config *config);
void connectx_free(uint32_t number);

/* Makes two new queue pairs, or one with itself, ready to send, with every right. */
void connectx_connect(uint32_t qp, uint32_t other);

/* Rings as a DPA thread does, through a UAR inside the NIC. `next` is the next free index. */
void connectx_ring(uint32_t uar, uint32_t qp, uint16_t next);
/* The bytes behind a key, or NULL if they are out of its reach. */
void *connectx_reach(uint32_t pd, uint32_t key, uint64_t address, uint64_t size, unsigned access);

void connectx_cut_link(bool is_cut);
/* Stops the threads from working, at once, or lets them go on. */
void connectx_pause(bool is_paused);
/* Does on this thread all that has been rung, paused or not. Returns the number of WQEs. */
uint64_t connectx_step(void);
/* How many of a queue pair's WQEs have succeeded. */
uint64_t connectx_executed(uint32_t qp);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
