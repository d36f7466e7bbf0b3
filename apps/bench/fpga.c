/* fpga: a tenant checks every byte that a model of a LitePCIe board writes through the daemon. */
#include "fpga.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "frames_script.h"
#include "gpu.h"
#include "ini/outline.h"
#include "process.h"
#include "report.h"
#include "role.h"
#include "runner.h"
#include "threads.h"

#define TARGET 200
#define READ_NS 1000.0 /* of a real board's register */
/* A worker polls while it waits, so only a model that is never late shows what a buffer costs. */
#define COSTING ",stamps,read_ns=1000"
#define STAND_IN "litepcie-standin.so"
#define NO_BOARD "no board is in these figures"

struct fpga_case {
	uint32_t size;
	bool is_direct;
};

struct reader {
	struct gpudx_queue *rx;
	uint32_t size;
	bool is_stamped; /* the model writes only a buffer's first and last words */
	struct fpga_tally *tally;
};

struct sample {
	uint64_t ns, buffers, reads, writes;
};

struct figures {
	struct series rate, reads, writes, allowed;
	uint64_t checked;
	char data[16];
};

static const char *in_scratch(char path[PATH_MAX], const char *name)
{
	snprintf(path, PATH_MAX, "%s/%d.%s", scratch_folder(), getpid(), name);
	return path;
}

/* Tenants, ours and other programs, find it until `*old_socket` is restored. */
static pid_t start_daemon(const char *config, char **old_socket)
{
	char path[PATH_MAX];

	*old_socket = variable_set("GPUDX_SOCKET", in_scratch(path, "fpga"));
	return daemon_start_apart(path, config, 1);
}

static pid_t start_on_model(const char *traits, char **old_socket)
{
	char config[PATH_MAX], map[PATH_MAX], control[PATH_MAX], text[3 * PATH_MAX];
	const char *preloaded = getenv("LD_PRELOAD");
	FILE *file = fopen(in_scratch(config, "conf"), "we");
	char *old[3];
	pid_t pid;

	if (!file)
		fail("cannot write %s: %s", config, strerror(errno));
	fprintf(file, "[device model]\ndriver = litepcie\npci = 0000:01:00.0\nmap = %s\n",
		in_scratch(map, "csv"));
	must(fclose(file), config);

	snprintf(text, sizeof(text), "%s %s", preloaded ? preloaded : "",
		 fpga_model_part(STAND_IN));
	old[0] = variable_set("LD_PRELOAD", text);
	snprintf(text, sizeof(text), "bulk,threads=%u,save=%s%s", fpga_model_threads(), map,
		 traits);
	old[1] = variable_set("GPUDX_LITEPCIE", text);
	old[2] = variable_set("GPUDX_LITEPCIE_CONTROL", in_scratch(control, "model"));
	pid = start_daemon(config, old_socket);
	variable_restore("GPUDX_LITEPCIE_CONTROL", old[2]);
	variable_restore("GPUDX_LITEPCIE", old[1]);
	variable_restore("LD_PRELOAD", old[0]);
	return pid;
}

static void count_accesses(struct sample *sample)
{
	int fd = (int)must(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0), "socket");
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	char text[PATH_MAX];
	json_t *answer;

	in_scratch(text, "model");
	memcpy(address.sun_path, text, strnlen(text, sizeof(address.sun_path) - 1));
	must(connect(fd, (struct sockaddr *)&address, sizeof(address)), "reaching the model");
	must(send(fd, "count 0", strlen("count 0"), MSG_NOSIGNAL), "asking the model");
	answer = json_loadb(text, (size_t)must(recv(fd, text, sizeof(text), 0), "recv"), 0, NULL);
	sample->reads = answer_number(answer, "reads");
	sample->writes = answer_number(answer, "writes");
	json_decref(answer);
	close(fd);
}

static uint64_t buffers_checked(const struct fpga_tally *tally)
{
	uint64_t sum = 0;

	if (LOAD(tally->wrong))
		fail("buffer %u is wrong", LOAD(tally->wrong) - 1);
	if (LOAD(tally->status))
		fail("the tenant's wait failed: %s", gpudx_strerror(LOAD(tally->status)));
	for (size_t i = 0; i < MAX_WARPS; i++)
		sum += LOAD(tally->checked[i]);
	return sum;
}

/* Once more than `buffers` have been checked. */
static struct sample take_sample(const struct fpga_tally *tally, uint64_t buffers)
{
	struct sample sample;

