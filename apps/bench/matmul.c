/* matmul: the real gpudx-matmul server, as a child, with every product checked. */
#include "matmul.h"

#include <stdio.h>
#include <stdlib.h>

#include "process.h"
#include "runner.h"
#include "threads.h"

#define LOOPBACK "udp://127.0.0.1"

struct matmul_client *client_open(uint16_t port)
{
	struct matmul_options options = { .busy_poll = !crowded(), .deadline_ns = 4 * PATIENCE };
	struct matmul_client *client;
	char url[32];

	snprintf(url, sizeof(url), LOOPBACK ":%u", port);
	if (matmul_open(url, &options, &client) < 0)
		fail("%s", matmul_last_error());
	return client;
}

void client_submit(struct matmul_client *client, struct matmul_call *call)
{
	if (matmul_submit(client, call) < 0)
		fail("%s", matmul_last_error());
}

static uint16_t wait_for_port(pid_t server, const char *host)
{
	uint64_t start = gpudx_now();
	char line[64], port[16];

	snprintf(line, sizeof(line), "serving %s", host);
	while (!read_field(scratch_log(), line, port, sizeof(port))) {
		program_check(server, "gpudx-matmul");
		if (gpudx_now() - start > 4 * PATIENCE)
			fail("gpudx-matmul never says that it is serving");
		sleep_ns(GPUDX_MS);
	}
	return (uint16_t)strtoul(port, NULL, 10);
}

/* One product of the size to come, so that the server has loaded all that it needs. */
static void warm_up(struct service service, const struct problems *problems)
{
	float *c = must_alloc(problems->floats * sizeof(float));
	struct matmul_call call = problem_call(problems, PROBLEMS - 1, c);
	struct matmul_client *client = client_open(service.port);

	call.status = matmul_multiply(client, &call);
	program_check(service.server, "gpudx-matmul");
	problem_check(problems, &call);
	matmul_close(client);
	free(c);
}

pid_t server_start(const char *host, uint16_t *port)
{
	char url[64], blocks[32];
	const char *argv[8] = { "gpudx-matmul", "serve", url,
				ON_GPU ? "--memory=gpu" : "--memory=host" };
	size_t argc = 4;
	pid_t server;

	snprintf(url, sizeof(url), "%s:%u", host, *port);
	snprintf(blocks, sizeof(blocks), "--blocks=%u", (unsigned)settings.serve_blocks);
	if (settings.serve_blocks)
		argv[argc++] = blocks;
	if (queue_options(ON_GPU).flags & GPUDX_QUEUE_BUSY_POLL)
		argv[argc++] = "--busy-poll";
	server = program_start(argv);
	*port = wait_for_port(server, host);
	return server;
}

struct service service_start(const struct problems *problems)
{
	struct service service = { .daemon = daemon_start(1) };

	service.server = server_start(LOOPBACK, &service.port);
	warm_up(service, problems);
	return service;
}

void service_stop(struct service service)
{
	program_stop(service.server, "gpudx-matmul");
	daemon_stop(service.daemon);
}

static const struct bench_case cases[] = {
	{ "matmul/16x1", matmul_run_latency, &(const struct matmul_case){ 16, 1 } },
	{ "matmul/16x64", matmul_run_small, &(const struct matmul_case){ 16, 64 } },
	{ "matmul/32x64", matmul_run_small, &(const struct matmul_case){ 32, 64 } },
	{ "matmul/64x64", matmul_run_small, &(const struct matmul_case){ 64, 64 } },
	{ "matmul/256x1", matmul_run_large, &(const struct matmul_case){ 256, 1 } },
	{ "matmul/256x4", matmul_run_large, &(const struct matmul_case){ 256, 4 } },
	{ "matmul/256x8", matmul_run_large, &(const struct matmul_case){ 256, 8 } },
	{ "matmul/1024x1", matmul_run_large, &(const struct matmul_case){ 1024, 1 } },
	{ "matmul/1024x4", matmul_run_large, &(const struct matmul_case){ 1024, 4 } },
	{ "matmul/1024x8", matmul_run_large, &(const struct matmul_case){ 1024, 8 } },
	{ "matmul/4096x1", matmul_run_large, &(const struct matmul_case){ 4096, 1 } },
	{ "matmul/4096x4", matmul_run_large, &(const struct matmul_case){ 4096, 4 } },
	{ "matmul/4096x8", matmul_run_large, &(const struct matmul_case){ 4096, 8 } },
};

const struct benchmark matmul_benchmark = {
	"matmul",
	"gpudx-matmul, by SIDExIN-FLIGHT; against an echo, a cuBLAS server, or bare sockets",
	cases,
	ARRAY_SIZE(cases),
};
