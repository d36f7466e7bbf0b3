/* For programs in the guest: the module's calls, and each kind of memory that it takes. */
#pragma once

#include <sys/ioctl.h>

#include "kernel/uapi.h"
#include "tests/harness/check.h"

#define REGION_BYTES (1U << 20)

enum kind {
	KIND_PAGES,
	KIND_UDMABUF,
	KIND_PEER, /* has no struct page */
	KIND_OWN,
};

struct port {
	int fd;
	unsigned channel;
	enum gpudx_litepcie_direction direction;
	bool has_interrupts;
	uint64_t *words; /* the region */
	int memory_fd;
	struct gpudx_litepcie_import import;
	struct gpudx_litepcie_start start;
	uint64_t pushed, done; /* buffers */
};

extern const char *rig_address; /* on PCI */
extern struct gpudx_litepcie_map rig_map;

/* 0 or -errno. */
int call(int fd, unsigned long command, void *argument);

int open_node(void);
/* Opens a file, and configures it with `rig_map`. */
struct port port_open(unsigned channel, enum gpudx_litepcie_direction direction);
/* These two return the module's answer. */
int port_import(struct port *port, enum kind kind);
int port_start(struct port *port, unsigned flags, unsigned buffer_bytes, unsigned buffers);
/* All three, which must succeed. */
struct port port_running(unsigned channel, enum gpudx_litepcie_direction direction, enum kind kind,
			 unsigned flags);
void port_close(struct port *port);

/* Moves more buffers of the board's counter in program mode. A writer's are checked. */
void port_stream(struct port *port, unsigned buffers);
/* Waits until a loop has done more buffers. */
void port_await_loop(struct port *port, unsigned buffers);

/* A number from a line of /proc/self/status or /proc/vmstat. */
long proc_number(const char *path, const char *name);
