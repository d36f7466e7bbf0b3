#include "frames_send.h"

#include <endian.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include "runner.h"
#include "threads.h"
#include "udp.h"

#define LEAD_TRAINS 16 /* that one sender may be ahead of another */
#define GENTLE_GBPS 2.0
#define GENTLE_TRIES 5 /* each at half the rate of the last */
#define BARE_MESSAGES 4
#define BARE_ROOM (64 * KiB)

struct sender {
	struct digitiser *all;
	uint32_t channel;
	uint64_t next; /* of its own packets */
	uint64_t checksum;
	pthread_t thread;
} __attribute__((aligned(128)));

struct digitiser {
	struct sender senders[MAX_FLOWS];
	const struct trial *trial;
	uint64_t length_ns;
	double packet_ns; /* of each sender */
	uint32_t train;   /* packets in a GSO send */
	uint64_t end;     /* of each sender's packets; the first sender sets it when time is up */
};

static uint64_t load64(const void *from)
{
	uint64_t word;

	memcpy(&word, from, sizeof(word));
	return word;
}

static void store64(void *to, uint64_t word)
{
	memcpy(to, &word, sizeof(word));
}

void check_stamp(const void *payload, uint64_t number)
{
	if (load64(payload) != number)
		fail("packet %" PRIu64 " lies where %" PRIu64 " should", load64(payload), number);
}

/* Writes only what differs from packet to packet, since the sender's speed bounds every figure. */
static void stamp(const struct signal *signal, uint8_t *packet, uint64_t number)
{
	if (signal->wire == WIRE_VDIF) {
		store64(packet, (uint64_t)vdif_word(signal, number, 1) << 32 |
					vdif_word(signal, number, 0));
	} else {
		uint64_t heap = spead_item(signal, number, 1),
			 offset = spead_item(signal, number, 3);
		uint64_t timestamp = spead_item(signal, number, 5);

		store64(packet + 8, htobe64(heap));
		store64(packet + 24, htobe64(offset));
		store64(packet + 40, htobe64(timestamp));
	}
	store64(packet + signal_header(signal), number);
}

/* Fills `sums` with the checksum of each packet, but for its number. */
static uint8_t *make_train(const struct sender *sender, uint64_t *sums)
{
	const struct signal *signal = sender->all->trial->signal;
	size_t size = signal_size(signal);
	uint8_t *train = must_alloc(sender->all->train * size);

	for (uint32_t i = 0; i < sender->all->train; i++) {
		uint32_t *words = (uint32_t *)(train + i * size);

		for (uint32_t at = 0; at < size / 4; at++)
			words[at] = signal_word(signal, i * signal->channels + sender->channel, at);
		for (size_t at = signal_header(signal) + 8; at < size; at += 8)
			sums[i] += load64(train + i * size + at);
	}
	return train;
}

/* Waits for the clock and for the slowest sender. Returns how far this one may go meanwhile. */
static uint64_t wait_turn(struct sender *sender, uint64_t limit)
{
	struct digitiser *all = sender->all;
	const struct trial *trial = all->trial;
	uint64_t lead = (uint64_t)LEAD_TRAINS * all->train;
	uint64_t due = trial->start + (uint64_t)((double)sender->next * all->packet_ns);

	while (gpudx_now() < due)
		relax();
	if (sender->channel == 0 && all->end == UINT64_MAX &&
	    gpudx_now() - trial->start > all->length_ns)
		STORE(all->end, roundup(sender->next + lead + all->train,
					(uint64_t)trial->steps * trial->signal->parts));
	while (sender->next >= limit) {
		limit = UINT64_MAX;
		for (uint32_t i = 0; i < trial->signal->channels; i++)
			limit = MIN(limit, LOAD(all->senders[i].next) + lead);
		if (sender->next >= limit)
			relax();
	}
	return limit;
}

static void *send_channel(void *arg)
{
	struct sender *sender = arg;
	const struct digitiser *all = sender->all;
	const struct signal signal = *all->trial->signal;
	uint64_t sums[UDP_MAX_SEGMENTS] = { 0 }, limit = 0;
	uint8_t *train = make_train(sender, sums);
	size_t size = signal_size(&signal);
	int fd = udp_open();

	udp_enable_gso(fd, signal_size(&signal));
	udp_connect(fd, all->trial->ports[sender->channel]);
	while (sender->next < LOAD(all->end)) {
		uint64_t count;

		limit = wait_turn(sender, limit);
		count = MIN(all->train, LOAD(all->end) - sender->next);
		for (uint64_t i = 0; i < count; i++) {
			uint64_t number = (sender->next + i) * signal.channels + sender->channel;

			stamp(&signal, train + i * size, number);
			sender->checksum += sums[i] + number;
		}
		must(send(fd, train, count * size, 0), "send");
		STORE(sender->next, sender->next + count);
	}
	close(fd);
	free(train);
	return NULL;
}

static double rate_of(const struct trial *trial, uint64_t packets, uint64_t end)
{
	return 8.0 * (double)packets * trial->signal->payload / (double)(end - trial->start);
}

