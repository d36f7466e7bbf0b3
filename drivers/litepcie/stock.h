/* As much as we use of the ABI of LitePCIe's own kernel driver. */
#pragma once

#include <stdint.h>
#include <sys/ioctl.h>

struct stock_register {
	uint32_t address; /* as the map has it, with its base */
	uint32_t value;
	uint8_t is_write;
};

struct stock_engine {
	uint8_t enable;
	int64_t hardware_count, software_count;
};

struct stock_buffers {
	struct stock_area {
		uint64_t offset, buffer_bytes, buffers;
	} tx, rx;
};

struct stock_lock {
	struct stock_pair {
		uint8_t reader, writer;
	} request, release, granted;
};

#define STOCK_REGISTER _IOWR('S', 0, struct stock_register)
#define STOCK_LOOPBACK _IOW('S', 20, uint8_t)
#define STOCK_WRITER _IOWR('S', 21, struct stock_engine)
#define STOCK_READER _IOWR('S', 22, struct stock_engine)
#define STOCK_BUFFERS _IOR('S', 24, struct stock_buffers)
#define STOCK_LOCK _IOWR('S', 25, struct stock_lock)
