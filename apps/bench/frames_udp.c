/* frames/torch and frames/spead2-*: the highest loss-free rate from loopback UDP into frames. */
#include <inttypes.h>
#include <sys/param.h>

#include "frames.h"
#include "frames_script.h"
#include "process.h"
#include "report.h"
#include "threads.h"
#include "udp.h"

#define WORKER_SEAT 1
#define CONSUMER_SEAT 2

#define TORCH_TRIAL (6 * run_ns())
#define SPEAD2_TRIAL (2 * run_ns())

static struct series only(double value)
{
	struct series series = { 0 };

	series_add(&series, value);
	return series;
}

static void start_torch(struct trial *trial, void *script)
{
	script_ask(script, json_object());
	script_take_ports(script, trial);
	pin_task(((struct script *)script)->pid, 2 * trial->signal->channels);
}

static void finish_torch(struct trial *trial, void *script)
{
	json_t *answer = script_answer(script);

	trial->received = answer_number(answer, "packets");
	trial->checked = answer_number(answer, "placed");
	trial->end = answer_number(answer, "end_ns");
	if (trial->checked == trial->sent)
		answer_check_sum(answer, trial);
	json_decref(answer);
}

void frames_to_torch(const void *arg)
{
	struct signal signal = *(const struct signal *)arg;
	uint64_t checked = 0;
	char queues[16], steps[16], ring[24];
	struct series ours, bare;
	struct script script;
	pid_t daemon;

	if (!python_has(ON_GPU ? "gpudx, torch" : "gpudx, numpy"))
		return;
	/* A queue takes a sender and a worker. Two CPUs are left for Python and the rest. */
	signal.channels = settings.queues ? settings.queues : MAX(3, MIN(8, cpu_count() / 2)) - 1;
	snprintf(queues, sizeof(queues), "%u", signal.channels);
	snprintf(steps, sizeof(steps), "%u", signal_steps(&signal));
	snprintf(ring, sizeof(ring), "%" PRIu64, settings.ring ? settings.ring : 64 * MiB);

	daemon = daemon_start(signal.channels);
	script_start(&script, "frames_torch.py",
		     (const char *[]){ "--format", signal_format(&signal), "--convert", "raw",
				       "--memory", ON_GPU ? "gpu" : "host", "--queues", queues,
				       "--steps", steps, "--ring-bytes", ring, "--repeat",
				       queue_options(ON_GPU).flags & GPUDX_QUEUE_BUSY_POLL
					       ? "--busy-poll"
					       : NULL,
				       NULL });
	ours = only(loss_free_rate(&signal, signal_steps(&signal), TORCH_TRIAL,
				   &(struct receiver){ start_torch, finish_torch, &script },
				   &checked));
	script_stop(&script);
	daemon_stop(daemon);
	bare = only(bare_loss_free_rate(&signal, TORCH_TRIAL));

	report(&(struct row){
		.figure = "loss-free",
		.unit = "Gb/s",
		.ours = &ours,
		.beside = { { "bare recvmmsg", &bare } },
		.target = { ON_GPU ? TARGET_AT_LEAST : TARGET_NONE, 100 },
		.checked = checked,
		.details = json_pack("{si}", "queues", signal.channels),
	});
}

/* Our side against spead2: each heap is a frame. */
struct host_receiver {
	const char *url;
	struct gpudx_tenant *tenant;
	struct gpudx_queue *rx;
	struct gpudx_stream *stream;
	struct trial *trial;
	uint64_t checksum;
	pthread_t thread;
};

static void check_heap(struct host_receiver *host, const struct gpudx_frame *frame)
{
	struct trial *trial = host->trial;
	const struct signal *signal = trial->signal;
	const uint64_t *words = frame->data;
	uint64_t first = frame->timestamp / SPEAD_TICKS * signal->parts;

	if (!(frame->flags & GPUDX_FRAME_WHOLE))
		return;
	if (frame->bytes != (uint64_t)signal->parts * signal->payload)
		fail("a heap has %" PRIu64 " bytes", frame->bytes);
	for (size_t i = 0; i < signal->parts; i++)
		check_stamp(&words[i * signal->payload / 8], first + i);
	for (size_t i = 0; trial->every_byte && i < frame->bytes / 8; i++)
		host->checksum += words[i];
	trial->checked += signal->parts;
	trial->end = gpudx_now();
}

static void *take_heaps(void *arg)
{
	struct host_receiver *host = arg;

	for (;;) {
		uint64_t sent = LOAD(host->trial->sent);
		const struct gpudx_frame *frame;
		int r = gpudx_stream_next(host->stream, &frame, TRIAL_IDLE);

		if (r == -ENODATA)
			return NULL;
		if (r == -ETIMEDOUT && sent)
			gpudx_stream_finish(host->stream, 0);
		if (r == -ETIMEDOUT)
			continue;
		must_gpudx(r, "taking a frame");
		check_heap(host, frame);
		gpudx_frame_release(frame);
	}
}

