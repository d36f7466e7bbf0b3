#include "tests/fpga/guest/function.h"

#include <err.h>
#include <inttypes.h>
#include <linux/pci_regs.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/fpga/guest/bus.h"

#define CAPABILITY 0x50
#define PAGE_BYTES 4096
#define MSIX_ENTRIES 32

enum command {
	SET_MEMORY,
	ANSWER,
	CONFIG_WRITE,
	CONFIG_READ,
	BAR_WRITE,
	BAR_READ,
	SET_INTX,
	RESET,
};

struct header {
	int32_t command;
	uint64_t bytes;
};

union payload {
	struct bus_ranges ranges;
	struct {
		uint32_t offset, value, bytes;
	} config;
	struct {
		uint64_t address, value;
		uint32_t bytes;
	} bar;
};

static uint32_t get(const struct function *function, unsigned offset, unsigned bytes)
{
	uint32_t value = 0;

	if (offset + bytes > FUNCTION_CONFIG_BYTES)
		return 0;
	memcpy(&value, function->config + offset, bytes);
	return value;
}

static void define(struct function *function, unsigned offset, unsigned bytes, uint32_t value,
		   uint32_t writable)
{
	memcpy(function->config + offset, &value, bytes);
	memcpy(function->writable + offset, &writable, bytes);
}

static void complain(void *context, const char *sentence)
{
	struct function *function = context;

	if (function->faults++ < 3)
		warnx("slot %u: %s", function->slot, sentence);
}

/* The model itself complains of a request that crosses a page. */
static void *reach(struct function *function, uint64_t address, size_t length, bool writes)
{
	void *memory = bus_reach(function->slot, address, writes);

	if (memory && address % PAGE_BYTES + length <= PAGE_BYTES)
		return memory;
	complain(function, writes ? "a write to memory that is not mapped"
				  : "a read of memory that is not mapped");
	return NULL;
}

static void send_interrupt(struct function *function, uint64_t address, uint32_t data)
{
	function->interrupts++;
	function->vectors |= 1ULL << ((address >> 5) + data) % 64;
	bus_interrupt(address, data);
}

static void on_write(void *context, uint64_t address, const void *data, size_t length)
{
	struct function *function = context;
	uint32_t message;
	char *memory;

	if (bus_is_interrupt(address) && length == sizeof(message)) {
		memcpy(&message, data, length);
		send_interrupt(function, address, message);
		return;
	}
	function->written += length;
	if ((memory = reach(function, address, length, true))) {
		memcpy(memory, data, length);
		if (function->is_spoiled)
			memory[0] ^= 1;
	}
}

static void on_read(void *context, uint64_t address, void *data, size_t length)
{
	struct function *function = context;
	const void *memory = reach(function, address, length, false);

	function->read += length;
	if (memory)
		memcpy(data, memory, length);
	else
		memset(data, 0xff, length);
}

static void on_interrupt(void *context, unsigned vector)
{
	struct function *function = context;
	uint32_t flags = get(function, CAPABILITY + PCI_MSI_FLAGS, 2);
	uint32_t granted = 1U << ((flags & PCI_MSI_FLAGS_QSIZE) >> 4);

	if (flags & PCI_MSI_FLAGS_ENABLE)
		send_interrupt(function, get(function, CAPABILITY + PCI_MSI_ADDRESS_LO, 4),
			       get(function, CAPABILITY + PCI_MSI_DATA_32, 2) | vector % granted);
}

static void define_interrupts(struct function *function, const struct board_facts *facts)
{
	if (facts->interrupts == BOARD_MSIX) {
		define(function, CAPABILITY, 1, PCI_CAP_ID_MSIX, 0);
		define(function, CAPABILITY + PCI_MSIX_FLAGS, 2, MSIX_ENTRIES - 1,
		       PCI_MSIX_FLAGS_ENABLE | PCI_MSIX_FLAGS_MASKALL);
		define(function, CAPABILITY + PCI_MSIX_TABLE, 4, facts->msix_table, 0);
		define(function, CAPABILITY + PCI_MSIX_PBA, 4, facts->msix_pba, 0);
		return;
	}
	define(function, CAPABILITY, 1, PCI_CAP_ID_MSI, 0);
	define(function, CAPABILITY + PCI_MSI_FLAGS, 2,
	       facts->interrupts == BOARD_MULTI_MSI ? 5 << 1 : 0, /* 32 vectors, or 1 */
	       PCI_MSI_FLAGS_ENABLE | PCI_MSI_FLAGS_QSIZE);
	define(function, CAPABILITY + PCI_MSI_ADDRESS_LO, 4, 0, ~3U);
	define(function, CAPABILITY + PCI_MSI_DATA_32, 2, 0, 0xffff);
}

