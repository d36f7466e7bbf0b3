#include "selftest_sides.h"

static void send_one(struct gpudx_queue *tx, const struct selftest_round *round,
		     struct gpudx_packet *packet)
{
	uint64_t number = selftest_number(round, packet->seq), *words = packet->data;

	for (uint32_t i = 0; i < round->size / 8; i++)
		words[i] = selftest_word(round, number, i);
	packet->size = round->size;
	gpudx_send(tx, packet, 1);
}

static void check_one(const struct selftest_round *round, const struct gpudx_packet *packet,
		      struct selftest_finding *finding)
{
	const uint64_t number = selftest_number(round, packet->seq), *words = packet->data;

	finding->size = packet->size;
	for (uint32_t i = 0; i < packet->size / 8; i++) {
		if (words[i] != selftest_word(round, number, i)) {
			finding->wrong = i;
			finding->found = words[i];
			return;
		}
	}
}

void selftest_on_cpu(enum selftest_job job, struct gpudx_queue *queue, struct selftest_round round,
		     unsigned count)
{
	for (struct selftest_finding *f = round.findings; f < round.findings + count; f++) {
		struct gpudx_packet packet = { 0 };
		int got = (job == SELFTEST_SEND ? gpudx_reserve : gpudx_recv)(queue, &packet, 1,
									      round.timeout_ns);

		*f = (struct selftest_finding){ got < 0 ? got : 0, packet.seq, round.size,
						SELFTEST_ALL_RIGHT, 0 };
		if (got < 0)
			return;
		if (job == SELFTEST_SEND) {
			send_one(queue, &round, &packet);
		} else {
			check_one(&round, &packet, f);
			gpudx_release(queue, &packet, 1);
		}
	}
}
