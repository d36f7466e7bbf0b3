/*
 * The ConnectX behind tests/models/uverbs: Linux's mlx5_ib, and the firmware's commands.
 *
 * A command that firmware would refuse fails with a status, and says why on standard error. So does
 * one with a bit set that the model does not know. GPUDX_CONNECTX_LOG names a file, to which each
 * DEVX command adds a line: its name, and its bytes in hexadecimal.
 *
 * It is a ConnectX-8 on RoCE, unless GPUDX_UVERBS_TRAITS has these words:
 *   infiniband                  its ports are InfiniBand
 *   no-devx                     the kernel refuses DEVX
 *   no-dbr-ext, no-dbr-int      it lacks send_dbr_mode 1, or 2
 *   no-cap-2                    it lacks both, and the page of capabilities that would say so
 *   no-atomics, no-cq-oi        it lacks atomics, or CQs that ignore overruns
 *   no-dma-buf-umem             dma-bufs make regions but not umems, as before Linux 6.1
 *   no-write-combining          the kernel refuses UARs of the type BF
 *   small-queues                send queues have 256 blocks at most, or 64 without a record
 */
#pragma once

#include <rdma/mlx5-abi.h>
#include <rdma/mlx5_user_ioctl_cmds.h>

#include "tests/models/mlx5/engine.h"
#include "tests/models/uverbs/uverbs.h"

#define PD_NUMBERS 0x8d0000
#define FIRST_EQN 0x11
#define VECTORS 4
#define LOG_MOST_CQ 22
#define LOG_MOST_MESSAGE 30
#define LOG_MOST_READS 4

/* A handle to one of the engine's objects. */
struct held {
	struct uverbs_object object;
	uint32_t number;
	struct uverbs_memory memory; /* a umem's, or a UAR's page */
};

/* device.c */
void *held_new(struct uverbs_context *context, uint16_t kind, size_t size, uint32_t number);
bool has_devx(const struct uverbs_context *context);
bool is_roce(void);
int device_of_lid(unsigned lid);
/* The device that a packet from that GID of `device` would reach, or -1. */
int device_of_route(unsigned device, unsigned gid_index, const uint8_t gid[16]);

/* verbs.c */
int verbs_create_cq(struct uverbs_call *call);
int verbs_create_qp(struct uverbs_call *call);
int verbs_modify_qp(struct uverbs_call *call);
int verbs_query_qp(struct uverbs_call *call);
int verbs_create_ah(struct uverbs_call *call);

/* devx.c */
int devx_general(struct uverbs_call *call);
int devx_create(struct uverbs_call *call);
int devx_modify(struct uverbs_call *call);
int devx_query(struct uverbs_call *call);

/* capabilities.c */
unsigned log_most_ring(enum connectx_doorbell doorbell);
bool has_doorbell(enum connectx_doorbell doorbell);
