/* vm-freeze TID holds one thread still, as if it were stuck, until its process dies. */
#include <err.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

int main(int argc, char **argv)
{
	pid_t thread = argc == 2 ? (pid_t)strtol(argv[1], NULL, 10) : 0;
	int status;

	if (thread <= 0)
		errx(2, "takes a thread's id");
	if (ptrace(PTRACE_SEIZE, thread, NULL, NULL) < 0 ||
	    ptrace(PTRACE_INTERRUPT, thread, NULL, NULL) < 0)
		err(1, "cannot stop thread %d", thread);
	do {
		if (waitpid(thread, &status, __WALL) < 0)
			err(1, "cannot wait for thread %d", thread);
	} while (WIFSTOPPED(status));
	return 0;
}
