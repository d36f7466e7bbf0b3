// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
/* The device node's operations. uapi.h says what each promises. */
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/poll.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "card.h"

union argument {
	struct gpudx_litepcie_read read;
	struct gpudx_litepcie_configure configure;
	struct gpudx_litepcie_import import;
	struct gpudx_litepcie_start start;
};

static int do_read(struct opener *opener, struct gpudx_litepcie_read *read)
{
	u32 __user *values = u64_to_user_ptr(read->values);
	struct card *card = opener->card;

	read->bar_bytes = card->core.bar_bytes;
	if (read->offset % 4 || read->count > GPUDX_LITEPCIE_DEPTH)
		return -EINVAL;
	if (read->offset + 4ULL * read->count > card->core.bar_bytes)
		return -ERANGE;
	for (u32 i = 0; i < read->count; i++)
		if (put_user(readl(card->bar + read->offset + 4 * i), values + i))
			return -EFAULT;
	return 0;
}

static int do_configure(struct opener *opener, struct gpudx_litepcie_configure *configure,
			const char **why)
{
	int err;

	if (opener->is_configured || configure->reserved)
		return refuse(why, -EINVAL, "a file is configured once, with no flags");
	err = card_get_user(opener->card, &configure->map, why);
	if (err)
		return err;
	opener->is_configured = true;
	configure->interrupts = opener->card->core.map.interrupts;
	return 0;
}

static void allow_mmap(struct opener *opener, bool can_mmap)
{
	mutex_lock(&opener->pages_lock);
	opener->can_mmap = can_mmap;
	mutex_unlock(&opener->pages_lock);
}

static int do_import(struct opener *opener, struct gpudx_litepcie_import *import, const char **why)
{
	int err;

	if (!opener->is_configured || opener->region.segments)
		return refuse(why, -EINVAL, "a file imports one region, once it is configured");
	err = region_import(&opener->region, &opener->card->pci->dev, import, why);
	if (err)
		return err;
	import->segments = opener->region.segment_count;
	allow_mmap(opener, import->source == GPUDX_LITEPCIE_OWN);
	return 0;
}

static int do_start(struct opener *opener, struct gpudx_litepcie_start *start, const char **why)
{
	struct region *region = &opener->region;
	struct card *card = opener->card;
	int err;

	if (!region->segments || opener->is_running)
		return refuse(why, -EINVAL, "a file starts once, after it has imported a region");
	err = engine_start(&opener->engine, &card->core, region->segments, region->segment_count,
			   start, why);
	if (err)
		return err;
	opener->is_running = true;
	spin_lock_irq(&card->interrupt_lock);
	list_add(&opener->in_running, &card->running);
	spin_unlock_irq(&card->interrupt_lock);
	return 0;
}

static int step_locked(struct opener *opener, struct gpudx_litepcie_step *step)
{
	struct card *card = opener->card;

	if (opener->is_gone)
		return -ENODEV;
	if (!opener->is_running || step->count > GPUDX_LITEPCIE_DEPTH)
		return -EINVAL;
	if (copy_from_user(opener->batch, u64_to_user_ptr(step->buffers),
			   step->count * sizeof(*opener->batch)))
		return -EFAULT;

	/* Before the status is read, so that whatever that misses interrupts. */
	if (step->flags & GPUDX_LITEPCIE_ARM) {
		spin_lock_irq(&card->interrupt_lock);
		WRITE_ONCE(opener->has_event, false);
		engine_arm(&opener->engine);
		spin_unlock_irq(&card->interrupt_lock);
	} else {
		smp_store_mb(opener->has_event, false);
	}
	return engine_step(&opener->engine, opener->batch, step);
}

static int do_step(struct opener *opener, void __user *user)
{
	struct gpudx_litepcie_step step;
	int err;

	if (copy_from_user(&step, user, sizeof(step)))
		return -EFAULT;
	step.taken = 0;
	mutex_lock(&opener->lock);
	err = step_locked(opener, &step);
	mutex_unlock(&opener->lock);
	return copy_to_user(user, &step, sizeof(step)) ? -EFAULT : err;
}

static int set_up_locked(struct opener *opener, unsigned int command, union argument *argument)
{
	const char *why = "";
	char *text;
	int err;

	switch (command) {
	case GPUDX_LITEPCIE_CONFIGURE:
		err = do_configure(opener, &argument->configure, &why);
		text = argument->configure.why;
		break;
	case GPUDX_LITEPCIE_IMPORT:
		err = do_import(opener, &argument->import, &why);
		text = argument->import.why;
		break;
	case GPUDX_LITEPCIE_START:
		err = do_start(opener, &argument->start, &why);
		text = argument->start.why;
		break;
	default:
		return do_read(opener, &argument->read);
	}
	strscpy(text, why, GPUDX_LITEPCIE_WHY);
	return err;
}

