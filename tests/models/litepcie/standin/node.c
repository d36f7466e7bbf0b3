/* The device nodes: the C library's calls, as far as the driver makes them on one. */
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "tests/models/litepcie/standin/standin.h"

#define MOST_FDS 65536
#define STOCK_NODE "/dev/litepcie"

/* Headers rename these calls. */
#define EXPORTED(name) __asm__(name) __attribute__((visibility("default")))

int node_open(const char *path, int flags, ...) EXPORTED("open");
int node_open64(const char *path, int flags, ...) EXPORTED("open64") __attribute__((alias("open")));
int node_ioctl(int fd, unsigned long request, void *argument) EXPORTED("ioctl");
int node_close(int fd) EXPORTED("close");
void *node_mmap(void *at, size_t size, int protection, int flags, int fd, off_t offset)
	EXPORTED("mmap");
void *node_mmap64(void *at, size_t size, int protection, int flags, int fd, off_t offset)
	EXPORTED("mmap64") __attribute__((alias("mmap")));

static struct file *_Atomic files[MOST_FDS];

static struct file *file_of(int fd)
{
	return fd >= 0 && fd < MOST_FDS ? files[fd] : NULL;
}

static struct slot *slot_at(const char *path, unsigned *ret_channel)
{
	char node[64];

	if (strncmp(path, "/dev/", 5) != 0)
		return NULL;
	for (unsigned i = 0; i < MOST_BOARDS && slots[i].board; i++) {
		unsigned nodes = slots[i].is_stock ? board_facts(slots[i].board)->channels : 1;

		for (*ret_channel = 0; *ret_channel < nodes && !slots[i].is_gone; ++*ret_channel) {
			if (slots[i].is_stock)
				snprintf(node, sizeof(node), STOCK_NODE "%u",
					 i * BOARD_MAX_CHANNELS + *ret_channel);
			else
				snprintf(node, sizeof(node), GPUDX_LITEPCIE_NODE "0000:%02x:00.0",
					 i + 1);
			if (strcmp(path, node) == 0)
				return &slots[i];
		}
	}
	return NULL;
}

static int open_file(struct slot *slot, unsigned channel)
{
	int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	struct file *file;

	if (fd < 0)
		return -1;
	file = malloc(sizeof(*file));
	if (!file || fd >= MOST_FDS)
		standin_abort("too many files are open");
	*file = (struct file){ .slot = slot, .fd = fd, .memfds = { -1, -1 }, .channel = channel };
	peer_watch_cuda();
	if (slot->is_stock)
		stock_open(file);
	files[fd] = file;
	return fd;
}

int node_open(const char *path, int flags, ...)
{
	unsigned channel;
	struct slot *slot = slot_at(path, &channel);
	va_list arguments;
	mode_t mode = 0;

	if (slot)
		return open_file(slot, channel);
	va_start(arguments, flags);
	if ((flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE)
		mode = va_arg(arguments, mode_t);
	va_end(arguments);
	return openat(AT_FDCWD, path, flags, mode);
}

int node_ioctl(int fd, unsigned long request, void *argument)
{
	struct file *file = file_of(fd);
	int r;

	if (!file)
		return (int)syscall(SYS_ioctl, fd, request, argument);
	r = (file->slot->is_stock ? stock_ioctl : module_ioctl)(file, request, argument);
	if (r == 0)
		return 0;
	errno = -r;
	return -1;
}

void *node_mmap(void *at, size_t size, int protection, int flags, int fd, off_t offset)
{
	struct file *file = file_of(fd);
	/* The stock driver has the Reader's buffers first. */
	unsigned which = file && file->slot->is_stock && offset == 0 ? BOARD_READER : 0;

	if (file && (file->memfds[which] < 0 || size != file->windows[which]->bytes)) {
		errno = EINVAL;
		return MAP_FAILED;
	}
	return (void *)syscall(SYS_mmap, at, size, protection, flags,
			       file ? file->memfds[which] : fd, file ? 0 : offset);
}

int node_close(int fd)
{
	struct file *file = file_of(fd);

	if (file) {
		files[fd] = NULL;
		pthread_mutex_lock(&file->slot->lock);
		(file->slot->is_stock ? stock_close : module_close)(file);
		file_free_windows(file);
		pthread_mutex_unlock(&file->slot->lock);
		free(file);
	}
	return (int)syscall(SYS_close, fd);
}