/* Returns the rate that the senders reached. That asked for may be INFINITY. */
static double run_trial(struct trial *trial, const struct receiver *receiver, double gbps,
			uint64_t length_ns)
{
	const struct signal *signal = trial->signal;
	struct digitiser all = {
		.trial = trial,
		.length_ns = length_ns,
		.packet_ns = 8.0 * signal->payload * signal->channels / gbps,
		.train = MIN(UDP_MAX_SEGMENTS, GPUDX_MAX_PACKET / signal_size(signal)),
		.end = UINT64_MAX,
	};
	double reached;

	receiver->start(trial, receiver->arg);
	trial->start = gpudx_now() + GPUDX_MS;
	for (uint32_t i = 0; i < signal->channels; i++) {
		all.senders[i].all = &all;
		all.senders[i].channel = i;
		all.senders[i].thread = thread_start(2 * i, send_channel, &all.senders[i]);
	}
	for (uint32_t i = 0; i < signal->channels; i++) {
		thread_join(all.senders[i].thread);
		trial->checksum += all.senders[i].checksum;
	}
	reached = rate_of(trial, all.end * signal->channels, gpudx_now());
	STORE(trial->sent, all.end * signal->channels);
	receiver->finish(trial, receiver->arg);
	runner_send("alive", json_true());
	return reached;
}

/* Has every byte of one stream checked, which also warms the receiver up. Returns its packets. */
static uint64_t check_gently(const struct signal *signal, uint32_t steps,
			     const struct receiver *receiver)
{
	for (unsigned i = 0; i < GENTLE_TRIES; i++) {
		struct trial trial = { .signal = signal, .steps = steps, .every_byte = true };

		run_trial(&trial, receiver, GENTLE_GBPS / (1U << i), warm_up_ns());
		if (trial.checked == trial.sent)
			return trial.checked;
	}
	fail("a receiver loses packets even at %g Gb/s; is net.core.rmem_max too low?",
	     GENTLE_GBPS / (1U << (GENTLE_TRIES - 1)));
}

double loss_free_rate(const struct signal *signal, uint32_t steps, uint64_t trial_ns,
		      const struct receiver *receiver, uint64_t *checked)
{
	double rate = INFINITY, passed = 0, failed = INFINITY, best = NAN;

	*checked += check_gently(signal, steps, receiver);
	for (uint64_t i = 0; i < (passed ? 1 : 3) * settings.trials; i++) {
		struct trial trial = { .signal = signal, .steps = steps };
		double reached = run_trial(&trial, receiver, rate, trial_ns);

		if (trial.checked == trial.sent) {
			*checked += trial.checked;
			best = fmax(best, rate_of(&trial, trial.sent, trial.end));
			if (isinf(rate))
				break;
			passed = rate;
		} else {
			failed = MIN(rate, reached);
		}

		/* What got through is the first guess. Bisection takes over near the answer. */
		if (passed)
			rate = MIN((passed + failed) / 2, 1.15 * passed);
		else if (isinf(rate))
			rate = failed *
			       MAX(0.1, MIN(0.95, (double)trial.received / (double)trial.sent));
		else
			rate = 0.8 * failed;
	}
	return best;
}

struct bare_reader {
	const struct trial *trial;
	int fd;
	uint64_t next; /* the number that is due */
	uint64_t received, end;
	pthread_t thread;
} __attribute__((aligned(128)));

static void skim_train(struct bare_reader *reader, const uint8_t *data, size_t bytes)
{
	const struct signal *signal = reader->trial->signal;

	for (size_t at = signal_header(signal); at < bytes; at += signal_size(signal)) {
		uint64_t number = load64(data + at);

		if (number < reader->next)
			check_stamp(data + at, reader->next);
		reader->next = number + signal->channels;
		reader->received++;
	}
	reader->end = gpudx_now();
}

/* Loopback delivers within the send call, so a socket that is empty after the last stays so. */
static void *read_bare(void *arg)
{
	struct bare_reader *reader = arg;
	uint8_t *buffer = must_alloc(BARE_MESSAGES * BARE_ROOM);
	struct mmsghdr messages[BARE_MESSAGES];
	struct iovec parts[BARE_MESSAGES];
	unsigned count;
	bool all_sent;

	udp_lay_out(messages, parts, BARE_MESSAGES, buffer, BARE_ROOM);
	do {
		all_sent = LOAD(reader->trial->sent);
		count = udp_poll(reader->fd, messages, BARE_MESSAGES);
		for (unsigned i = 0; i < count; i++)
			skim_train(reader, parts[i].iov_base, messages[i].msg_len);
		if (!count)
			relax();
	} while (count || !all_sent);
	free(buffer);
	return NULL;
}

static void start_bare(struct trial *trial, void *arg)
{
	struct bare_reader *readers = arg;

	for (uint32_t i = 0; i < trial->signal->channels; i++) {
		readers[i] = (struct bare_reader){ .trial = trial, .fd = udp_open(), .next = i };
		udp_enable_gro(readers[i].fd);
		trial->ports[i] = udp_port(readers[i].fd);
		readers[i].thread = thread_start(2 * i + 1, read_bare, &readers[i]);
	}
}

static void finish_bare(struct trial *trial, void *arg)
{
	struct bare_reader *readers = arg;

	for (uint32_t i = 0; i < trial->signal->channels; i++) {
		thread_join(readers[i].thread);
		close(readers[i].fd);
		trial->received += readers[i].received;
		trial->end = MAX(trial->end, readers[i].end);
	}
	trial->checked = trial->received;
}

double bare_loss_free_rate(const struct signal *signal, uint64_t trial_ns)
{
	struct bare_reader readers[MAX_FLOWS] = { 0 };
	uint64_t checked = 0;

	return loss_free_rate(signal, 1, trial_ns,
			      &(struct receiver){ start_bare, finish_bare, readers }, &checked);
}
