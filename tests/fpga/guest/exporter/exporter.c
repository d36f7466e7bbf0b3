// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
/*
 * A GPU's memory, for the guest: dma-bufs in an ivshmem device's BAR, with no struct page behind
 * them, in scattered chunks. Like NVIDIA's exporter, it cannot pin, and wants allow_peer2peer.
 * Any ioctl on /dev/exporter returns a new one, of as many bytes as its argument.
 */
#include <linux/dma-buf.h>
#include <linux/genalloc.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/sizes.h>

#define CHUNK SZ_64K
#define MEMORY_BAR 2

static struct gen_pool *pool;

struct buffer {
	phys_addr_t start;
	size_t chunks;
};

/* Backwards, so that no two chunks join. */
static phys_addr_t chunk_at(const struct buffer *buffer, size_t index)
{
	return buffer->start + (buffer->chunks - 1 - index) * CHUNK;
}

static int attach(struct dma_buf *dma_buf, struct dma_buf_attachment *attachment)
{
	return attachment->peer2peer ? 0 : -EOPNOTSUPP;
}

static struct sg_table *map(struct dma_buf_attachment *attachment,
			    enum dma_data_direction direction)
{
	struct buffer *buffer = attachment->dmabuf->priv;
	struct sg_table *table = kzalloc(sizeof(*table), GFP_KERNEL);
	struct scatterlist *entry;
	int i;

	if (!table || sg_alloc_table(table, buffer->chunks, GFP_KERNEL)) {
		kfree(table);
		return ERR_PTR(-ENOMEM);
	}
	for_each_sgtable_sg(table, entry, i) {
		sg_dma_address(entry) =
			dma_map_resource(attachment->dev, chunk_at(buffer, i), CHUNK, direction, 0);
		sg_dma_len(entry) = CHUNK;
		WARN_ON(dma_mapping_error(attachment->dev, sg_dma_address(entry)));
	}
	return table;
}

static void unmap(struct dma_buf_attachment *attachment, struct sg_table *table,
		  enum dma_data_direction direction)
{
	struct scatterlist *entry;
	int i;

	for_each_sgtable_sg(table, entry, i)
		dma_unmap_resource(attachment->dev, sg_dma_address(entry), CHUNK, direction, 0);
	sg_free_table(table);
	kfree(table);
}

static int map_for_cpu(struct dma_buf *dma_buf, struct vm_area_struct *vma)
{
	unsigned long bytes = vma->vm_end - vma->vm_start;
	int err = vma->vm_pgoff ? -EINVAL : 0;

	for (unsigned long at = 0; !err && at < bytes; at += CHUNK)
		err = remap_pfn_range(vma, vma->vm_start + at,
				      PHYS_PFN(chunk_at(dma_buf->priv, at / CHUNK)),
				      min_t(unsigned long, CHUNK, bytes - at), vma->vm_page_prot);
	return err;
}

static void free_buffer(struct buffer *buffer)
{
	if (buffer->start)
		gen_pool_free(pool, buffer->start, buffer->chunks * CHUNK);
	kfree(buffer);
}

static void release(struct dma_buf *dma_buf)
{
	free_buffer(dma_buf->priv);
}

static const struct dma_buf_ops buffer_operations = {
	.attach = attach,
	.map_dma_buf = map,
	.unmap_dma_buf = unmap,
	.mmap = map_for_cpu,
	.release = release,
};

static long export(struct file *file, unsigned int command, unsigned long bytes)
{
	struct buffer *buffer = kzalloc(sizeof(*buffer), GFP_KERNEL);
	DEFINE_DMA_BUF_EXPORT_INFO(info);
	struct dma_buf *dma_buf;
	int fd;

	if (!buffer)
		return -ENOMEM;
	buffer->chunks = DIV_ROUND_UP(bytes, CHUNK);
	buffer->start = gen_pool_alloc(pool, buffer->chunks * CHUNK);
	info.ops = &buffer_operations;
	info.size = bytes;
	info.flags = O_RDWR;
	info.priv = buffer;
	dma_buf = buffer->start ? dma_buf_export(&info) : ERR_PTR(-ENOMEM);
	if (IS_ERR(dma_buf)) {
		free_buffer(buffer);
		return PTR_ERR(dma_buf);
	}
	fd = dma_buf_fd(dma_buf, O_CLOEXEC);
	if (fd < 0)
		dma_buf_put(dma_buf);
	return fd;
}

static const struct file_operations node_operations = {
	.owner = THIS_MODULE,
	.unlocked_ioctl = export,
};

static struct miscdevice node = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "exporter",
	.fops = &node_operations,
	.mode = 0666,
};

/* It cannot be unloaded, so it never lets go. */
static int __init start_module(void)
{
	struct pci_dev *pci = pci_get_device(PCI_VENDOR_ID_REDHAT_QUMRANET, 0x1110, NULL);

	if (!pci || pci_enable_device(pci) ||
	    pfn_valid(PHYS_PFN(pci_resource_start(pci, MEMORY_BAR))))
		return -ENODEV;
	pool = gen_pool_create(ilog2(CHUNK), NUMA_NO_NODE);
	if (!pool || gen_pool_add(pool, pci_resource_start(pci, MEMORY_BAR),
				  pci_resource_len(pci, MEMORY_BAR), NUMA_NO_NODE))
		return -ENOMEM;
	return misc_register(&node);
}
module_init(start_module);

MODULE_IMPORT_NS(DMA_BUF);
MODULE_DESCRIPTION("Stands in for a GPU's dma-buf exporter in tests");
MODULE_LICENSE("Dual BSD/GPL");
