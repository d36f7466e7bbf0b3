/* nic/xdp: one sender, by AF_XDP over a veth, to a tenant and to a bare reader in turn. */
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <net/ethernet.h>
#include <netinet/ip.h>
#include <netinet/udp.h>
#include <string.h>

#include "nic.h"
#include "nic_xsk.h"
#include "process.h"
#include "report.h"
#include "role.h"
#include "runner.h"
#include "threads.h"

#define URL "udp://10.77.0.1:4991"
#define ADDRESS 0x0a4d0001
#define PORT 4991
#define WORDS 8
#define BATCH 32U
#define NAP (GPUDX_MS / 5)
#define WINDOW (XSK_FRAMES / 2)

struct frame {
	struct ether_header ethernet;
	struct iphdr ip;
	struct udphdr udp;
	uint64_t words[WORDS];
} __attribute__((packed));

struct lane {
	struct xsk sender, bare;
	struct gpudx_queue *queue; /* or NULL, for the bare reader */
	uint64_t sent;
	double mpps;
	_Alignas(128) uint64_t checked;
	_Alignas(128) bool done;
};

/* Each word is followed by its complement, so all payloads have one checksum. */
static uint64_t word_of(uint64_t number, unsigned i)
{
	uint64_t word = number * WORDS + i / 2;

	return i % 2 ? ~word : word;
}

static void check(uint64_t number, const uint8_t *payload, size_t size)
{
	uint64_t wrong = size != WORDS * sizeof(uint64_t);

	for (unsigned i = 0; i < WORDS; i++) {
		uint64_t word;

		memcpy(&word, payload + i * sizeof(word), sizeof(word));
		wrong |= word ^ word_of(number, i);
	}
	if (wrong)
		fail("packet %" PRIu64 " is missing or wrong", number);
}

static uint16_t checksum(uint32_t sum)
{
	return htons((uint16_t)(0xffff - sum % 0xffff));
}

static void write_headers(struct xsk *sender)
{
	uint16_t udp_bytes = sizeof(struct udphdr) + WORDS * sizeof(uint64_t);
	uint16_t ip_bytes = sizeof(struct iphdr) + udp_bytes;
	uint32_t common = 2 * ((ADDRESS >> 16) + (ADDRESS & 0xffff)) + 1 + IPPROTO_UDP;
	struct frame frame = {
		.ethernet = { { 2, 0, 0, 0, 0, 1 }, { 2, 0, 0, 0, 0, 2 }, htons(ETHERTYPE_IP) },
		.ip = { .version = 4,
			.ihl = 5,
			.tot_len = htons(ip_bytes),
			.ttl = 1,
			.protocol = IPPROTO_UDP,
			.check = checksum(common + 0x4500 + ip_bytes + 0x100),
			.saddr = htonl(ADDRESS + 1),
			.daddr = htonl(ADDRESS) },
		.udp = { .source = htons(PORT),
			 .dest = htons(PORT),
			 .len = htons(udp_bytes),
			 .check = checksum(common + 2 * PORT + 2U * udp_bytes) },
	};

	for (size_t i = 0; i < XSK_FRAMES; i++)
		memcpy(sender->frames + i * XSK_FRAME_BYTES, &frame, sizeof(frame));
}

static void send_batch(struct lane *l)
{
	struct xsk *x = &l->sender;
	uint32_t at = 0;

	xsk_ring_prod__reserve(&x->tx, BATCH, &at);
	for (uint32_t i = 0; i < BATCH; i++, l->sent++) {
		uint64_t offset = l->sent % WINDOW * XSK_FRAME_BYTES;
		struct frame *frame = (struct frame *)(x->frames + offset);

		for (unsigned w = 0; w < WORDS; w++)
			frame->words[w] = word_of(l->sent, w);
		*xsk_ring_prod__tx_desc(&x->tx, at + i) =
			(struct xdp_desc){ .addr = offset, .len = sizeof(*frame) };
	}
	xsk_ring_prod__submit(&x->tx, BATCH);
	do {
		if (send(xsk_socket__fd(x->socket), NULL, 0, MSG_DONTWAIT) < 0 && errno != EAGAIN)
			must(-1, "sending by AF_XDP");
		xsk_ring_cons__release(&x->completions,
				       xsk_ring_cons__peek(&x->completions, XSK_FRAMES, &at));
	} while (LOAD(*x->tx.consumer) != *x->tx.producer);
}

static void await_reader(const struct lane *l, uint64_t lead)
{
	for (uint64_t start = gpudx_now(); l->sent - LOAD(l->checked) > lead; relax())
		if (gpudx_now() - start > PATIENCE)
			fail("packet %" PRIu64 " never came", LOAD(l->checked));
}

/* The time lasts until the reader has caught up. */
static double send_for(struct lane *l, uint64_t ns)
{
	uint64_t start = gpudx_now(), first = l->sent;

	do {
		await_reader(l, WINDOW - BATCH);
		send_batch(l);
	} while (gpudx_now() - start < ns);
	await_reader(l, 0);
	return (double)(l->sent - first) * 1e3 / (double)(gpudx_now() - start);
}

static void *write_flow(void *arg)
{
	struct lane *l = arg;

	send_for(l, warm_up_ns());
	l->mpps = send_for(l, run_ns());
	STORE(l->done, true);
	return NULL;
}

