/*
 * For LD_PRELOAD in gpudxd.
 *
 *   KILL_AFTER="N NAME..."  SIGKILL right after the N-th of these calls that succeeds, before the
 *                           daemon has seen its result
 *   STALL_FILE=PATH         a recvmmsg() that has received does not return while PATH exists,
 *                           and shows that by giving the file a byte
 */
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

static long after(const char *name, long result)
{
	static unsigned long calls;
	const char *plan = getenv("KILL_AFTER");

	if (result >= 0 && plan && strstr(plan, name) &&
	    __atomic_add_fetch(&calls, 1, __ATOMIC_RELAXED) == strtoul(plan, NULL, 10))
		raise(SIGKILL);
	return result;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the others are glibc's */
int recvmmsg(int fd, struct mmsghdr *messages, unsigned count, int flags, struct timespec *timeout)
{
	int result = REAL(recvmmsg)(fd, messages, count, flags, timeout);
	const char *stall = getenv("STALL_FILE");

	while (result > 0 && stall && truncate(stall, 1) == 0)
		usleep(1000);
	return (int)after("recvmmsg", result);
}

int sendmmsg(int fd, struct mmsghdr *messages, unsigned count, int flags)
{
	return (int)after("sendmmsg", REAL(sendmmsg)(fd, messages, count, flags));
}

ssize_t recvmsg(int fd, struct msghdr *message, int flags)
{
	return after("recvmsg", REAL(recvmsg)(fd, message, flags));
}

ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
	return after("sendmsg", REAL(sendmsg)(fd, message, flags));
}

int accept4(int fd, __SOCKADDR_ARG address, socklen_t *size, int flags)
{
	return (int)after("accept4", REAL(accept4)(fd, address, size, flags));
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
