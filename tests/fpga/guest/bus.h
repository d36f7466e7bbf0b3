/* The guest as its PCI devices see it: memory and interrupts, behind QEMU's Intel IOMMU. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define BUS_MAX_RANGES 8

/* As QEMU's proxy device sends it. */
struct bus_ranges {
	uint64_t address[BUS_MAX_RANGES];
	uint64_t bytes[BUS_MAX_RANGES];
	int64_t offset[BUS_MAX_RANGES];
};

/* QEMU's qtest socket, through which interrupts are raised. */
void bus_connect(int fd);
/* Discards its answers. Returns false once QEMU has gone. */
bool bus_drain(void);

/* Closes the descriptors. */
void bus_set_memory(const struct bus_ranges *sent, const int *fds, unsigned count);

/* Once the guest has set up its IOMMU, and before any DMA. */
void bus_find_iommu(void);

/*
 * Where an address of the device in `slot` leads, up to the end of its page, or NULL. Nothing is
 * cached, so an access fails from the very store that unmaps it.
 */
void *bus_reach(unsigned slot, uint64_t address, bool writes);

static inline bool bus_is_interrupt(uint64_t address)
{
	return address >> 20 == 0xfee;
}

void bus_interrupt(uint64_t address, uint32_t data);
