// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
/* The PCI driver: binding, the device node, and interrupts. */
#include <linux/delay.h>
#include <linux/idr.h>
#include <linux/interrupt.h>
#include <linux/module.h>
#include <linux/poll.h>
#include <linux/sizes.h>

#include "card.h"

#define MAX_CARDS 256

static struct class card_class = { .name = GPUDX_LITEPCIE_NAME };
static dev_t first_node;
static DEFINE_IDA(minors);

static u32 read_register(struct core *core, u32 offset)
{
	return readl(container_of(core, struct card, core)->bar + offset);
}

static void write_register(struct core *core, u32 offset, u32 value)
{
	writel(value, container_of(core, struct card, core)->bar + offset);
}

static void pause_for(struct core *core, u32 microseconds)
{
	fsleep(microseconds);
}

static u64 now_ns(struct core *core)
{
	return ktime_get_ns();
}

static const struct core_ops card_core_ops = {
	.read = read_register,
	.write = write_register,
	.pause = pause_for,
	.now_ns = now_ns,
};

static irqreturn_t on_interrupt(int irq, void *data)
{
	struct card_vector *vector = data;
	struct card *card = vector->card;
	struct opener *opener;
	u32 sources;

	spin_lock(&card->interrupt_lock);
	sources = core_interrupt(&card->core, vector->number, card->vector_count);
	list_for_each_entry(opener, &card->running, in_running) {
		if (opener->engine.source & sources) {
			WRITE_ONCE(opener->has_event, true);
			wake_up_interruptible_poll(&opener->wait, EPOLLIN | EPOLLRDNORM);
		}
	}
	spin_unlock(&card->interrupt_lock);
	return IRQ_HANDLED;
}

static void free_vectors(struct card *card, unsigned int requested)
{
	for (unsigned int i = 0; i < requested; i++)
		free_irq(pci_irq_vector(card->pci, i), &card->vectors[i]);
	pci_free_irq_vectors(card->pci);
	card->vector_count = 0;
}

static int allocate_vectors(struct card *card)
{
	const struct gpudx_litepcie_map *map = &card->core.map;
	unsigned int sources = 1;

	for (u32 i = 0; i < map->channels; i++)
		for (int j = 0; j < 2; j++)
			if (map->channel[i].interrupt[j] != GPUDX_LITEPCIE_ABSENT)
				sources = max(sources, map->channel[i].interrupt[j] + 1);

	switch (map->interrupts) {
	case GPUDX_LITEPCIE_MSI:
		return pci_alloc_irq_vectors(card->pci, 1, 1, PCI_IRQ_MSI);
	case GPUDX_LITEPCIE_MSI_MULTI:
		return pci_alloc_irq_vectors(card->pci, 1, roundup_pow_of_two(sources),
					     PCI_IRQ_MSI);
	case GPUDX_LITEPCIE_MSIX:
		return pci_alloc_irq_vectors(card->pci, sources, sources, PCI_IRQ_MSIX);
	}
	return -ENODEV;
}

/* The board drops the high word of an MSI-X address, and would write to whatever lies there. */
static bool reaches_vectors(const struct card *card)
{
	const struct core_range *table = &card->core.msix_table;

	if (card->core.map.interrupts != GPUDX_LITEPCIE_MSIX || !table->bytes ||
	    table->offset + table->bytes > card->core.bar_bytes)
		return true;
	for (unsigned int i = 0; i < card->vector_count; i++)
		if (readl(card->bar + table->offset + i * PCI_MSIX_ENTRY_SIZE +
			  PCI_MSIX_ENTRY_UPPER_ADDR))
			return false;
	return true;
}

static bool request_vectors(struct card *card)
{
	int count = allocate_vectors(card);

	if (count <= 0)
		return false;
	card->vector_count = count;
	for (int i = 0; i < count; i++) {
		card->vectors[i] = (struct card_vector){ .card = card, .number = i };
		if (request_irq(pci_irq_vector(card->pci, i), on_interrupt, 0, dev_name(&card->dev),
				&card->vectors[i])) {
			free_vectors(card, i);
			return false;
		}
	}
	if (reaches_vectors(card))
		return true;
	free_vectors(card, count);
	return false;
}

int card_get_user(struct card *card, const struct gpudx_litepcie_map *map, const char **why)
{
	int err;

	if (card->users) {
		if (memcmp(map, &card->map, sizeof(*map)))
			return refuse(why, -EBUSY, "the board is in use with another map");
		card->users++;
		return 0;
	}

	err = core_configure(&card->core, map, why);
	if (err)
		return err;
	err = dma_set_mask_and_coherent(&card->pci->dev, DMA_BIT_MASK(map->address_bits));
	if (err)
		return refuse(why, err, "the host cannot serve the board's address width");
	/* Not sooner, or a channel left running would carry on at its old addresses. */
	pci_set_master(card->pci);
	if (!request_vectors(card))
		card->core.map.interrupts = GPUDX_LITEPCIE_POLLED;
	card->map = *map;
	card->users = 1;
	return 0;
}