	for (uint64_t start = gpudx_now(); buffers_checked(tally) <= buffers; sleep_ns(GPUDX_MS))
		if (gpudx_now() - start > PATIENCE)
			fail("the model's buffers do not come");
	count_accesses(&sample);
	sample.buffers = buffers_checked(tally);
	sample.ns = gpudx_now();
	return sample;
}

static bool is_right(const struct reader *r, const struct gpudx_packet *packet, uint64_t number)
{
	const uint64_t *words = packet->data, count = r->size / 8, first = number * count;

	if (packet->size != r->size)
		return false;
	if (r->is_stamped)
		return words[0] == first && words[count - 1] == first + count - 1;
	return is_counter(words, first, count);
}

static void *host_tenant(void *arg)
{
	struct reader *r = arg;
	struct gpudx_packet packets[16];
	uint32_t next = 0;
	int count;

	while ((count = gpudx_recv(r->rx, packets, ARRAY_SIZE(packets), PATIENCE)) != -ECANCELED) {
		must_gpudx(count, "receiving");
		for (int i = 0; i < count; i++, next++)
			if (!is_right(r, &packets[i], next))
				fail("buffer %u is wrong", next);
		gpudx_release(r->rx, packets, (unsigned)count);
		STORE(r->tally->checked[0], next);
	}
	return NULL;
}

static uint64_t ring_bytes_for(uint32_t size)
{
	return settings.ring ? MAX(settings.ring, UINT64_C(2) * size)
			     : MAX(16 * MiB, UINT64_C(64) * size);
}

static void add_run(struct figures *f, uint32_t size, struct sample from, struct sample to)
{
	double buffers = (double)(to.buffers - from.buffers), bits = 8 * buffers * size;
	double reads = (double)MAX(to.reads - from.reads, 1);

	series_add(&f->rate, bits / (double)(to.ns - from.ns));
	series_add(&f->reads, reads / buffers);
	series_add(&f->writes, (double)(to.writes - from.writes) / buffers);
	series_add(&f->allowed, bits / (reads * READ_NS));
}

static void run_ours(uint32_t size, bool is_stamped, struct figures *f)
{
	struct gpudx_queue_options options = queue_options(ON_GPU && !is_stamped);
	struct reader r = { .size = size,
			    .is_stamped = is_stamped,
			    .tally = shared_alloc(sizeof(*r.tally)) };
	struct gpudx_tenant *tenant = tenant_connect();
	struct sample first;
	pthread_t thread = 0;
	char url[64];

	options.ring_bytes = ring_bytes_for(size);
	snprintf(url, sizeof(url), "fpga://model/0?buffer=%u", size);
	must_gpudx(gpudx_rx_open(tenant, url, &options, &r.rx), "opening an rx queue");
	snprintf(f->data, sizeof(f->data), "%s", queue_info(r.rx).data);
	if (ON_GPU && !is_stamped)
		gpu_start_counter_reader(gpu_descriptor(r.rx), size, r.tally);
	else
		thread = thread_start(2, host_tenant, &r);

	take_sample(r.tally, 0);
	sleep_ns(warm_up_ns());
	first = take_sample(r.tally, 0);
	sleep_ns(run_ns());
	add_run(f, size, first, take_sample(r.tally, first.buffers));

	gpudx_queue_stop(r.rx);
	if (ON_GPU && !is_stamped)
		gpu_finish();
	else
		thread_join(thread);
	f->checked += buffers_checked(r.tally);
	queue_check_drops(r.rx);
	gpudx_disconnect(tenant);
	shared_free(r.tally);
}

static void measure(uint32_t size, const char *traits, bool is_stamped, struct figures *f)
{
	char *old_socket;
	pid_t daemon = start_on_model(traits, &old_socket);

	for (uint64_t i = 0; i < settings.repeats; i++)
		run_ours(size, is_stamped, f);
	program_stop(daemon, "gpudxd");
	variable_restore("GPUDX_SOCKET", old_socket);
}

static void report_costs(uint32_t size)
{
	struct figures f = { 0 };

	measure(size, COSTING, true, &f);
	report(&(struct row){ "reads", "a buffer", &f.reads, .checked = f.checked });
	report(&(struct row){ "writes", "a buffer", &f.writes, .checked = f.checked });
	report(&(struct row){ "at 1 us a read",
			      "Gb/s",
			      &f.allowed,
			      { { "timed", &f.rate } },
			      .checked = f.checked });
}

