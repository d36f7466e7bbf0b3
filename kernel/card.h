/* SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only */
/*
 * A bound board, and the files that are open on it. Locks nest in this order: card.lock,
 * opener.lock, the process's mmap lock or a dma-buf's, opener.pages_lock, card.interrupt_lock.
 */
#ifndef GPUDX_LITEPCIE_CARD_H
#define GPUDX_LITEPCIE_CARD_H

#include <linux/cdev.h>
#include <linux/pci.h>
#include <linux/wait.h>

#include "region.h"

#define CARD_VECTORS 32

struct card {
	struct device dev; /* its references keep all of this */
	struct cdev cdev;
	struct pci_dev *pci;
	void __iomem *bar;

	struct mutex lock; /* for configuring, starting, stopping, and what follows */
	struct core core;
	struct list_head openers;
	struct gpudx_litepcie_map map; /* as it was given */
	unsigned int users;            /* openers that have configured */
	bool is_gone;
	unsigned int vector_count;
	struct card_vector {
		struct card *card;
		unsigned int number;
	} vectors[CARD_VECTORS];

	spinlock_t interrupt_lock; /* for arming, and `running` */
	struct list_head running;
};

struct opener {
	struct card *card;
	struct list_head in_openers;
	struct list_head in_running;

	struct mutex lock; /* all that STEP takes, so that channels never wait for one another */
	bool is_gone;
	bool is_configured;
	bool is_running;
	struct region region;
	struct engine engine;
	struct gpudx_litepcie_buffer batch[GPUDX_LITEPCIE_DEPTH];

	struct mutex pages_lock; /* mmap cannot take `lock` */
	bool can_mmap;

	wait_queue_head_t wait;
	bool has_event;
};

/* Under card.lock. The first user configures the board, and the last one leaves it quiet. */
int card_get_user(struct card *card, const struct gpudx_litepcie_map *map, const char **why);
void card_put_user(struct card *card);

/* Under card.lock. Stops its DMA, and only then lets go of its memory. */
void opener_end(struct opener *opener);

extern const struct file_operations opener_operations;

#endif
