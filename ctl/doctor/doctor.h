/* What the checks of `gpudxctl doctor` share. */
#pragma once

#include <jansson.h>
#include <limits.h>

#include "common/error.h"

enum level {
	OK,
	NOTE,    /* worth knowing, or could not be checked */
	WARNING, /* something is slower than it could be, or a path is missing */
	PROBLEM, /* something cannot work */
};

struct doctor {
	const char *root; /* "" for this host's own files */
	const char *socket;
	uint64_t timeout_ns;
	char daemon[32];       /* its folder in /proc, or "" if that cannot be seen */
	char config[PATH_MAX]; /* the daemon's, or "" */
	bool has_gpu;

	/* What the next findings are about. */
	const char *check;
	char subject[96];

	json_t *findings;
	enum level worst;
	bool out_of_memory;
};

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
bool daemon_has_dpdk(const struct doctor *d);
void check_dpdk(struct doctor *d);
void check_efa(struct doctor *d);
void check_verbs(struct doctor *d);
void check_mlx5(struct doctor *d);
void check_xdp(struct doctor *d);
void check_fpga(struct doctor *d);
void check_host(struct doctor *d, const struct pci_list *pci);
