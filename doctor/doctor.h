/* What the checks of `gpudxctl doctor` share. */
#pragma once

#include <limits.h>

#include "common/error.h"
#include "drivers/list.h"

enum level {
	OK,
	NOTE,    /* worth knowing, or could not be checked */
	WARNING, /* something is slower than it could be, or a path is missing */
	PROBLEM, /* something cannot work */
};

struct doctor {
	/* The caller fills in these four, and zeroes the rest. */
	const char *root; /* "" for this host's own files */
	const char *socket;
	uint64_t timeout_ns;
	void (*found)(struct doctor *d, enum level level, const char *message, const char *remedy);

	char daemon[32];       /* its folder in /proc, or "" if that cannot be seen */
	char config[PATH_MAX]; /* the daemon's, or "" */
	bool has_gpu;
	bool uses_reserved_pages; /* a driver of the daemon's draws on vm.nr_hugepages */

	/* What the next findings are about. */
	const char *check;
	char subject[96];

	enum level worst;
	bool out_of_memory;
};

/* Runs every check. */
void doctor_examine(struct doctor *d);

/* `subject` is "" for the host as a whole. */
void about(struct doctor *d, const char *check, const char *subject);

/* `remedy` is NULL if there is nothing to do. */
void report(struct doctor *d, enum level level, const char *remedy, const char *format, ...)
	PRINTF_LIKE(4, 5);

struct pci_list;

void check_daemon(struct doctor *d);
void check_nvidia(struct doctor *d, const struct pci_list *pci);
void check_links(struct doctor *d, const struct pci_list *pci);
void check_peers(struct doctor *d, const struct pci_list *pci);
void check_rdma(struct doctor *d);
void check_host(struct doctor *d, const struct pci_list *pci);

/* A driver's own checks lie in its folder. */
#define DECLARE_DOCTOR(name) void name##_doctor(struct doctor *d);
EXAMINED_DRIVERS(DECLARE_DOCTOR)