static int set_up(struct opener *opener, unsigned int command, void __user *user)
{
	bool is_for_card = command == GPUDX_LITEPCIE_CONFIGURE || command == GPUDX_LITEPCIE_START;
	union argument *argument = kzalloc(sizeof(*argument), GFP_KERNEL);
	int err = -EFAULT;

	if (!argument)
		return -ENOMEM;
	if (copy_from_user(argument, user, _IOC_SIZE(command)))
		goto out;

	if (is_for_card)
		mutex_lock(&opener->card->lock);
	mutex_lock(&opener->lock);
	err = opener->is_gone ? -ENODEV : set_up_locked(opener, command, argument);
	mutex_unlock(&opener->lock);
	if (is_for_card)
		mutex_unlock(&opener->card->lock);

	if (copy_to_user(user, argument, _IOC_SIZE(command)))
		err = -EFAULT;
out:
	kfree(argument);
	return err;
}

static long opener_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
	switch (command) {
	case GPUDX_LITEPCIE_STEP:
		return do_step(file->private_data, (void __user *)argument);
	case GPUDX_LITEPCIE_READ:
	case GPUDX_LITEPCIE_CONFIGURE:
	case GPUDX_LITEPCIE_IMPORT:
	case GPUDX_LITEPCIE_START:
		return set_up(file->private_data, command, (void __user *)argument);
	}
	return -ENOTTY;
}

static __poll_t opener_poll(struct file *file, poll_table *table)
{
	struct opener *opener = file->private_data;

	poll_wait(file, &opener->wait, table);
	if (READ_ONCE(opener->is_gone))
		return EPOLLHUP | EPOLLERR;
	return READ_ONCE(opener->has_event) ? EPOLLIN | EPOLLRDNORM : 0;
}

/* Own pages, and never the BAR: whoever can write that can aim DMA anywhere. */
static int opener_mmap(struct file *file, struct vm_area_struct *vma)
{
	struct opener *opener = file->private_data;
	int err = -EINVAL;

	mutex_lock(&opener->pages_lock);
	if (opener->can_mmap && (vma->vm_flags & VM_MAYSHARE))
		err = vm_map_pages(vma, opener->region.pages, opener->region.page_count);
	mutex_unlock(&opener->pages_lock);
	return err;
}

/* Returns whether the board is sure to leave the region alone. */
static bool stop(struct opener *opener)
{
	struct card *card = opener->card;
	int err;

	spin_lock_irq(&card->interrupt_lock);
	engine_disarm(&opener->engine);
	list_del(&opener->in_running);
	spin_unlock_irq(&card->interrupt_lock);

	err = engine_stop(&opener->engine);
	/* Silent registers prove nothing while the device is still on the bus. */
	if (!err || !pci_device_is_present(card->pci))
		return true;
	pci_err(card->pci, "channel %u does not stop, so its memory is held until a restart\n",
		opener->engine.channel);
	return false;
}

void opener_end(struct opener *opener)
{
	mutex_lock(&opener->lock);
	allow_mmap(opener, false);
	if (!opener->is_running || stop(opener))
		region_release(&opener->region);
	else
		region_abandon(&opener->region);
	if (opener->is_configured)
		card_put_user(opener->card);
	opener->is_running = false;
	opener->is_configured = false;
	WRITE_ONCE(opener->is_gone, true);
	mutex_unlock(&opener->lock);
	wake_up_interruptible_all(&opener->wait);
}

/* The inode's hold on the cdev keeps the card until after release. */
static int opener_open(struct inode *inode, struct file *file)
{
	struct card *card = container_of(inode->i_cdev, struct card, cdev);
	struct opener *opener;
	int err = 0;

	if (!(file->f_mode & FMODE_WRITE))
		return -EACCES;
	opener = kzalloc(sizeof(*opener), GFP_KERNEL_ACCOUNT);
	if (!opener)
		return -ENOMEM;
	opener->card = card;
	mutex_init(&opener->lock);
	mutex_init(&opener->pages_lock);
	init_waitqueue_head(&opener->wait);

	mutex_lock(&card->lock);
	if (card->is_gone)
		err = -ENODEV;
	else
		list_add(&opener->in_openers, &card->openers);
	mutex_unlock(&card->lock);
	if (err) {
		kfree(opener);
		return err;
	}
	file->private_data = opener;
	return nonseekable_open(inode, file);
}

static int opener_release(struct inode *inode, struct file *file)
{
	struct opener *opener = file->private_data;

	mutex_lock(&opener->card->lock);
	opener_end(opener);
	list_del(&opener->in_openers);
	mutex_unlock(&opener->card->lock);
	kfree(opener);
	return 0;
}

const struct file_operations opener_operations = {
	.owner = THIS_MODULE,
	.open = opener_open,
	.release = opener_release,
	.unlocked_ioctl = opener_ioctl,
	.compat_ioctl = compat_ptr_ioctl,
	.poll = opener_poll,
	.mmap = opener_mmap,
};