static unsigned read_ours(struct lane *l)
{
	struct gpudx_packet packets[2 * BATCH];
	int count = gpudx_recv(l->queue, packets, ARRAY_SIZE(packets), 0);

	if (count == -ETIMEDOUT)
		return 0;
	must_gpudx(count, "receiving");
	for (int i = 0; i < count; i++)
		check(l->checked + (unsigned)i, packets[i].data, packets[i].size);
	gpudx_release(l->queue, packets, (unsigned)count);
	return (unsigned)count;
}

static unsigned read_bare(struct lane *l)
{
	struct xsk *x = &l->bare;
	uint32_t at = 0, fill_at = 0, count = xsk_ring_cons__peek(&x->rx, 2 * BATCH, &at), ours = 0;

	if (!count)
		return 0;
	xsk_ring_prod__reserve(&x->fill, count, &fill_at);
	for (uint32_t i = 0; i < count; i++) {
		const struct xdp_desc *got = xsk_ring_cons__rx_desc(&x->rx, at + i);
		const struct frame *frame = (const struct frame *)(x->frames + got->addr);

		/* The kernel sends a little IPv6 of its own. */
		if (frame->ethernet.ether_type == htons(ETHERTYPE_IP))
			check(l->checked + ours++,
			      (const uint8_t *)frame + offsetof(struct frame, words),
			      got->len - offsetof(struct frame, words));
		*xsk_ring_prod__fill_addr(&x->fill, fill_at + i) = got->addr;
	}
	xsk_ring_cons__release(&x->rx, count);
	xsk_ring_prod__submit(&x->fill, count);
	return ours;
}

static void *read_flow(void *arg)
{
	struct lane *l = arg;

	while (!LOAD(l->done)) {
		unsigned count = l->queue ? read_ours(l) : read_bare(l);

		if (count)
			STORE(l->checked, l->checked + count);
		else if (crowded())
			sleep_ns(NAP); /* a waking thread gets the CPU from a spinning worker */
		else
			relax();
	}
	return NULL;
}

/* The bare reader has the worker's seat. A crowded tenant shares that, and not the sender's. */
static double measure(struct lane *l)
{
	pthread_t reader;

	l->done = false;
	reader = thread_start(l->queue && !crowded() ? 2 : 1, read_flow, l);
	thread_join(thread_start(0, write_flow, l));
	thread_join(reader);
	return l->mpps;
}

static pid_t start_daemon(struct gpudx_tenant **tenant)
{
	char config[PATH_MAX], socket[PATH_MAX], *usual;
	FILE *file;
	pid_t daemon;

	snprintf(config, sizeof(config), "%s/xdp.conf", scratch_folder());
	snprintf(socket, sizeof(socket), "%s/xdp.sock", scratch_folder());
	file = fopen(config, "we");
	if (!file)
		fail("cannot write %s", config);
	fprintf(file, "[device wire]\ndriver = xdp\ninterface = ours\ncpus = %d\n", cpu_of(1));
	must(fclose(file), config);
	daemon = daemon_start_apart(socket, config, 1);
	usual = variable_set("GPUDX_SOCKET", socket);
	*tenant = tenant_connect();
	variable_restore("GPUDX_SOCKET", usual);
	return daemon;
}

static void compare(void)
{
	struct gpudx_queue_options options = queue_options(false);
	struct series our_rates = { 0 }, bare_rates = { 0 };
	struct lane ours = { 0 }, bare = { 0 };
	struct gpudx_tenant *tenant;
	pid_t daemon = start_daemon(&tenant);

	/* A worker that never sleeps would take the bare reader's CPU. */
	options.flags &= ~(uint32_t)GPUDX_QUEUE_BUSY_POLL;
	must_gpudx(gpudx_rx_open(tenant, URL, &options, &ours.queue), "opening an rx queue");
	xsk_open(&ours.sender, "to-ours");
	xsk_open(&bare.sender, "to-bare");
	xsk_open(&bare.bare, "bare");
	xsk_listen(&bare.bare, "bare");
	write_headers(&ours.sender);
	write_headers(&bare.sender);

	for (uint64_t i = 0; i < settings.repeats; i++) {
		series_add(&our_rates, measure(&ours));
		series_add(&bare_rates, measure(&bare));
	}
	queue_check_drops(ours.queue);
	gpudx_disconnect(tenant);
	program_stop(daemon, "gpudxd");
	xsk_close(&ours.sender);
	xsk_close(&bare.sender);
	xsk_close(&bare.bare);

	report(&(struct row){
		.figure = "delivered, 64 B",
		.unit = "Mpps",
		.ours = &our_rates,
		.beside = { { "bare AF_XDP", &bare_rates } },
		.target = { TARGET_AT_LEAST_TIMES, 0.9 },
		.checked = ours.checked,
		.details = json_pack("{ss}", "note", "a host tenant on a veth, which has no NIC"),
	});
}

void nic_xdp(const void *arg)
{
	int old = namespace_enter();

	(void)arg;
	if (old < 0) {
		report_skipped("it needs root, for a network namespace and an XDP program");
		return;
	}
	veth_make("ours", "to-ours", htonl(ADDRESS));
	veth_make("bare", "to-bare", 0);
	compare();
	namespace_leave(old);
}
