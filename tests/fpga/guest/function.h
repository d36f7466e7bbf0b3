/* A model board as a PCI function, at the far end of one of QEMU's x-pci-proxy-dev sockets. */
#pragma once

#include "tests/models/litepcie/board.h"

#define FUNCTION_CONFIG_BYTES 256

struct function {
	int fd;
	unsigned slot;
	struct board *board;
	uint8_t config[FUNCTION_CONFIG_BYTES];
	uint8_t writable[FUNCTION_CONFIG_BYTES];

	bool is_gone;
	bool is_deaf;          /* it loses writes to its registers */
	bool is_spoiled;       /* it flips a bit of each packet that it writes */
	bool has_high_vectors; /* its first MSI-X entry reads as an address over 32 bits */
	uint64_t limit;        /* it stands still once it has `written` this much */

	uint64_t written, read; /* bytes */
	uint64_t interrupts;
	uint64_t vectors; /* a bit for each that came, by its place in the IOMMU's table */
	uint64_t faults;  /* DMA that the IOMMU refused, and the model's own complaints */
};

/* `options` is for board_parse(). */
void function_init(struct function *function, int fd, unsigned slot, char *options);

/* Answers one message. Returns false once QEMU has gone. */
bool function_serve(struct function *function);
