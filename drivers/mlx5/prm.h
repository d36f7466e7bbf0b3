/*
 * The firmware commands that we send through DEVX, whose layouts rdma-core does not install. A
 * field is an offset and a width in bits, where bit 0 is the top of byte 0, and has the name that
 * mlx5_ifc.h gives it.
 */
#pragma once

#include <stdint.h>

struct prm_field {
	uint16_t offset, width;
};

#define PRM_FIELD(offset, width) ((struct prm_field){ offset, width })

#define PRM_SHORT_BYTES 16 /* a command or an answer with no context in it */
#define PRM_LONG_BYTES 272
#define PRM_CAPS_BYTES (PRM_SHORT_BYTES + 4096)

enum prm_opcode {
	PRM_QUERY_HCA_CAP = 0x100,
	PRM_CREATE_CQ = 0x400,
	PRM_CREATE_QP = 0x500,
	PRM_RST2INIT_QP = 0x502,
	PRM_INIT2RTR_QP = 0x503,
	PRM_RTR2RTS_QP = 0x504,
	PRM_2ERR_QP = 0x507,
	PRM_QUERY_QP = 0x50b,
};

#define IN_OPCODE PRM_FIELD(0x0, 16)
#define IN_OP_MOD PRM_FIELD(0x30, 16)
#define IN_QPN PRM_FIELD(0x48, 24)
#define IN_OPT_PARAM_MASK PRM_FIELD(0x80, 32)
#define OUT_STATUS PRM_FIELD(0x0, 8)
#define OUT_SYNDROME PRM_FIELD(0x20, 32)
#define OUT_NUMBER PRM_FIELD(0x48, 24) /* qpn or cqn */

/* The op_mod of QUERY_HCA_CAP, for the values in force. */
enum prm_caps {
	PRM_GENERAL_CAPS = 0x00 << 1 | 1,
	PRM_ROCE_CAPS = 0x04 << 1 | 1,
	PRM_GENERAL_CAPS_2 = 0x20 << 1 | 1,
};

#define CAP(offset, width) PRM_FIELD(0x80 + (offset), width)
#define CAP_HCA_CAP_2 CAP(0x20, 1)
#define CAP_LOG_MAX_QP_SZ CAP(0x88, 8)
#define CAP_LOG_MAX_CQ_SZ CAP(0xc8, 8)
#define CAP_LOG_MAX_RA_REQ_QP CAP(0x14a, 6)
#define CAP_LOG_MAX_RA_RES_QP CAP(0x15a, 6)
#define CAP_LOG_MAX_MSG CAP(0x1c3, 5)
#define CAP_ATOMIC CAP(0x21e, 1)
#define CAP_CQ_OI CAP(0x220, 1)
#define CAP_SQ_TS_FORMAT CAP(0x440, 2)
#define ROCE_CAP_QP_TS_FORMAT CAP(0x1e, 2)
#define ROCE_CAP_R_ROCE_MIN_SRC_UDP_PORT CAP(0xd0, 16)
#define CAP2_SEND_DBR_MODE_NO_DBR_INT CAP(0x2e0, 1)
#define CAP2_SEND_DBR_MODE_NO_DBR_EXT CAP(0x2e1, 1)

#define CQC(offset, width) PRM_FIELD(0x80 + (offset), width)
#define CQC_DBR_UMEM_VALID CQC(0x6, 1)
#define CQC_OI CQC(0xe, 1)
#define CQC_DBR_UMEM_ID CQC(0x20, 32)
#define CQC_LOG_CQ_SIZE CQC(0x63, 5)
#define CQC_UAR_PAGE CQC(0x68, 24)
#define CQC_C_EQN CQC(0xb8, 8)
#define CQC_DBR_ADDR CQC(0x1c0, 64)
#define IN_CQ_UMEM_OFFSET PRM_FIELD(0x280, 64)
#define IN_CQ_UMEM_ID PRM_FIELD(0x2c0, 32)
#define IN_CQ_UMEM_VALID PRM_FIELD(0x2e0, 1)

