// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
#include <linux/dma-mapping.h>
#include <linux/dma-resv.h>
#include <linux/iommu.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/sched/mm.h>
#include <linux/slab.h>
#include <linux/version.h>

#include "region.h"

#if LINUX_VERSION_CODE >= KERNEL_VERSION(6, 13, 0)
MODULE_IMPORT_NS("DMA_BUF");
#else
MODULE_IMPORT_NS(DMA_BUF);
#endif

#define OWN_ORDER 9 /* tried first, so that own pages are in few pieces */
#define PIN_BATCH 65536UL

static const char too_high[] =
	"the bitstream has 32-bit addresses, and no IOMMU brings the memory below 4 GiB";

static bool is_translated(struct device *dev)
{
	struct iommu_domain *domain = iommu_get_domain_for_dev(dev);

	return domain && domain->type != IOMMU_DOMAIN_IDENTITY;
}

static bool reaches_only_low(struct device *dev)
{
	return dma_get_mask(dev) <= DMA_BIT_MASK(32) && !is_translated(dev);
}

/* A pinned attachment never moves, but only a dynamic one can allow peer-to-peer. */
static void never_moves(struct dma_buf_attachment *attachment)
{
	dev_err(attachment->dev, "%s moved a pinned dma-buf\n", attachment->dmabuf->exp_name);
}

static const struct dma_buf_attach_ops attach_ops = {
	.allow_peer2peer = true,
	.move_notify = never_moves,
};

static int map_dma_buf_locked(struct region *region, const char **why)
{
	struct sg_table *table;
	long waited;
	int err;

	err = dma_buf_pin(region->attachment);
	if (err)
		return refuse(why, err, "the dma-buf's exporter will not pin it");
	region->is_pinned = true;

	table = dma_buf_map_attachment(region->attachment, DMA_BIDIRECTIONAL);
	if (IS_ERR(table))
		return refuse(why, PTR_ERR(table), "the dma-buf's exporter cannot map it");
	region->mapped = table;

	/* The exporter may still be clearing the memory, or moving it into place. */
	waited = dma_resv_wait_timeout(region->dma_buf->resv, DMA_RESV_USAGE_KERNEL, true, 10 * HZ);
	if (waited <= 0)
		return refuse(why, waited ? -EINTR : -ETIMEDOUT, "the dma-buf is still busy");
	return 0;
}

static int map_dma_buf(struct region *region, int fd, u64 bytes, const char **why)
{
	struct dma_buf *dma_buf = dma_buf_get(fd);
	struct dma_buf_attachment *attachment;
	int err;

	if (IS_ERR(dma_buf))
		return refuse(why, PTR_ERR(dma_buf), "the descriptor is not a dma-buf");
	region->dma_buf = dma_buf;
	if (bytes > dma_buf->size)
		return refuse(why, -EINVAL, "the dma-buf is smaller than the region");
	if (!(dma_buf->file->f_mode & FMODE_WRITE))
		return refuse(why, -EACCES, "the dma-buf is read-only");
	/* Trying would make the kernel warn, or bounce. */
	if (reaches_only_low(region->dev))
		return refuse(why, -ERANGE, too_high);

	attachment = dma_buf_dynamic_attach(dma_buf, region->dev, &attach_ops, NULL);
	if (IS_ERR(attachment))
		return refuse(why, PTR_ERR(attachment),
			      "the dma-buf's exporter refuses this board as a peer");
	region->attachment = attachment;

	dma_resv_lock(dma_buf->resv, NULL);
	err = map_dma_buf_locked(region, why);
	dma_resv_unlock(dma_buf->resv);
	return err;
}

static void release_dma_buf(struct region *region)
{
	if (region->attachment) {
		dma_resv_lock(region->dma_buf->resv, NULL);
		if (region->mapped)
			dma_buf_unmap_attachment(region->attachment, region->mapped,
						 DMA_BIDIRECTIONAL);
		if (region->is_pinned)
			dma_buf_unpin(region->attachment);
		dma_resv_unlock(region->dma_buf->resv);
		dma_buf_detach(region->dma_buf, region->attachment);
	}
	dma_buf_put(region->dma_buf);
}

/* Always for writing: only the map says which of a channel's engines is the reader. */
static int pin_pages(struct region *region, unsigned long address, const char **why)
{
	bool must_be_low = reaches_only_low(region->dev);

	while (region->page_count < region->charge) {
		struct page **pages = region->pages + region->page_count;
		int pinned =
			pin_user_pages_fast(address + region->page_count * PAGE_SIZE,
					    min(region->charge - region->page_count, PIN_BATCH),
					    FOLL_WRITE | FOLL_LONGTERM, pages);

		if (pinned <= 0)
			return refuse(why, pinned ?: -EFAULT,
				      "the memory is not all mapped, writable and fit to pin");
		region->page_count += pinned;
		for (int i = 0; must_be_low && i < pinned; i++)
			if (PFN_PHYS(page_to_pfn(pages[i])) > DMA_BIT_MASK(32))
				return refuse(why, -ERANGE, too_high);
		cond_resched();
	}
	return 0;
}

