#include "threads.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int seats[CPU_SETSIZE];
static unsigned seat_count;
static cpu_set_t allowed;

/* Names a core by its lowest CPU. */
static int core_of(int cpu)
{
	char path[96], line[32];
	FILE *file;

	snprintf(path, sizeof(path), "/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list",
		 cpu);
	file = fopen(path, "re");
	if (!file)
		return cpu;
	if (fgets(line, sizeof(line), file))
		cpu = (int)strtol(line, NULL, 10);
	fclose(file);
	return cpu;
}

void cpus_discover(void)
{
	cpu_set_t left, cores;

	must(sched_getaffinity(0, sizeof(allowed), &allowed), "sched_getaffinity");
	left = allowed;
	while (CPU_COUNT(&left)) {
		CPU_ZERO(&cores);
		/* From the top, since CPU 0 takes the most interrupts. */
		for (int cpu = CPU_SETSIZE - 1; cpu >= 0; cpu--) {
			if (!CPU_ISSET(cpu, &left) || CPU_ISSET(core_of(cpu), &cores))
				continue;
			CPU_SET(core_of(cpu), &cores);
			CPU_CLR(cpu, &left);
			seats[seat_count++] = cpu;
		}
	}
}

bool cpus_parse(const char *list)
{
	cpu_set_t left = allowed;
	char *end;

	seat_count = 0;
	do {
		long cpu = strtol(list, &end, 10);

		if (end == list || (*end && *end != ',') || cpu < 0 || cpu >= CPU_SETSIZE ||
		    !CPU_ISSET(cpu, &left)) {
			fprintf(stderr, "gpudx-bench: --cpus takes a list of distinct CPUs that "
					"this process may use\n");
			return false;
		}
		CPU_CLR(cpu, &left);
		seats[seat_count++] = (int)cpu;
		list = end + 1;
	} while (*end);
	return true;
}

unsigned cpu_count(void)
{
	return seat_count;
}

unsigned core_count(void)
{
	cpu_set_t cores;

	CPU_ZERO(&cores);
	for (unsigned i = 0; i < seat_count; i++)
		CPU_SET(core_of(seats[i]), &cores);
	return (unsigned)CPU_COUNT(&cores);
}

int cpu_of(unsigned seat)
{
	return seats[seat % seat_count];
}

bool crowded(void)
{
	return seat_count < 4;
}

void relax(void)
{
	if (crowded())
		sched_yield();
	else
		gpudx_pause();
}

void sleep_ns(uint64_t ns)
{
	struct timespec left = { (time_t)(ns / GPUDX_SECOND), (long)(ns % GPUDX_SECOND) };

	while (nanosleep(&left, &left) < 0 && errno == EINTR)
		;
}

static cpu_set_t seat_set(unsigned seat)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(cpu_of(seat), &set);
	return set;
}

pthread_t thread_start(unsigned seat, void *(*run)(void *), void *arg)
{
	cpu_set_t set = seat_set(seat);
	pthread_attr_t attributes;
	pthread_t thread;
	int error;

	pthread_attr_init(&attributes);
	pthread_attr_setaffinity_np(&attributes, sizeof(set), &set);
	error = pthread_create(&thread, &attributes, run, arg);
	pthread_attr_destroy(&attributes);
	if (error)
		fail("cannot start a thread on CPU %d: %s", cpu_of(seat), strerror(error));
	return thread;
}

void thread_join(pthread_t thread)
{
	pthread_join(thread, NULL);
}

void pin_task(pid_t task, unsigned seat)
{
	cpu_set_t set = seat_set(seat);

	must(sched_setaffinity(task, sizeof(set), &set), "pinning a worker");
}
