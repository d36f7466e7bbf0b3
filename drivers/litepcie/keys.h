/* What an administrator says of a board, and a tenant of a queue. */
#pragma once

#include "drivers/driver.h"

struct board_keys {
	const char *map;
	const char *dma_name, *msi_name;
	char pci[16];        /* as the kernel spells it, or empty */
	int stock;           /* the number of channel 0's node under the stock driver, or -1 */
	uint32_t release;    /* as 202608, or 0 */
	uint32_t word_bytes; /* the data path's width, or the widest there is */
	bool is_polled;
};

struct queue_options {
	uint32_t channel;
	uint32_t buffer_bytes; /* rx, and tx in loop mode */
	uint32_t flags;        /* of GPUDX_LITEPCIE_START */
};

#define STOCK_NODE "/dev/litepcie"

extern const struct driver_key litepcie_keys[];

int keys_check(const struct device *device, struct error *error);

/* Of a device that has passed its checks. They point into it. */
struct board_keys keys_of(const struct device *device);

int options_parse(const struct url *url, enum direction direction, uint32_t word_bytes,
		  struct queue_options *ret, struct error *error);
