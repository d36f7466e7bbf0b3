/* echo: a round trip through a tenant, against plain UDP echo servers. */
#include "gpu.h"
#include "ping.h"
#include "process.h"
#include "threads.h"

static uint64_t bounce_once(void *arg, uint32_t number)
{
	struct bounce_box *box = arg;
	uint64_t start = gpudx_now(), ns;

	/* A request does not arrive in step with the kernel's polling. */
	while (gpudx_now() - start < 2000 + number * 97 % 2000)
		relax();
	start = gpudx_now();
	box->payload_in = number;
	STORE(box->request, number);
	while (LOAD(box->reply) != number)
		if (gpudx_now() - start > PATIENCE)
			fail("the kernel does not answer through mapped memory");
	ns = gpudx_now() - start;
	if (box->payload_out != number)
		fail("the kernel's payload came after its flag");
	return ns;
}

/* The least that any path through a kernel adds: a flag and then a payload, each way over PCIe. */
static void bounce(struct latency *latency)
{
	struct bounce_box *box = shared_alloc(sizeof(*box));

	if (ON_GPU) {
		gpu_start_bounce(box);
		time_round_trips(bounce_once, box, latency);
		STORE(box->request, BOUNCE_END);
		gpu_finish();
	}
	shared_free(box);
}

static void run(const void *arg)
{
	uint32_t size = *(const uint32_t *)arg;
	struct latency ours = { 0 }, busy = { 0 }, blocking = { 0 }, host = { 0 }, pcie = { 0 };
	pid_t daemon = daemon_start(1);

	for (uint64_t i = 0; i < settings.repeats; i++) {
		ping_tenant(size, ON_GPU, &ours);
		ping_plain(size, false, &busy);
		ping_plain(size, true, &blocking);
		if (ON_GPU) {
			ping_tenant(size, false, &host);
			bounce(&pcie);
		}
	}
	daemon_stop(daemon);

	report(&(struct row){
		.figure = "p50",
		.unit = "us",
		.ours = &ours.p50,
		.beside = { { "polling echo", &busy.p50 },
			    { "blocking echo", &blocking.p50 },
			    { "host tenant", &host.p50 },
			    { "PCIe floor", &pcie.p50 } },
		.target = { TARGET_AT_MOST_PLUS, 4 },
		.checked = ours.checked,
	});
	report(&(struct row){
		.figure = "p99",
		.unit = "us",
		.ours = &ours.p99,
		.beside = { { "polling echo", &busy.p99 },
			    { "blocking echo", &blocking.p99 },
			    { "host tenant", &host.p99 },
			    { "PCIe floor", &pcie.p99 } },
		.checked = ours.checked,
	});
}

static const struct bench_case cases[] = {
	{ "echo/64", run, &(const uint32_t){ 64 } },
	{ "echo/1024", run, &(const uint32_t){ 1024 } },
};

const struct benchmark echo_benchmark = {
	"echo",
	"a round trip through a kernel; against a plain UDP echo",
	cases,
	ARRAY_SIZE(cases),
};