#define QPC(offset, width) PRM_FIELD(0xc0 + (offset), width)
#define QPC_STATE QPC(0x0, 4)
#define QPC_PM_STATE QPC(0x13, 2)
#define QPC_PD QPC(0x28, 24)
#define QPC_MTU QPC(0x40, 3)
#define QPC_LOG_MSG_MAX QPC(0x43, 5)
#define QPC_LOG_SQ_SIZE QPC(0x51, 4)
#define QPC_TS_FORMAT QPC(0x58, 2)
#define QPC_UAR_PAGE QPC(0x68, 24)
#define QPC_SEND_DBR_MODE QPC(0x80, 2)
#define QPC_REMOTE_QPN QPC(0xa8, 24)
#define QPC_LOG_ACK_REQ_FREQ QPC(0x380, 4)
#define QPC_LOG_SRA_MAX QPC(0x388, 3)
#define QPC_RETRY_COUNT QPC(0x38d, 3)
#define QPC_NEXT_SEND_PSN QPC(0x3c8, 24)
#define QPC_CQN_SND QPC(0x3e8, 24)
#define QPC_LAST_ACKED_PSN QPC(0x448, 24)
#define QPC_LOG_RRA_MAX QPC(0x488, 3)
#define QPC_ATOMIC_MODE QPC(0x48c, 4)
#define QPC_RRE QPC(0x490, 1)
#define QPC_RWE QPC(0x491, 1)
#define QPC_RAE QPC(0x492, 1)
#define QPC_NEXT_RCV_PSN QPC(0x4a8, 24)
#define QPC_CQN_RCV QPC(0x4e8, 24)
#define QPC_DBR_ADDR QPC(0x500, 64)
#define QPC_RQ_TYPE QPC(0x565, 3)
#define QPC_HW_SQ_WQEBB_COUNTER QPC(0x5a0, 16)
#define QPC_SW_SQ_WQEBB_COUNTER QPC(0x5b0, 16)
#define QPC_DBR_UMEM_VALID QPC(0x683, 1)
#define QPC_DBR_UMEM_ID QPC(0x720, 32)
#define IN_WQ_UMEM_OFFSET PRM_FIELD(0x800, 64)
#define IN_WQ_UMEM_ID PRM_FIELD(0x840, 32)
#define IN_WQ_UMEM_VALID PRM_FIELD(0x860, 1)

/* The primary address path. */
#define ADS(offset, width) QPC(0xc0 + (offset), width)
#define ADS_PKEY_INDEX ADS(0x10, 16)
#define ADS_GRH ADS(0x28, 1)
#define ADS_RLID ADS(0x30, 16)
#define ADS_ACK_TIMEOUT ADS(0x40, 5)
#define ADS_SRC_ADDR_INDEX ADS(0x48, 8)
#define ADS_HOP_LIMIT ADS(0x58, 8)
#define ADS_TCLASS ADS(0x64, 8)
#define ADS_RGID_RIP ADS(0x80, 128)
#define ADS_DSCP ADS(0x10a, 6)
#define ADS_UDP_SPORT ADS(0x110, 16)
#define ADS_ETH_PRIO ADS(0x121, 3)
#define ADS_SL ADS(0x124, 4)
#define ADS_VHCA_PORT_NUM ADS(0x128, 8)
#define ADS_RMAC_47_32 ADS(0x130, 16) /* and rmac_31_0 follows */

#define PRM_STATE_RTS 3
#define PRM_PM_MIGRATED 3
#define PRM_TS_DEFAULT 1
#define PRM_NO_RQ 3
#define PRM_STANDARD_ATOMICS 1 /* the wider modes need capabilities of their own */
#define PRM_OPT_RRE_RAE_RWE 0xe

/* For a field that is still zero. */
static inline void prm_set(uint8_t *command, struct prm_field field, uint64_t value)
{
	for (unsigned bit = field.offset + field.width; bit-- > field.offset; value >>= 1)
		command[bit / 8] |= (uint8_t)((value & 1) << (7 - bit % 8));
}

static inline uint32_t prm_get(const uint8_t *answer, struct prm_field field)
{
	uint32_t value = 0;

	for (unsigned bit = field.offset; bit < field.offset + field.width; bit++)
		value = value << 1 | (answer[bit / 8] >> (7 - bit % 8) & 1);
	return value;
}

static inline uint8_t *prm_bytes(uint8_t *command, struct prm_field field)
{
	return command + field.offset / 8;
}