static void run(const void *arg)
{
	const struct fpga_case *c = arg;
	struct series alone = { 0 }, copy = { 0 }, stock = { 0 };
	uint32_t size = settings.fpga_buffer ? (uint32_t)settings.fpga_buffer : c->size;
	struct figures f = { 0 };

	if (!fpga_model_part(STAND_IN) || (c->is_direct && !ON_GPU)) {
		report_skipped(c->is_direct && !ON_GPU
				       ? "it needs a GPU"
				       : "it needs the model, which a build with tests has");
		return;
	}
	/* Not in turns with ours: an idle model's threads still wake. */
	for (uint64_t i = 0; i < settings.repeats; i++) {
		series_add(&alone, fpga_model_alone(size, ring_bytes_for(size)));
		series_add(&copy, fpga_pcie_copy());
		series_add(&stock, fpga_stock_way());
	}
	measure(size, c->is_direct ? "" : ",no_peers", false, &f);

	report(&(struct row){
		.figure = "delivered",
		.unit = "Gb/s",
		.ours = &f.rate,
		.beside = { { "model alone", &alone }, { "copy", &copy }, { "stock way", &stock } },
		.target = { size >= 8 * KiB ? TARGET_AT_LEAST : TARGET_NONE, TARGET },
		.checked = f.checked,
		.details = json_pack("{ss ss si si}", "note", NO_BOARD, "data", f.data, "buffer",
				     size, "model_threads", fpga_model_threads()),
	});
	if (!c->is_direct)
		report_costs(size);
}

/* A real board's source is its owner's, so the data goes round its loopback. */
static void run_board(const void *arg)
{
	uint64_t size = settings.fpga_buffer ? settings.fpga_buffer : *(const uint32_t *)arg;
	char why[512], url[96], seconds[32], *old_socket;
	const char *argv[] = { "gpudx", "selftest", url,        "--seconds",
			       seconds, "--json",   "--memory", ON_GPU ? "gpu" : "host",
			       NULL };
	struct series rate = { 0 }, copy = { 0 };
	struct outline_device board;
	json_t *answer = NULL;
	uint64_t checked = 0;
	pid_t daemon;
	int found;

	if (!settings.board) {
		report_skipped("it needs --board");
		return;
	}
	found = outline_read(settings.board, "litepcie", &board, 1, why, sizeof(why));
	if (found < 0)
		fail("%s", why);
	if (found == 0)
		fail("%s has no device with 'driver = litepcie'", settings.board);
	snprintf(url, sizeof(url), "fpga://%s/0?buffer=%ju", board.name, (uintmax_t)size);
	snprintf(seconds, sizeof(seconds), "%g", settings.seconds);

	daemon = start_daemon(settings.board, &old_socket);
	for (uint64_t i = 0; i < settings.repeats; i++) {
		struct script selftest;

		json_decref(answer);
		script_start_program(&selftest, "gpudx selftest", argv);
		answer = script_answer(&selftest);
		if (json_object_get(answer, "error"))
			fail("%s", json_string_value(json_object_get(answer, "error")));
		script_stop(&selftest);
		checked += answer_number(answer, "packets");
		series_add(&rate, 8e-9 * (double)answer_number(answer, "bytes") /
					  json_number_value(json_object_get(answer, "seconds")));
		series_add(&copy, fpga_pcie_copy());
	}
	program_stop(daemon, "gpudxd");
	variable_restore("GPUDX_SOCKET", old_socket);
	report(&(struct row){ "each way",
			      "Gb/s",
			      &rate,
			      { { "copy", &copy } },
			      .checked = checked,
			      .details = answer });
}

static const struct bench_case cases[] = {
	{ "fpga/staged-1k", run, &(const struct fpga_case){ KiB, false } },
	{ "fpga/staged-8k", run, &(const struct fpga_case){ 8 * KiB, false } },
	{ "fpga/staged-64k", run, &(const struct fpga_case){ 64 * KiB, false } },
	{ "fpga/staged-1m", run, &(const struct fpga_case){ MiB, false } },
	{ "fpga/direct-8k", run, &(const struct fpga_case){ 8 * KiB, true } },
	{ "fpga/direct-64k", run, &(const struct fpga_case){ 64 * KiB, true } },
	{ "fpga/direct-1m", run, &(const struct fpga_case){ MiB, true } },
	{ "fpga/board-8k", run_board, &(const uint32_t){ 8 * KiB } },
	{ "fpga/board-32k", run_board, &(const uint32_t){ 32 * KiB } },
};

const struct benchmark fpga_benchmark = {
	"fpga",
	"a kernel checks every byte from a model of a LitePCIe board, or with --board a real one",
	cases,
	ARRAY_SIZE(cases),
};
