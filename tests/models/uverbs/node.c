/* The device nodes: the C library's calls, as far as libibverbs makes them on one. */
#include <errno.h>
#include <fcntl.h>
#include <linux/netlink.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "tests/models/uverbs/kernel.h"

#define NODE_PREFIX "/dev/infiniband/uverbs"
#define MOST_FDS 65536

/* Headers rename these calls, and a library that was built for an old glibc has other names yet. */
#define EXPORTED(name) __asm__(name) __attribute__((visibility("default")))

int node_open(const char *path, int flags, ...) EXPORTED("open");
int node_stat(const char *path, struct stat *ret) EXPORTED("stat");
int node_fstat(int fd, struct stat *ret) EXPORTED("fstat");
int node_xstat(int version, const char *path, struct stat *ret) EXPORTED("__xstat");
int node_fxstat(int version, int fd, struct stat *ret) EXPORTED("__fxstat");
int node_ioctl(int fd, unsigned long request, void *argument) EXPORTED("ioctl");
int node_close(int fd) EXPORTED("close");
int node_socket(int domain, int type, int protocol) EXPORTED("socket");

int node_open64(const char *path, int flags, ...) EXPORTED("open64") __attribute__((alias("open")));
int node_stat64(const char *path, struct stat *ret) EXPORTED("stat64")
	__attribute__((alias("stat")));
int node_fstat64(int fd, struct stat *ret) EXPORTED("fstat64") __attribute__((alias("fstat")));
int node_xstat64(int version, const char *path, struct stat *ret) EXPORTED("__xstat64")
	__attribute__((alias("__xstat")));
int node_fxstat64(int version, int fd, struct stat *ret) EXPORTED("__fxstat64")
	__attribute__((alias("__fxstat")));

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct uverbs_context *_Atomic contexts[MOST_FDS];
static _Atomic pid_t opener;

void uverbs_lock(void)
{
	pthread_mutex_lock(&lock);
}

void uverbs_unlock(void)
{
	pthread_mutex_unlock(&lock);
}

void uverbs_abort(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	fprintf(stderr, "%s model: ", uverbs_nic.name);
	vfprintf(stderr, format, arguments);
	fputc('\n', stderr);
	va_end(arguments);
	abort();
}

bool uverbs_has(const char *trait)
{
	const char *at = getenv("GPUDX_UVERBS_TRAITS");

	for (size_t size; at && *at; at += size + strspn(at + size, " ,")) {
		size = strcspn(at, " ,");
		if (size == strlen(trait) && memcmp(at, trait, size) == 0)
			return true;
	}
	return false;
}

static int device_at(const char *path)
{
	size_t size = strlen(NODE_PREFIX);

	if (strncmp(path, NODE_PREFIX, size) != 0 || path[size] < '0' ||
	    path[size] >= '0' + UVERBS_DEVICES || path[size + 1])
		return -1;
	return path[size] - '0';
}

/* A forked child has the descriptors, but not the NIC's threads. */
static struct uverbs_context *context_of(int fd)
{
	return fd >= 0 && fd < MOST_FDS && contexts[fd] && opener == getpid() ? contexts[fd] : NULL;
}

struct uverbs_context *context_after(const struct uverbs_context *previous)
{
	for (int fd = previous ? previous->fd + 1 : 0; fd < MOST_FDS; fd++)
		if (contexts[fd])
			return contexts[fd];
	return NULL;
}

static int open_device(unsigned device)
{
	struct uverbs_context *context;
	int fd = memfd_create("uverbs", MFD_CLOEXEC);

	if (fd < 0)
		return -1;
	context = malloc(sizeof(*context));
	if (!context || fd >= MOST_FDS)
		uverbs_abort("too many devices are open");
	*context = (struct uverbs_context){
		.device = device, .fd = fd, .event_fd = -1, .mapped = UVERBS_PAGE
	};
	opener = getpid();
	contexts[fd] = context;
	return fd;
}

int node_open(const char *path, int flags, ...)
{
	int device = device_at(path);
	va_list arguments;
	mode_t mode = 0;

	if (device >= 0)
		return open_device((unsigned)device);
	va_start(arguments, flags);
	if ((flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE)
		mode = va_arg(arguments, mode_t);
	va_end(arguments);
	return openat(AT_FDCWD, path, flags, mode);
}

static int describe(unsigned device, struct stat *ret)
{
	*ret = (struct stat){ .st_mode = S_IFCHR | 0666,
			      .st_rdev = makedev(UVERBS_MAJOR, UVERBS_FIRST_MINOR + device) };
	return 0;
}

int node_stat(const char *path, struct stat *ret)
{
	int device = device_at(path);

	return device >= 0 ? describe((unsigned)device, ret) : fstatat(AT_FDCWD, path, ret, 0);
}

int node_fstat(int fd, struct stat *ret)
{
	const struct uverbs_context *context = context_of(fd);

	return context ? describe(context->device, ret) : (int)syscall(SYS_fstat, fd, ret);
}

int node_xstat(int version, const char *path, struct stat *ret)
{
	(void)version;
	return node_stat(path, ret);
}

int node_fxstat(int version, int fd, struct stat *ret)
{
	(void)version;
	return node_fstat(fd, ret);
}

int node_ioctl(int fd, unsigned long request, void *argument)
{
	struct uverbs_context *context = context_of(fd);
	int r;

	if (!context)
		return (int)syscall(SYS_ioctl, fd, request, argument);
	uverbs_lock();
	r = request == RDMA_VERBS_IOCTL ? command_run(context, argument) : -ENOTTY;
	uverbs_unlock();
	if (r == 0)
		return 0;
	errno = -r;
	return -1;
}

int node_close(int fd)
{
	struct uverbs_context *context = context_of(fd);

	if (context) {
		uverbs_lock();
		contexts[fd] = NULL;
		objects_close(context);
		if (uverbs_nic.close)
			uverbs_nic.close(context);
		uverbs_unlock();
		if (context->event_fd >= 0)
			syscall(SYS_close, context->event_fd);
		free(context);
	}
	return (int)syscall(SYS_close, fd);
}

/* libibverbs asks netlink for the devices first, and reads sysfs if there is none. */
int node_socket(int domain, int type, int protocol)
{
	if (domain != AF_NETLINK || protocol != NETLINK_RDMA)
		return (int)syscall(SYS_socket, domain, type, protocol);
	sysfs_make();
	errno = EPROTONOSUPPORT;
	return -1;
}

void *uverbs_pages_new(struct uverbs_context *context, size_t size, uint64_t *ret_offset)
{
	uint64_t offset = context->mapped;
	void *pages;

	context->mapped += (size + UVERBS_PAGE - 1) / UVERBS_PAGE * UVERBS_PAGE;
	pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, context->fd, (off_t)offset);
	if (pages == MAP_FAILED || ftruncate(context->fd, (off_t)context->mapped) < 0)
		uverbs_abort("cannot make a device's pages: %s", strerror(errno));
	*ret_offset = offset;
	return pages;
}

void uverbs_pages_free(void *pages, size_t size)
{
	madvise(pages, size, MADV_REMOVE);
	munmap(pages, size);
}
