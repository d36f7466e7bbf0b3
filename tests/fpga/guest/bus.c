/* QEMU's IOMMU does not see a proxied device, so this walks its tables, as VT-d lays them out. */
#include "tests/fpga/guest/bus.h"

#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#define ROOT_TABLE_REGISTER 0xfed90020
#define INTERRUPT_TABLE_REGISTER 0xfed900b8
#define ENTRY_ADDRESS 0x000ffffffffff000ULL
#define ENTRY_PRESENT 1
#define ENTRY_READ 1
#define ENTRY_WRITE 2
#define ENTRY_IS_PAGE 0x80
#define CONTEXT_PASS_THROUGH 2
#define MESSAGE_IS_REMAPPED 0x10
#define MESSAGE_HAS_SUBHANDLE 0x08

static int qtest;
static struct bus_ranges ranges;
static char *mappings[BUS_MAX_RANGES];
static unsigned range_count;
static uint64_t root_table, interrupt_table;

void bus_connect(int fd)
{
	qtest = fd;
}

bool bus_drain(void)
{
	char answers[4096];

	return recv(qtest, answers, sizeof(answers), MSG_DONTWAIT) != 0;
}

void bus_set_memory(const struct bus_ranges *sent, const int *fds, unsigned count)
{
	for (unsigned i = 0; i < range_count; i++)
		munmap(mappings[i], ranges.bytes[i]);
	ranges = *sent;
	range_count = count;
	for (unsigned i = 0; i < count; i++) {
		mappings[i] = mmap(NULL, ranges.bytes[i], PROT_READ | PROT_WRITE, MAP_SHARED,
				   fds[i], ranges.offset[i]);
		if (mappings[i] == MAP_FAILED)
			err(1, "cannot map the guest's memory");
		close(fds[i]);
	}
}

static uint64_t read_register(uint64_t address)
{
	char line[64] = "";

	dprintf(qtest, "readq %#" PRIx64 "\n", address);
	for (size_t i = 0; i + 1 < sizeof(line) && !strchr(line, '\n'); i++)
		if (read(qtest, &line[i], 1) != 1)
			errx(1, "QEMU has gone");
	if (strncmp(line, "OK 0x", 5) != 0)
		errx(1, "qtest answers: %s", line);
	return strtoull(line + 3, NULL, 16);
}

void bus_find_iommu(void)
{
	root_table = read_register(ROOT_TABLE_REGISTER) & ENTRY_ADDRESS;
	interrupt_table = read_register(INTERRUPT_TABLE_REGISTER) & ENTRY_ADDRESS;
	if (!root_table || !interrupt_table)
		errx(1, "the guest does not use its IOMMU");
}

static void *physical(uint64_t address)
{
	for (unsigned i = 0; i < range_count; i++)
		if (address - ranges.address[i] < ranges.bytes[i])
			return mappings[i] + (address - ranges.address[i]);
	return NULL;
}

static uint64_t load(uint64_t table, uint64_t index)
{
	const volatile uint64_t *entry = physical((table & ENTRY_ADDRESS) + 8 * index);

	return entry ? *entry : 0;
}

void *bus_reach(unsigned slot, uint64_t address, bool writes)
{
	uint64_t contexts = load(root_table, 0), function = (uint64_t)slot << 3;
	uint64_t entry = load(contexts, 2 * function);
	unsigned shift = 30 + 9 * (load(contexts, 2 * function + 1) & 7);

	if (!(entry & ENTRY_PRESENT))
		return NULL;
	if ((entry >> 2 & 3) == CONTEXT_PASS_THROUGH)
		return physical(address);
	if (address >> shift)
		return NULL;
	do {
		shift -= 9;
		entry = load(entry, address >> shift & 511);
		if (!(entry & (writes ? ENTRY_WRITE : ENTRY_READ)))
			return NULL;
	} while (shift > 12 && !(entry & ENTRY_IS_PAGE));
	return physical((entry & ENTRY_ADDRESS) + address % (1ULL << shift));
}

void bus_interrupt(uint64_t address, uint32_t data)
{
	if (address & MESSAGE_IS_REMAPPED) {
		uint64_t index = (address >> 5 & 0x7fff) +
				 (address & MESSAGE_HAS_SUBHANDLE ? data & 0xffff : 0);
		uint64_t entry = load(interrupt_table, 2 * index);

		if (!(entry & ENTRY_PRESENT))
			return;
		/* The destination and its mode; then the vector. */
		address = 0xfee00000 | (entry >> 40 & 0xff) << 12 | (entry & 4);
		data = entry >> 16 & 0xff;
	}
	dprintf(qtest, "writel %#" PRIx64 " %#x\n", address, data);
}
