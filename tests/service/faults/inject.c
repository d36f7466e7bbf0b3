/*
 * For LD_PRELOAD: fails one call of those that take memory or descriptors, and counts what is held.
 * The test steers it through the file that GPUDX_INJECT names.
 */
#undef _FILE_OFFSET_BITS /* so that a name means one symbol */
#undef _FORTIFY_SOURCE

#include <dlfcn.h>
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "common/util.h"

struct control {
	_Atomic int64_t countdown; /* the call that finds 1 here fails */
	_Atomic int64_t blocks, mapped_bytes;
	char failed[40];
};

static struct control early, *control = &early;

/* The function that this library hides. */
#define REAL(name)                                                                                 \
	({                                                                                         \
		static _Atomic(void *) real;                                                       \
		if (!real)                                                                         \
			real = dlsym(RTLD_NEXT, #name);                                            \
		(__typeof__(&(name)))real;                                                         \
	})

static bool fails(const char *name, int code)
{
	int64_t left = control->countdown;

	/* The name first, so that a test that has disarmed this knows of any failure. */
	do {
		if (left == 1)
			snprintf(control->failed, sizeof(control->failed), "%s", name);
	} while (left && !atomic_compare_exchange_strong(&control->countdown, &left, left - 1));
	if (left == 1)
		errno = code;
	return left == 1;
}

__attribute__((constructor)) static void start(void)
{
	const char *path = getenv("GPUDX_INJECT");
	autoclose int fd = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
	void *shared = mmap(NULL, sizeof(*control), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (shared == MAP_FAILED)
		abort();
	control = shared;
}

/* Memory. These have other names, which spares dlsym() from calling itself. */

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t size);
void *__libc_memalign(size_t alignment, size_t size);
void __libc_free(void *block);

/* What pthread_create() allocates stays with a stack that the C library caches: it is no leak. */
static _Atomic(void *) cached[256];
static _Thread_local bool starting_thread __attribute__((tls_model("initial-exec")));

static bool replace_cached(void *old, void *block)
{
	for (size_t i = 0; i < ARRAY_SIZE(cached); i++)
		if (cached[i] == old &&
		    atomic_compare_exchange_strong(&cached[i], &(void *){ old }, block))
			return true;
	return false;
}

static void *counted(void *block)
{
	control->blocks += block && !(starting_thread && replace_cached(NULL, block));
	return block;
}

void *malloc(size_t size)
{
	return fails(__func__, ENOMEM) ? NULL : counted(__libc_malloc(size));
}

void *calloc(size_t count, size_t size)
{
	return fails(__func__, ENOMEM) ? NULL : counted(__libc_calloc(count, size));
}

void *aligned_alloc(size_t alignment, size_t size)
{
	return fails(__func__, ENOMEM) ? NULL : counted(__libc_memalign(alignment, size));
}

int posix_memalign(void **ret, size_t alignment, size_t size)
{
	*ret = aligned_alloc(alignment, size);
	return *ret ? 0 : ENOMEM;
}

void *realloc(void *block, size_t size)
{
	if (!block)
		return malloc(size);
	control->blocks -= size == 0;
	return size && fails(__func__, ENOMEM) ? NULL : __libc_realloc(block, size);
}

void free(void *block)
{
	control->blocks -= block && !replace_cached(block, NULL);
	__libc_free(block);
}

static int64_t in_pages(size_t size)
{
	return (int64_t)round_up(size, (uint64_t)getpagesize());
}

void *mmap64(void *at, size_t size, int protection, int flags, int fd, off64_t offset)
{
	if (fails("mmap", ENOMEM))
		return MAP_FAILED;
	at = REAL(mmap64)(at, size, protection, flags, fd, offset);
	if (at != MAP_FAILED && !(flags & MAP_FIXED))
		control->mapped_bytes += in_pages(size);
	return at;
}

int munmap(void *at, size_t size)
{
	int r = REAL(munmap)(at, size);

	control->mapped_bytes -= r == 0 ? in_pages(size) : 0;
	return r;
}

/* System calls */

#define FALLIBLE(type, name, code, parameters, ...)                                                \
	type name parameters                                                                       \
	{                                                                                          \
		return fails(#name, code) ? -1 : REAL(name)(__VA_ARGS__);                          \
	}

/* clang-format off */
FALLIBLE(int, memfd_create, EMFILE, (const char *name, unsigned flags), name, flags)
FALLIBLE(int, ftruncate64, ENOSPC, (int fd, off64_t size), fd, size)
FALLIBLE(int, fallocate64, ENOSPC, (int fd, int mode, off64_t at, off64_t size), fd, mode, at, size)
FALLIBLE(int, madvise, ENOMEM, (void *at, size_t size, int advice), at, size, advice)
FALLIBLE(int, eventfd, EMFILE, (unsigned value, int flags), value, flags)
FALLIBLE(int, pipe2, EMFILE, (int fds[2], int flags), fds, flags)
FALLIBLE(int, socket, EMFILE, (int family, int type, int protocol), family, type, protocol)
FALLIBLE(int, socketpair, EMFILE, (int family, int type, int protocol, int fds[2]), family, type, protocol, fds)
FALLIBLE(int, setsockopt, ENOMEM, (int fd, int level, int option, const void *value, socklen_t size), fd, level, option, value, size)
FALLIBLE(int, getsockopt, ENOMEM, (int fd, int level, int option, void *value, socklen_t *size), fd, level, option, value, size)
FALLIBLE(int, getsockname, ENOBUFS, (int fd, __SOCKADDR_ARG name, socklen_t *size), fd, name, size)
FALLIBLE(int, bind, ENOMEM, (int fd, __CONST_SOCKADDR_ARG name, socklen_t size), fd, name, size)
FALLIBLE(int, connect, ENOMEM, (int fd, __CONST_SOCKADDR_ARG name, socklen_t size), fd, name, size)
FALLIBLE(int, accept4, EMFILE, (int fd, __SOCKADDR_ARG name, socklen_t *size, int flags), fd, name, size, flags)
FALLIBLE(ssize_t, sendmsg, ENOBUFS, (int fd, const struct msghdr *message, int flags), fd, message, flags)
/* clang-format on */

/* Of fcntl() and epoll_ctl(), only what takes a resource can fail for lack of one. */
int fcntl64(int fd, int command, ...)
{
	va_list args;
	void *argument;

	va_start(args, command);
	argument = va_arg(args, void *);
	va_end(args);
	if ((command == F_ADD_SEALS && fails("fcntl", ENOMEM)) ||
	    ((command == F_DUPFD || command == F_DUPFD_CLOEXEC) && fails("fcntl", EMFILE)))
		return -1;
	return REAL(fcntl64)(fd, command, argument);
}

int epoll_ctl(int epoll, int operation, int fd, struct epoll_event *event)
{
	int r = REAL(epoll_ctl)(epoll, operation, fd, event);

	if (r < 0 || operation != EPOLL_CTL_ADD || !fails(__func__, ENOSPC))
		return r;
	REAL(epoll_ctl)(epoll, EPOLL_CTL_DEL, fd, NULL);
	errno = ENOSPC;
	return -1;
}

int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
		   void *argument)
{
	int code;

	if (fails(__func__, EAGAIN))
		return EAGAIN;
	starting_thread = true;
	code = REAL(pthread_create)(thread, attributes, run, argument);
	starting_thread = false;
	return code;
}