void card_put_user(struct card *card)
{
	if (--card->users)
		return;
	free_vectors(card, card->vector_count);
	pci_clear_master(card->pci);
}

/* Its entries are addresses that the board writes to. */
static struct core_range find_msix_table(struct pci_dev *pci)
{
	u32 table;

	if (!pci->msix_cap || pci_read_config_dword(pci, pci->msix_cap + PCI_MSIX_TABLE, &table) ||
	    (table & PCI_MSIX_TABLE_BIR) != 0)
		return (struct core_range){};
	return (struct core_range){
		.offset = table & PCI_MSIX_TABLE_OFFSET,
		.bytes = pci_msix_vec_count(pci) * PCI_MSIX_ENTRY_SIZE,
	};
}

static void free_card(struct device *dev)
{
	struct card *card = container_of(dev, struct card, dev);

	ida_free(&minors, MINOR(dev->devt));
	pci_dev_put(card->pci);
	kfree(card);
}

static struct card *new_card(struct pci_dev *pci)
{
	struct card *card = kzalloc(sizeof(*card), GFP_KERNEL);
	int minor;

	if (!card)
		return ERR_PTR(-ENOMEM);
	minor = ida_alloc_max(&minors, MAX_CARDS - 1, GFP_KERNEL);
	if (minor < 0) {
		kfree(card);
		return ERR_PTR(minor);
	}

	card->pci = pci_dev_get(pci);
	card->bar = pcim_iomap_table(pci)[0];
	card->core.ops = &card_core_ops;
	card->core.bar_bytes = pci_resource_len(pci, 0);
	card->core.msix_table = find_msix_table(pci);
	mutex_init(&card->lock);
	spin_lock_init(&card->interrupt_lock);
	INIT_LIST_HEAD(&card->openers);
	INIT_LIST_HEAD(&card->running);

	cdev_init(&card->cdev, &opener_operations);
	card->cdev.owner = THIS_MODULE;
	device_initialize(&card->dev);
	card->dev.class = &card_class;
	card->dev.parent = &pci->dev;
	card->dev.devt = first_node + minor;
	card->dev.release = free_card;
	return card;
}

static int probe(struct pci_dev *pci, const struct pci_device_id *id)
{
	struct card *card;
	int err;

	/* Other designs have LitePCIe's ids, so only driver_override binds, and not new_id. */
	if (id->vendor != PCI_ANY_ID || pci->hdr_type != PCI_HEADER_TYPE_NORMAL)
		return -ENODEV;
	if (!(pci_resource_flags(pci, 0) & IORESOURCE_MEM))
		return dev_err_probe(&pci->dev, -ENODEV, "BAR0 is not memory\n");

	err = pcim_enable_device(pci);
	if (err)
		return err;
	pci_clear_master(pci);
	err = pcim_iomap_regions(pci, BIT(0), GPUDX_LITEPCIE_NAME);
	if (err)
		return err;
	dma_set_max_seg_size(&pci->dev, SZ_1G);

	card = new_card(pci);
	if (IS_ERR(card))
		return PTR_ERR(card);
	pci_set_drvdata(pci, card);
	err = dev_set_name(&card->dev, GPUDX_LITEPCIE_NAME "-%s", pci_name(pci));
	if (!err)
		err = cdev_device_add(&card->cdev, &card->dev);
	if (err)
		put_device(&card->dev);
	return err;
}

/* Files stay open, but hold nothing. Before kexec too, which leaves devices as they are. */
static void end_openers(struct pci_dev *pci)
{
	struct card *card = pci_get_drvdata(pci);
	struct opener *opener;

	mutex_lock(&card->lock);
	card->is_gone = true;
	list_for_each_entry(opener, &card->openers, in_openers)
		opener_end(opener);
	mutex_unlock(&card->lock);
}

static void remove(struct pci_dev *pci)
{
	struct card *card = pci_get_drvdata(pci);

	cdev_device_del(&card->cdev, &card->dev);
	end_openers(pci);
	put_device(&card->dev);
}

static struct pci_driver card_driver = {
	.name = GPUDX_LITEPCIE_NAME,
	.probe = probe,
	.remove = remove,
	.shutdown = end_openers,
};

static int __init start_module(void)
{
	int err;

	err = alloc_chrdev_region(&first_node, 0, MAX_CARDS, GPUDX_LITEPCIE_NAME);
	if (err)
		return err;
	err = class_register(&card_class);
	if (err)
		goto no_class;
	err = pci_register_driver(&card_driver);
	if (err)
		goto no_driver;
	return 0;

no_driver:
	class_unregister(&card_class);
no_class:
	unregister_chrdev_region(first_node, MAX_CARDS);
	return err;
}
module_init(start_module);

static void __exit end_module(void)
{
	pci_unregister_driver(&card_driver);
	class_unregister(&card_class);
	unregister_chrdev_region(first_node, MAX_CARDS);
}
module_exit(end_module);

MODULE_DESCRIPTION("DMA between LitePCIe boards and GPU or host memory, for gpudxd");
MODULE_AUTHOR("The gpudx authors");
MODULE_LICENSE("Dual BSD/GPL");