static void start_host(struct trial *trial, void *arg)
{
	struct host_receiver *host = arg;
	struct gpudx_queue_options queue = queue_options(false);
	struct gpudx_stream_options options = { .size = sizeof(options),
						.format = signal_format(trial->signal),
						.steps = 1 };

	*host = (struct host_receiver){ host->url, tenant_connect(), .trial = trial };
	must_gpudx(gpudx_rx_open(host->tenant, host->url, &queue, &host->rx),
		   "opening an rx queue");
	must_gpudx(gpudx_stream_open(&host->rx, 1, &options, &host->stream), "opening a stream");
	trial->ports[0] = queue_info(host->rx).local.port;
	host->thread = thread_start(CONSUMER_SEAT, take_heaps, host);
}

static void finish_host(struct trial *trial, void *arg)
{
	struct gpudx_stream_stats stats = { .size = sizeof(stats) };
	struct host_receiver *host = arg;

	thread_join(host->thread);
	must_gpudx(gpudx_stream_get_stats(host->stream, &stats), "reading the stream's counters");
	trial->received = stats.packets;
	if (trial->every_byte && trial->checked == trial->sent && host->checksum != trial->checksum)
		fail("the heaps add up to %" PRIu64 ", not %" PRIu64, host->checksum,
		     trial->checksum);
	gpudx_stream_close(host->stream);
	gpudx_disconnect(host->tenant);
}

struct rival_receiver {
	struct script script;
	bool nontemporal;
	bool gro; /* as it reports */
};

static void start_spead2(struct trial *trial, void *arg)
{
	struct rival_receiver *rival = arg;

	script_ask(&rival->script,
		   json_pack("{si si si si sI sb sb}", "payload", trial->signal->payload, "parts",
			     trial->signal->parts, "worker_cpu", cpu_of(WORKER_SEAT),
			     "consumer_cpu", cpu_of(CONSUMER_SEAT), "socket_bytes",
			     (json_int_t)udp_buffer_bytes(), "nontemporal", rival->nontemporal,
			     "every_byte", trial->every_byte));
	script_take_ports(&rival->script, trial);
}

static void finish_spead2(struct trial *trial, void *arg)
{
	struct rival_receiver *rival = arg;
	json_t *answer;

	sleep_ns(TRIAL_IDLE);
	script_ask(&rival->script, json_object());
	answer = script_answer(&rival->script);
	trial->received = answer_number(answer, "packets");
	trial->checked = answer_number(answer, "checked");
	rival->gro = answer_number(answer, "gro");
	trial->end = answer_number(answer, "end_ns");
	if (trial->every_byte && trial->checked == trial->sent)
		answer_check_sum(answer, trial);
	json_decref(answer);
}

static struct series rate_of_host(const struct signal *signal, const char *url, uint64_t *checked)
{
	struct host_receiver host = { .url = url };
	struct receiver receiver = { start_host, finish_host, &host };
	pid_t daemon = daemon_start(1);
	double rate = loss_free_rate(signal, 1, SPEAD2_TRIAL, &receiver, checked);

	daemon_stop(daemon);
	return only(rate);
}

/* The better of its two ways to copy. */
static struct series rate_of_spead2(const struct signal *signal, bool *gro)
{
	struct rival_receiver rival = { 0 };
	struct receiver receiver = { start_spead2, finish_spead2, &rival };
	uint64_t checked = 0;
	double rate;

	script_start(&rival.script, "frames_spead2.py", (const char *[]){ NULL });
	rate = loss_free_rate(signal, 1, SPEAD2_TRIAL, &receiver, &checked);
	rival.nontemporal = true;
	rate = fmax(rate, loss_free_rate(signal, 1, SPEAD2_TRIAL, &receiver, &checked));
	script_stop(&rival.script);
	*gro = rival.gro;
	return only(rate);
}

void frames_against_spead2(const void *signal)
{
	struct series ours, theirs, bare;
	struct row row = { "loss-free",
			   "Gb/s",
			   &ours,
			   { { "spead2", &theirs }, { "bare recvmmsg", &bare } },
			   .target = { TARGET_AT_LEAST_TIMES, 1.2 } };
	bool gro;

	if (!python_has("spead2"))
		return;
	ours = rate_of_host(signal, "udp://127.0.0.1:0", &row.checked);
	theirs = rate_of_spead2(signal, &gro);
	bare = only(bare_loss_free_rate(signal, SPEAD2_TRIAL));
	row.details = gro ? NULL : json_pack("{ss}", "note", "this spead2 was built without GRO");
	report(&row);
	if (gro)
		return;

	row = (struct row){ "without GRO", "Gb/s", &ours, .beside = { { "spead2", &theirs } } };
	ours = rate_of_host(signal, "udp://127.0.0.1:0?gro=off", &row.checked);
	report(&row);
}