static int allocate_pages(struct region *region, const char **why)
{
	gfp_t flags = GFP_KERNEL_ACCOUNT | __GFP_ZERO | __GFP_NOWARN;
	unsigned int order = OWN_ORDER;

	if (reaches_only_low(region->dev))
		flags |= GFP_DMA32;
	while (region->page_count < region->charge) {
		struct page *page;

		order = min_t(unsigned int, order, ilog2(region->charge - region->page_count));
		page = alloc_pages_node(dev_to_node(region->dev),
					flags | (order ? __GFP_NORETRY : __GFP_RETRY_MAYFAIL),
					order);
		if (!page && order == 0)
			return refuse(why, -ENOMEM, "memory that the board can reach has run out");
		if (!page) {
			order--;
			continue;
		}
		split_page(page, order);
		for (unsigned int i = 0; i < 1U << order; i++)
			region->pages[region->page_count++] = page + i;
		cond_resched();
	}
	return 0;
}

static int map_pages(struct region *region, const struct gpudx_litepcie_import *import,
		     const char **why)
{
	unsigned long count = import->bytes >> PAGE_SHIFT;
	int err;

	err = account_locked_vm(current->mm, count, true);
	if (err)
		return refuse(why, err, "the region would pass the limit on locked memory");
	region->mm = current->mm;
	region->charge = count;
	mmgrab(region->mm);

	region->pages = kvcalloc(count, sizeof(*region->pages), GFP_KERNEL_ACCOUNT);
	if (!region->pages)
		return -ENOMEM;
	if (import->source == GPUDX_LITEPCIE_OWN)
		err = allocate_pages(region, why);
	else
		err = pin_pages(region, import->address, why);
	if (err)
		return err;

	err = sg_alloc_table_from_pages_segment(&region->table, region->pages, count, 0,
						import->bytes, dma_get_max_seg_size(region->dev),
						GFP_KERNEL);
	if (err) {
		region->table = (struct sg_table){};
		return err;
	}
	err = dma_map_sgtable(region->dev, &region->table, DMA_BIDIRECTIONAL, DMA_ATTR_NO_WARN);
	if (err)
		return refuse(why, err, "the memory cannot be mapped for the board");
	region->mapped = &region->table;
	return 0;
}

static void unmap_pages(struct region *region)
{
	if (region->mapped)
		dma_unmap_sgtable(region->dev, region->mapped, DMA_BIDIRECTIONAL, 0);
	sg_free_table(&region->table);
	if (region->source == GPUDX_LITEPCIE_PAGES)
		unpin_user_pages_dirty_lock(region->pages, region->page_count, true);
	else
		for (unsigned long i = 0; i < region->page_count; i++)
			put_page(region->pages[i]);
}

/* Reads only bus addresses and lengths: a GPU's entries have no pages. */
static int list_segments(struct region *region, u64 bytes, const char **why)
{
	struct engine_segment *last = NULL;
	struct scatterlist *entry;
	u64 offset = 0;
	int i;

	region->segments =
		kvcalloc(region->mapped->nents, sizeof(*region->segments), GFP_KERNEL_ACCOUNT);
	if (!region->segments)
		return -ENOMEM;

	for_each_sgtable_dma_sg(region->mapped, entry, i) {
		u64 bus = sg_dma_address(entry);
		u64 length = min_t(u64, sg_dma_len(entry), bytes - offset);

		if (!length)
			break;
		if (bus + length - 1 > dma_get_mask(region->dev))
			return refuse(why, -ERANGE, "the memory is beyond the board's addresses");
		/* Behind an IOMMU this always says yes, though whole pages are never bounced. */
		if (!is_translated(region->dev) && dma_need_sync(region->dev, bus))
			return refuse(why, -ERANGE,
				      "the host would bounce the memory, or is not coherent");
		if (!last || last->bus + last->bytes != bus) {
			last = &region->segments[region->segment_count++];
			*last = (struct engine_segment){ .offset = offset, .bus = bus };
		}
		last->bytes += length;
		offset += length;
	}
	return offset == bytes ? 0 : refuse(why, -EINVAL, "the mapping is shorter than the region");
}

int region_import(struct region *region, struct device *dev,
		  const struct gpudx_litepcie_import *import, const char **why)
{
	int err;

	if (import->source > GPUDX_LITEPCIE_OWN)
		return refuse(why, -EINVAL, "the kind of memory is unknown");
	if (!import->bytes || !PAGE_ALIGNED(import->bytes | import->address))
		return refuse(why, -EINVAL, "a region must be one whole page or more");
	if (import->bytes > GPUDX_LITEPCIE_MAX_REGION ||
	    (import->source == GPUDX_LITEPCIE_OWN && import->bytes > GPUDX_LITEPCIE_MAX_OWN))
		return refuse(why, -EINVAL, "a region is at most 64 GiB, or 256 MiB of own pages");

	*region = (struct region){ .dev = dev, .source = import->source };
	if (import->source == GPUDX_LITEPCIE_DMA_BUF)
		err = map_dma_buf(region, import->fd, import->bytes, why);
	else
		err = map_pages(region, import, why);
	if (!err)
		err = list_segments(region, import->bytes, why);
	if (err)
		region_release(region);
	return err;
}

static void forget(struct region *region)
{
	if (region->mm) {
		account_locked_vm(region->mm, region->charge, false);
		mmdrop(region->mm);
	}
	kvfree(region->pages);
	kvfree(region->segments);
	*region = (struct region){};
}

void region_release(struct region *region)
{
	if (region->dma_buf)
		release_dma_buf(region);
	if (region->pages)
		unmap_pages(region);
	forget(region);
}

void region_abandon(struct region *region)
{
	/* The attachment points at our operations, and at the device. */
	if (region->attachment) {
		__module_get(THIS_MODULE);
		get_device(region->dev);
	}
	forget(region);
}