void function_init(struct function *function, int fd, unsigned slot, char *options)
{
	struct board_host host = { .context = function,
				   .write = on_write,
				   .read = on_read,
				   .interrupt = on_interrupt,
				   .breach = complain };
	struct board_options parsed = { 0 };

	*function = (struct function){ .fd = fd, .slot = slot, .limit = UINT64_MAX };
	board_parse(&parsed, options);
	function->board = board_new(&parsed, &host);

	/* A 7-series part with four lanes. */
	define(function, PCI_VENDOR_ID, 2, 0x10ee, 0);
	define(function, PCI_DEVICE_ID, 2, 0x7024, 0);
	define(function, PCI_CLASS_DEVICE, 2, 0x0580, 0);
	define(function, PCI_COMMAND, 2, 0,
	       PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER | PCI_COMMAND_INTX_DISABLE);
	define(function, PCI_STATUS, 2, PCI_STATUS_CAP_LIST, 0);
	define(function, PCI_BASE_ADDRESS_0, 4, 0, ~(BOARD_BAR_BYTES - 1));
	define(function, PCI_CAPABILITY_LIST, 1, CAPABILITY, 0);
	define_interrupts(function, board_facts(function->board));
}

static void write_config(struct function *function, unsigned offset, uint32_t value, unsigned bytes)
{
	for (unsigned at = offset; at < offset + bytes && at < FUNCTION_CONFIG_BYTES; at++) {
		function->config[at] ^= (function->config[at] ^ value) & function->writable[at];
		value >>= 8;
	}
}

static uint64_t execute(struct function *function, enum command command,
			const union payload *payload)
{
	uint32_t offset = payload->bar.address % BOARD_BAR_BYTES;

	if ((command == BAR_READ || command == BAR_WRITE) &&
	    (payload->bar.bytes != 4 || offset % 4))
		complain(function, "a register access that is not an aligned word");
	else if (command == BAR_READ && function->has_high_vectors &&
		 offset == board_facts(function->board)->msix_table + PCI_MSIX_ENTRY_UPPER_ADDR)
		return 1;
	else if (command == BAR_READ)
		return board_read32(function->board, offset);
	else if (command == BAR_WRITE && !function->is_deaf)
		board_write32(function->board, offset, payload->bar.value);
	else if (command == CONFIG_READ && function->is_gone)
		return UINT32_MAX >> (32 - 8 * payload->config.bytes);
	else if (command == CONFIG_READ)
		return get(function, payload->config.offset, payload->config.bytes);
	else if (command == CONFIG_WRITE)
		write_config(function, payload->config.offset, payload->config.value,
			     payload->config.bytes);
	return 0;
}

bool function_serve(struct function *function)
{
	int fds[BUS_MAX_RANGES];
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(fds))];
	struct header header;
	union payload payload = { 0 };
	struct msghdr message = { .msg_iov = &(struct iovec){ &header, sizeof(header) },
				  .msg_iovlen = 1,
				  .msg_control = control,
				  .msg_controllen = sizeof(control) };
	struct {
		struct header header;
		uint64_t value;
	} answer = { { ANSWER, sizeof(uint64_t) }, 0 };
	struct cmsghdr *rights;
	unsigned count = 0;

	if (recvmsg(function->fd, &message, MSG_WAITALL) != sizeof(header))
		return false;
	if (header.bytes > sizeof(payload))
		errx(1, "QEMU sends a message of %" PRIu64 " bytes", header.bytes);
	if (header.bytes &&
	    recv(function->fd, &payload, header.bytes, MSG_WAITALL) != (ssize_t)header.bytes)
		return false;
	if ((rights = CMSG_FIRSTHDR(&message))) {
		count = (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int);
		memcpy(fds, CMSG_DATA(rights), count * sizeof(int));
	}

	if (header.command == SET_MEMORY) {
		bus_set_memory(&payload.ranges, fds, count);
		return true;
	}
	while (count)
		close(fds[--count]);
	if (header.command == SET_INTX)
		return true;
	answer.value = execute(function, header.command, &payload);
	return send(function->fd, &answer, sizeof(answer), MSG_NOSIGNAL) == sizeof(answer);
}
