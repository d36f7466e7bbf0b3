#include "tests/fpga/guest/rig.h"

#include <fcntl.h>
#include <linux/udmabuf.h>
#include <poll.h>
#include <sys/mman.h>

#include "tests/models/litepcie/board.h"

#define PAGE_BYTES 4096
/* No multiple of a request, so buffers start anywhere, and straddle pages and chunks. */
#define BUFFER_BYTES (2 * PAGE_BYTES + 1216)
#define SLOTS (REGION_BYTES / BUFFER_BYTES)

const char *rig_address;
struct gpudx_litepcie_map rig_map;

int call(int fd, unsigned long command, void *argument)
{
	return ioctl(fd, command, argument) < 0 ? -errno : 0;
}

int open_node(void)
{
	char path[64];

	snprintf(path, sizeof(path), GPUDX_LITEPCIE_NODE "%s", rig_address);
	return open(path, O_RDWR | O_CLOEXEC);
}

struct port port_open(unsigned channel, enum gpudx_litepcie_direction direction)
{
	struct gpudx_litepcie_configure configure = { .map = rig_map };
	struct port port = { open_node(), channel, direction, .memory_fd = -1 };

	assert_errno_ok(port.fd);
	if (call(port.fd, GPUDX_LITEPCIE_CONFIGURE, &configure))
		failf("CONFIGURE: %m: %s", configure.why);
	assert_int_equal(configure.interrupts, rig_map.interrupts);
	port.has_interrupts = configure.interrupts != GPUDX_LITEPCIE_POLLED;
	return port;
}

static void *map(int fd)
{
	void *memory = mmap(NULL, REGION_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	assert_ptr_not_equal(memory, MAP_FAILED);
	return memory;
}

/* Touched out of order, so that its pages are scattered. */
static void make_pages(struct port *port)
{
	port->memory_fd = memfd_create("region", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	assert_errno_ok(ftruncate(port->memory_fd, REGION_BYTES));
	assert_errno_ok(fcntl(port->memory_fd, F_ADD_SEALS, F_SEAL_SHRINK));
	port->words = map(port->memory_fd);
	for (size_t at = 0; at < REGION_BYTES; at += PAGE_BYTES)
		port->words[at * 37 % REGION_BYTES / 8] = 0;
}

static int export(const char *node, unsigned long command, uintptr_t argument)
{
	autoclose int exporter = open(node, O_RDWR | O_CLOEXEC);
	int fd = ioctl(exporter, command, argument);

	assert_errno_ok(fd);
	return fd;
}

int port_import(struct port *port, enum kind kind)
{
	struct gpudx_litepcie_import *import = &port->import;
	autoclose int dma_buf = -1;
	int result;

	*import = (struct gpudx_litepcie_import){ GPUDX_LITEPCIE_DMA_BUF, .bytes = REGION_BYTES };
	if (kind == KIND_PAGES) {
		make_pages(port);
		import->source = GPUDX_LITEPCIE_PAGES;
		import->address = (uintptr_t)port->words;
	} else if (kind == KIND_UDMABUF) {
		make_pages(port);
		dma_buf = export("/dev/udmabuf", UDMABUF_CREATE,
				 (uintptr_t) & (struct udmabuf_create){ .memfd = port->memory_fd,
									.size = REGION_BYTES });
	} else if (kind == KIND_PEER) {
		dma_buf = export("/dev/exporter", 0, REGION_BYTES);
		port->words = map(dma_buf);
	} else {
		import->source = GPUDX_LITEPCIE_OWN;
	}
	import->fd = dma_buf;
	result = call(port->fd, GPUDX_LITEPCIE_IMPORT, import);
	if (result == 0 && kind == KIND_OWN)
		port->words = map(port->fd);
	return result;
}

int port_start(struct port *port, unsigned flags, unsigned buffer_bytes, unsigned buffers)
{
	port->start = (struct gpudx_litepcie_start){
		port->channel, port->direction,        flags,
		buffer_bytes,  .stride = buffer_bytes, .buffers = buffers
	};
	return call(port->fd, GPUDX_LITEPCIE_START, &port->start);
}

struct port port_running(unsigned channel, enum gpudx_litepcie_direction direction, enum kind kind,
			 unsigned flags)
{
	struct port port = port_open(channel, direction);

	if (port_import(&port, kind))
		failf("IMPORT: %m: %s", port.import.why);
	if (port_start(&port, flags, BUFFER_BYTES, 16))
		failf("START: %m: %s", port.start.why);
	return port;
}

void port_close(struct port *port)
{
	if (port->words)
		munmap(port->words, REGION_BYTES);
	close(port->memory_fd);
	close(port->fd);
}

/* Checks a writer's buffer, or fills a reader's. */
static void visit(struct port *port, uint64_t buffer)
{
	const size_t count = BUFFER_BYTES / 8;
	uint64_t *words = port->words + buffer % SLOTS * count;

	for (size_t i = 0; i < count; i++) {
		uint64_t word = board_word(port->channel, buffer * count + i);

		if (port->direction == GPUDX_LITEPCIE_READER)
			words[i] = word;
		else if (words[i] != word)
			failf("word %zu of buffer %lu is %#lx, not %#lx", i, buffer, words[i],
			      word);
	}
}

/* A lost interrupt fails here. */
static void wait_for_board(struct port *port)
{
	struct pollfd event = { .fd = port->fd, .events = POLLIN };
	bool is_settling = port->direction == GPUDX_LITEPCIE_READER && rig_map.release < 202608;

	if (port->has_interrupts && !is_settling)
		assert_int_equal(poll(&event, 1, PATIENCE / 1000000), 1);
	else
		usleep(200);
}

void port_stream(struct port *port, unsigned buffers)
{
	const uint64_t end = port->done + buffers;
	struct gpudx_litepcie_buffer batch[SLOTS];
	uint64_t filled = port->pushed;

	while (port->done < end) {
		struct gpudx_litepcie_step step = { (uintptr_t)batch, .flags = GPUDX_LITEPCIE_ARM };

		for (uint64_t i = port->pushed; i < MIN(end, port->done + SLOTS); i++)
			batch[step.count++] =
				(struct gpudx_litepcie_buffer){ .offset = i % SLOTS * BUFFER_BYTES,
								.bytes = BUFFER_BYTES };
		for (; filled < port->pushed + step.count; filled++)
			if (port->direction == GPUDX_LITEPCIE_READER)
				visit(port, filled);
		assert_errno_ok(ioctl(port->fd, GPUDX_LITEPCIE_STEP, &step));
		port->pushed += step.taken;
		assert_in_range(step.done, port->done, port->pushed);

		if (step.done == port->done)
			wait_for_board(port);
		for (; port->done < step.done; port->done++)
			if (port->direction == GPUDX_LITEPCIE_WRITER)
				visit(port, port->done);
	}
}

static uint64_t loop_progress(struct port *port)
{
	struct gpudx_litepcie_step step = { 0 };

	assert_errno_ok(ioctl(port->fd, GPUDX_LITEPCIE_STEP, &step));
	assert_true(step.begun > step.done);
	return step.done;
}

void port_await_loop(struct port *port, unsigned buffers)
{
	uint64_t end = loop_progress(port) + buffers;

	await(loop_progress(port) >= end);
}

long proc_number(const char *path, const char *name)
{
	FILE *file = fopen(path, "re");
	char line[256];

	if (!file)
		failf("%s: %m", path);
	while (fgets(line, sizeof(line), file))
		if (strncmp(line, name, strlen(name)) == 0) {
			fclose(file);
			return strtol(line + strlen(name), NULL, 10);
		}
	failf("%s has no %s", path, name);
}
