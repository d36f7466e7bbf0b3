#include "role.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "process.h"
#include "runner.h"
#include "threads.h"

static const struct {
	const char *name;
	void (*run)(void);
} roles[] = {
	{ "echo-kernel", echo_kernel_role },
	{ "supervisor", supervisor_role },
};

int role_main(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(roles); i++) {
		if (strcmp(name, roles[i].name) == 0) {
			roles[i].run();
			return 0;
		}
	}
	fprintf(stderr, "gpudx-bench: --role is for gpudx-bench's own use\n");
	return 2;
}

pid_t role_start(const char *name)
{
	return program_start((const char *[]){ "gpudx-bench", "--role", name, NULL });
}

void role_tell(const char *key, unsigned index, uint64_t value)
{
	dprintf(STDOUT_FILENO, "process %d, %s %u: %" PRIu64 "\n", getpid(), key, index, value);
}

uint64_t role_await(pid_t pid, const char *key, unsigned index)
{
	uint64_t start = gpudx_now();
	char line[64], value[24];

	snprintf(line, sizeof(line), "process %d, %s %u:", pid, key, index);
	while (!read_field(scratch_log(), line, value, sizeof(value))) {
		program_check(pid, "a child of gpudx-bench");
		if (gpudx_now() - start > 4 * PATIENCE)
			fail("a child of gpudx-bench never tells its %s", key);
		sleep_ns(GPUDX_MS);
	}
	return strtoull(value, NULL, 10);
}

char *variable_set(const char *name, const char *value)
{
	const char *old = getenv(name);
	char *copy = old ? strdup(old) : NULL;

	must(setenv(name, value, 1), name);
	return copy;
}

void variable_restore(const char *name, char *old)
{
	must(old ? setenv(name, old, 1) : unsetenv(name), name);
	free(old);
}
