/* A private gpudxd for each test, and a tenant of it. */
#pragma once

#include "proto/rpc.h"
#include "tests/harness/check.h"

extern pid_t daemon_pid;
extern char daemon_folder[32], daemon_socket[64];
extern struct gpudx_tenant *tenant; /* set it to NULL if you disconnect it */

/* The daemon has one worker, so that every queue is every other's neighbour. */
int daemon_setup(void **state);
/* Fails unless the daemon exits 0, which is how its sanitizers' findings show. */
int daemon_teardown(void **state);

#define daemon_test(name) cmocka_unit_test_setup_teardown(name, daemon_setup, daemon_teardown)

/* Runs `tests`, or those that match the pattern in argv[1]. */
#define run_tests_matching(argv, tests, setup)                                                     \
	(cmocka_set_test_filter((argv)[1]), cmocka_run_group_tests(tests, setup, NULL))

/* Whether GPUDX_MODEL_DMA is set: the daemon is then that of tests/models/dma. */
bool daemon_is_direct(void);

/* Replaces the daemon and `tenant`. `prepare` may be NULL; it runs in the child, before exec. */
void daemon_restart(unsigned workers, void (*prepare)(void));

/* For `prepare`: the kernel will seem too old to have the option. */
void hide_socket_option(uint32_t level, uint32_t option);

/* Sends the signal, and waits until it has stopped or ended the daemon. 0 only waits. */
void daemon_signal(int signal);

/* From now on, this process and its daemons have the GPUs of tests/models/cuda. */
const struct cuda_model *load_cuda_model(void);

/* A path relative to this program's folder, valid until the next call. */
const char *beside_program(const char *path);

/* REQUEST(EVICT, .evict = MESSAGE(Id, id, .id = 7)) */
#define MESSAGE(Type, type, ...)                                                                   \
	(&(Gpudx__V1__##Type){ .base = PROTOBUF_C_MESSAGE_INIT(&gpudx__v1__##type##__descriptor),  \
			       __VA_ARGS__ })
#define REQUEST(KIND, ...)                                                                         \
	(*MESSAGE(Request, request, .kind_case = GPUDX__V1__REQUEST__KIND_##KIND, __VA_ARGS__))

/* One request on a connection of its own, as gpudxctl makes them. */
Gpudx__V1__Reply *daemon_ask(Gpudx__V1__Request request, Gpudx__V1__Reply__KindCase expected);

struct usage {
	uint64_t tenants, queues, regions, host_bytes, gpu_bytes;
};

struct usage daemon_usage(void);
void daemon_evict(const char *name);

/* How many descriptors, and mappings of memfds, a process has. */
unsigned holdings_of(pid_t pid);

/* Queues of `tenant`. `size` is filled in. */
#define OPTIONS(...)                                                                               \
	(&(struct gpudx_queue_options){ .size = sizeof(struct gpudx_queue_options), __VA_ARGS__ })
#define SMALL_RING .ring_bytes = 256 * KiB, .slots = 256

struct gpudx_queue *open_rx(const char *url, const struct gpudx_queue_options *options);
struct gpudx_queue *open_tx(const char *url, const struct gpudx_queue_options *options);
struct gpudx_queue_info info_of(const struct gpudx_queue *q);
struct gpudx_queue_stats stats_of(struct gpudx_queue *q);
struct gpudx_descriptor descriptor_of(const struct gpudx_queue *q);

/* Waits until the queue has passed on or dropped exactly `offered` packets. */
struct gpudx_queue_stats await_offered(struct gpudx_queue *q, uint64_t offered);
