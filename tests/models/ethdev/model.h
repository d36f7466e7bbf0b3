/*
 * Preloaded into gpudxd, this makes DPDK's net_null0 pass for a NIC that steers, splits, stamps and
 * sums, and whose wire is a packet socket. A call that breaks ethdev's rules aborts the process,
 * and so does DMA outside mapped memory. Its writes reach a GPU only at a barrier, and like
 * mlx5 it frees sent mbufs only in batches.
 *
 * GPUDX_ETHDEV_MODEL is the wire's interface, and then any of these traits, each after a comma:
 *
 *   static       no queue can be set up while the port runs
 *   bifurcated   the kernel keeps the interface
 *   filters      it takes only the multicast addresses that it is given, 8 at most
 *   gpudev       DPDK knows the GPUs
 *   dma-buf      DPDK can register one
 *   glitch       each queue fails to split its first frame
 *   cleans       like i40e, it frees sent mbufs when asked, in batches of tx_rs_thresh
 *   fussy        it refuses to set up a queue on external buffers
 *   sticky       it cannot destroy a flow rule
 *   no-split, no-flows, no-rss, no-checksums, no-peermem
 *
 * What a test may want to know goes to stderr, in lines that start with "ethdev model: ".
 */
#pragma once

#include <dlfcn.h>
#include <pthread.h>
#include <rte_ethdev.h>
#include <stdio.h>

#include "common/util.h"

#pragma GCC visibility push(hidden)

#define QUEUES 8
#define DESCRIPTORS 4096
#define MAX_FRAME 9216

#define TELL(format, ...) dprintf(STDERR_FILENO, "ethdev model: " format "\n", ##__VA_ARGS__)
#define REQUIRE(condition)                                                                         \
	do {                                                                                       \
		if (!(condition)) {                                                                \
			TELL("%s needs %s", __func__, #condition);                                 \
			abort();                                                                   \
		}                                                                                  \
	} while (0)

#define REAL(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))
#define LOCK __attribute__((cleanup(unlock), unused)) int locked = pthread_mutex_lock(&nic.mutex)

extern struct nic {
	pthread_mutex_t mutex; /* covers everything */
	int wire;
	unsigned iface;
	bool is_started, is_isolated;
	uint16_t rx_count, tx_count;
	struct rte_eth_conf conf;
	uint64_t missed;
} nic;

extern const struct rte_ether_addr mac;

void unlock(const int *unused);
bool has(const char *trait);
uint64_t ticks_at(uint64_t time_ns);
uint64_t time_now(void);

/* dma.c */
void dma_check(uint64_t iova, size_t size);
void dma_write(uint64_t iova, const void *data, size_t size);
void dma_read(uint64_t iova, void *data, size_t size);

/* groups.c */
bool groups_allow(const uint8_t *frame);

/* flows.c: the queue for a frame, or -1. */
int flows_choose(const uint8_t *frame, size_t size);
bool flows_name(uint16_t queue);
void flows_forget(void);

/* rx.c and tx.c. The `holds` ones say whether the NIC has a buffer in a range. */
void rx_pump(void);
void rx_start_all(uint16_t port);
void rx_stop_all(void);
bool rx_is_started(uint16_t queue);
bool rx_holds(uint64_t iova, size_t size);
void tx_start_all(uint16_t port);
void tx_stop_all(void);
bool tx_holds(uint64_t iova, size_t size);

#pragma GCC visibility pop
